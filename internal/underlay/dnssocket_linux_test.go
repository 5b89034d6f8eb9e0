package underlay

import (
	"net"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

func TestEachQueryHasANewPortThoughItsSocketIsNotNew(t *testing.T) {
	const queries = 20
	var mu sync.Mutex
	ports := map[string]bool{}
	d := forwarder(serveDNS(t, func(w dns.ResponseWriter, query *dns.Msg) {
		mu.Lock()
		ports[w.RemoteAddr().String()] = true
		mu.Unlock()
		zone(textRecord)(w, query)
	}, nil).Upstream)
	d.pod.sockets.sweeping = true // so that no sweep comes
	defer d.pod.sockets.sweep()

	sockets := map[*dnsSocket]bool{}
	for range queries {
		wantText(t, d)
		for _, socket := range d.pod.sockets.idle {
			sockets[socket] = true
		}
	}
	mu.Lock()
	defer mu.Unlock()
	if len(ports) < queries-2 || len(sockets) == 0 || len(sockets) > queries/2 { // random ports can repeat
		t.Errorf("%d queries came from %d ports and %d sockets", queries, len(ports), len(sockets))
	}
}

func TestASocketWithAnUnreadDatagramIsNotUsedAgain(t *testing.T) {
	server := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	defer server.Close()
	d := forwarder()
	socket := must(d.openDNSSocket(t.Context(), server.LocalAddr().(*net.UDPAddr).AddrPort()))
	for range 2 {
		must(server.WriteTo([]byte("early"), socket.LocalAddr()))
	}
	must(socket.Read(make([]byte, 16)))
	d.pod.sockets.release(socket)
	if d.pod.sockets.take(true) != nil {
		t.Error("the next query would read the second datagram")
	}
}
