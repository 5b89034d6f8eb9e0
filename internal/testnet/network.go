// Package testnet is a small OpenZiti network in one process: controllers and routers that the unmodified SDK talks to
// over the real protocols. It copies the behaviour of the real ones, down to status codes and error texts, and imports
// nothing of the product.
package testnet

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// A controller's default lifetimes.
const (
	defaultAccessLife  = 30 * time.Minute
	defaultRefreshLife = 24 * time.Hour
	// DefaultTokenLife is how long an enrollment stays open.
	DefaultTokenLife = 3 * time.Hour
)

// Config describes a network. The zero value is one controller and one router on loopback, with OIDC.
type Config struct {
	// Controllers share all state, as the members of an HA cluster do.
	Controllers []Endpoint
	Routers     []Endpoint
	// Legacy turns OIDC off, which leaves legacy API sessions.
	Legacy bool
	// AccessTokenLife is also how long an unused legacy session lasts.
	AccessTokenLife  time.Duration
	RefreshTokenLife time.Duration
	// CertificateLife applies to the certificates of identities.
	CertificateLife time.Duration
	// SessionCertificateLife applies to the certificates that logins with an external JWT ask for.
	SessionCertificateLife time.Duration
	// Listen, if set, opens the servers' ports in the place of the kernel.
	Listen func(netip.AddrPort) (net.Listener, error)

	// resendDelay is added to the time after which a router sends a payload again.
	resendDelay time.Duration
}

// Endpoint places a controller or a router. It advertises Host with the port that it listens on.
type Endpoint struct {
	// Host defaults to the address of Listen.
	Host string
	// Listen defaults to a free port on 127.0.0.1.
	Listen netip.AddrPort
}

// Advertised is the host and port that clients are told.
func (e Endpoint) Advertised() string {
	return net.JoinHostPort(e.Host, strconv.Itoa(int(e.Listen.Port())))
}

// Network is a running network. Its methods are safe for concurrent use.
type Network struct {
	config       Config
	root, signer *pki.Pair
	controllers  []*controller
	routers      []*router
	flowControl  *flowControl
	loss         atomic.Pointer[loss]
	hook         atomic.Pointer[Hook]

	// mu guards what follows, and the mutable fields of whatever it leads to. It is never held across network I/O.
	mu          sync.Mutex
	identities  map[string]*identity // by id
	authorities []*authority
	jwtSigners  []*jwtSigner
	binds       int
	services    []*service // in order of id, which is the order of a listing
	byName      map[string]*service
	changed     time.Time              // when a service last changed
	apiSessions map[string]*apiSession // by id
	grants      map[string]*grant      // by id
	revoked     map[string]bool        // ids of spent refresh tokens
	links       map[*link]bool
	circuits    map[*circuit]bool
	dials       []Dial
}

// Start makes a network and starts all of its parts. The caller closes it.
func Start(config Config) (*Network, error) {
	config.AccessTokenLife = cmp.Or(config.AccessTokenLife, defaultAccessLife)
	config.RefreshTokenLife = cmp.Or(config.RefreshTokenLife, defaultRefreshLife)
	config.CertificateLife = cmp.Or(config.CertificateLife, pki.Year)
	config.SessionCertificateLife = cmp.Or(config.SessionCertificateLife, defaultSessionCertificateLife)
	if config.Listen == nil {
		config.Listen = func(at netip.AddrPort) (net.Listener, error) {
			return net.ListenTCP("tcp", net.TCPAddrFromAddrPort(at))
		}
	}
	n := &Network{
		config:      config,
		flowControl: newFlowControl(),
		identities:  map[string]*identity{},
		byName:      map[string]*service{},
		changed:     time.Now(),
		apiSessions: map[string]*apiSession{},
		grants:      map[string]*grant{},
		revoked:     map[string]bool{},
		links:       map[*link]bool{},
		circuits:    map[*circuit]bool{},
	}
	if err := n.startParts(); err != nil {
		n.Close()
		return nil, err
	}
	return n, nil
}

func (n *Network) startParts() (err error) {
	if n.root, err = pki.NewRoot("testnet root"); err != nil {
		return err
	}
	if n.signer, err = n.root.NewIntermediate("testnet signer"); err != nil {
		return err
	}
	for i, at := range orDefault(n.config.Routers) {
		r := &router{network: n}
		if r.server, err = newServer(fmt.Sprintf("router%d", i+1), at, n, r.serve); err != nil {
			return err
		}
		n.routers = append(n.routers, r)
	}
	for i, at := range orDefault(n.config.Controllers) {
		c := &controller{network: n}
		if c.server, err = newServer(fmt.Sprintf("controller%d", i+1), at, n, c.serve); err != nil {
			return err
		}
		n.controllers = append(n.controllers, c)
	}
	for _, s := range n.servers() {
		if err := s.start(); err != nil {
			return err
		}
	}
	return nil
}

func orDefault(endpoints []Endpoint) []Endpoint {
	if len(endpoints) == 0 {
		return []Endpoint{{}}
	}
	return endpoints
}

func (n *Network) servers() (all []*server) {
	for _, r := range n.routers {
		all = append(all, r.server)
	}
	for _, c := range n.controllers {
		all = append(all, c.server)
	}
	return all
}

// Close stops every part and ends every connection.
func (n *Network) Close() {
	for _, s := range n.servers() {
		s.stop()
	}
	n.flowControl.close()
}

// Controller is where controller i, counted from 0, listens.
func (n *Network) Controller(i int) Endpoint { return n.controllers[i].Endpoint }

// StopController ends controller i as a crash would. With none left, open circuits go on and new dials fail.
func (n *Network) StopController(i int) { n.controllers[i].stop() }

// StartController brings a stopped controller back, with its state, on its old port.
func (n *Network) StartController(i int) error {
	if !n.anyControllerOnline() {
		defer n.restarted()
	}
	return n.controllers[i].start()
}

// StopRouter ends router i as a crash would, with every circuit that passes through it.
func (n *Network) StopRouter(i int) {
	n.routers[i].stop()
	n.endCircuits(func(c *circuit) bool { return c.terminator.router == n.routers[i] })
}

// StartRouter brings a stopped router back on its old port.
func (n *Network) StartRouter(i int) error { return n.routers[i].start() }

// newID makes an id of the length that a controller gives its entities.
func newID() string { return rand.Text()[:10] }

// anyControllerOnline reports whether a router can ask one.
func (n *Network) anyControllerOnline() bool {
	return slices.ContainsFunc(n.controllers, func(c *controller) bool { return c.online.Load() })
}

// restarted does what follows when the only running controller has just started. It has forgotten all posture, and
// the routers register their terminators again with the cost and precedence of the bind.
func (n *Network) restarted() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.markChanged()
	for _, id := range n.identities {
		id.os = ""
	}
	for _, s := range n.services {
		for _, t := range s.terminators {
			if t.link != nil {
				t.Cost, t.Precedence = 0, PrecedenceDefault
				t.rank(t.bind)
				t.confirm()
			}
		}
	}
}
