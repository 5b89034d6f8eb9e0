package testnet

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// backend is how a router's tunneler hosts a service. It knows the target, forwarding with its allow-lists, and the
// listen options of host.v1; not proxies, translations, source addresses or health checks.
type backend struct {
	Protocol string `json:"protocol"`
	Address  string `json:"address"`
	Hostname string `json:"hostname"` // ziti-tunneler-server.v1's name for the address
	Port     int    `json:"port"`

	ForwardProtocol  bool        `json:"forwardProtocol"`
	ForwardAddress   bool        `json:"forwardAddress"`
	ForwardPort      bool        `json:"forwardPort"`
	AllowedProtocols []string    `json:"allowedProtocols"`
	AllowedAddresses []string    `json:"allowedAddresses"`
	AllowedPorts     []portRange `json:"allowedPortRanges"`

	ListenOptions struct {
		Identity   string     `json:"identity"`
		Cost       uint16     `json:"cost"`
		Precedence Precedence `json:"precedence"`
	} `json:"listenOptions"`
}

type portRange struct {
	Low  int `json:"low"`
	High int `json:"high"`
}

// destination is the part of a dial's appData that says where the application was going.
type destination struct {
	Protocol string `json:"dst_protocol"`
	Hostname string `json:"dst_hostname"`
	IP       string `json:"dst_ip"`
	Port     string `json:"dst_port"`
}

func backendsOf(s Service) ([]*backend, error) {
	if !s.RouterHosted {
		return nil, nil
	}
	var several struct {
		Terminators []*backend `json:"terminators"`
	}
	config := s.Configs["host.v2"]
	if config == "" {
		one := cmp.Or(s.Configs["host.v1"], s.Configs["ziti-tunneler-server.v1"])
		if one == "" {
			return nil, errors.New("a router can host only what has a host config")
		}
		config = `{"terminators":[` + one + `]}`
	}
	if err := json.Unmarshal([]byte(config), &several); err != nil {
		return nil, fmt.Errorf("host config: %w", err)
	}
	return several.Terminators, nil
}

func (b *backend) terminator(on *router) *terminator {
	options := b.ListenOptions
	return &terminator{id: newID(), router: on, backend: b, Terminator: Terminator{
		InstanceID: options.Identity, Cost: options.Cost, Precedence: cmp.Or(options.Precedence, PrecedenceDefault),
	}}
}

// target works out what to dial. The error texts are a tunneler's.
func (b *backend) target(appData []byte) (network, address string, err error) {
	var to destination
	if len(appData) > 0 {
		if err := json.Unmarshal(appData, &to); err != nil {
			return "", "", fmt.Errorf("appData: %w", err)
		}
	}
	network, host, port := cmp.Or(b.Protocol, "tcp"), cmp.Or(b.Address, b.Hostname), b.Port
	if b.ForwardProtocol {
		network = to.Protocol
		if !slices.Contains(b.AllowedProtocols, network) {
			return "", "", refusal("dst_protocol", network, "protocol '%s' is not in allowed protocols")
		}
	}
	if b.ForwardAddress {
		host = to.Hostname
		if !b.allowsAddress(host) {
			host = to.IP
		}
		if !b.allowsAddress(host) {
			return "", "", refusal("dst_ip", host, "address '%s' is not in allowed addresses")
		}
	}
	if b.ForwardPort {
		port, err = strconv.Atoi(to.Port)
		if err != nil || !slices.ContainsFunc(b.AllowedPorts, func(r portRange) bool { return r.Low <= port && port <= r.High }) {
			return "", "", refusal("dst_port", to.Port, "port %s is not in allowed port ranges")
		}
	}
	return network, net.JoinHostPort(host, strconv.Itoa(port)), nil
}

func refusal(key, value, format string) error {
	if value == "" {
		return fmt.Errorf("%s required but not provided", key)
	}
	return fmt.Errorf(format, value)
}

func (b *backend) allowsAddress(host string) bool {
	ip, _ := netip.ParseAddr(host)
	return host != "" && slices.ContainsFunc(b.AllowedAddresses, func(allowed string) bool {
		if prefix, err := netip.ParsePrefix(allowed); err == nil {
			return prefix.Contains(ip)
		}
		if suffix, wildcard := strings.CutPrefix(allowed, "*"); wildcard {
			return !ip.IsValid() && strings.HasSuffix(strings.ToLower(host), strings.ToLower(suffix))
		}
		return strings.EqualFold(allowed, host)
	})
}
