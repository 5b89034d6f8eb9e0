//go:build linux

package e2e

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// doctorHopFault is a broken hop, and all that doctor must then find.
type doctorHopFault struct {
	hop   cluster.Hop
	fault cluster.Fault
	want  []doctorFinding
}

// doctorNamesHopFaults breaks one hop after another around one pod, which is healthy again at the end.
func doctorNamesHopFaults(t *testing.T, enrolled bool, rows ...doctorHopFault) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		if enrolled {
			pod.Enroll(t)
		}
		for _, row := range rows {
			t.Run(string(row.hop.Kind)+" "+string(row.fault), func(t *testing.T) {
				c.Break(t, row.hop, row.fault)
				defer c.Heal(t, row.hop)
				expectDoctor(t, pod, exitUnderlay, []string{"gateway.ziti:443"}, row.want...)
			})
		}
		expectDoctor(t, pod, 0, []string{"gateway.ziti:443"})
	})
}

func TestDoctorNamesTheHopBeforeEnrollment(t *testing.T) {
	const setting = "ZITI_ENROLLMENT_CONTROLLER_RESOLVE_HOST"
	enrollment := func(texts ...string) []doctorFinding {
		return []doctorFinding{doctorFails("enrollment", "controller_unreachable", append(texts, setting)...)}
	}
	doctorNamesHopFaults(t, false,
		doctorHopFault{cluster.Controller(0), cluster.Refused, enrollment("198.51.100.20:2496", "refused")},
		doctorHopFault{cluster.Controller(0), cluster.Dropped, enrollment("198.51.100.20:2496", "timed out")},
		doctorHopFault{cluster.Controller(0), cluster.Unresolvable, enrollment(cluster.ControllerService)},
		// The runtime path is probed too, so that the token is not spent on a pod that cannot work.
		doctorHopFault{cluster.Ingress(), cluster.Refused, []doctorFinding{
			doctorFails("controller", "controller_unreachable", "198.51.100.30:443", "refused", "ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST"),
		}},
		doctorHopFault{cluster.ClusterDNS(), cluster.Refused, []doctorFinding{
			doctorFails("upstream", "dns_upstream", "198.51.100.10:53", "refused", "ZITI_ENROLLMENT_DNS_UPSTREAM"),
			doctorFails("enrollment", "dns_upstream", "198.51.100.10:53"),
			doctorFails("controller", "dns_upstream", "198.51.100.10:53"),
		}},
	)
}

func TestDoctorNamesTheRuntimeHop(t *testing.T) {
	controller := func(reason string, texts ...string) []doctorFinding {
		return []doctorFinding{doctorFails("controller", reason, append(texts, "ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST")...)}
	}
	const ingress = "198.51.100.30:443"
	doctorNamesHopFaults(t, true,
		doctorHopFault{cluster.Ingress(), cluster.Refused, controller("controller_unreachable", ingress, "refused")},
		doctorHopFault{cluster.Ingress(), cluster.Dropped, controller("controller_unreachable", ingress, "timed out")},
		doctorHopFault{cluster.Ingress(), cluster.Unresolvable, controller("controller_unreachable", cluster.IngressService)},
		doctorHopFault{cluster.Ingress(), cluster.NoSNIRoute, controller("controller_tls", ingress, "closed", "SNI", "ziti.example.test")},
		doctorHopFault{cluster.Ingress(), cluster.WrongCA, controller("controller_tls", ingress, "CA")},
	)
}

func TestDoctorNamesTheRouter(t *testing.T) {
	router := func(texts ...string) []doctorFinding {
		return []doctorFinding{doctorFails("router", "router_unreachable", texts...)}
	}
	doctorNamesHopFaults(t, true,
		doctorHopFault{cluster.Router(0), cluster.Refused, router("198.51.100.40:2496", "refused")},
		doctorHopFault{cluster.Router(0), cluster.Dropped, router("198.51.100.40:2496", "timed out")},
		doctorHopFault{cluster.Router(0), cluster.Unresolvable, router(cluster.Router(0).Host())},
	)
}

// The router's name cannot be resolved then, and that too must be put down to DNS.
func TestDoctorNamesTheDNSUpstream(t *testing.T) {
	upstream := func(how string) []doctorFinding {
		return []doctorFinding{
			doctorFails("upstream", "dns_upstream", "198.51.100.53:53", how, "WORKLOAD_DNS_UPSTREAM"),
			doctorFails("router", "dns_upstream", "198.51.100.53:53"),
		}
	}
	doctorNamesHopFaults(t, true,
		doctorHopFault{cluster.WorkloadDNS(), cluster.Refused, upstream("refused")},
		doctorHopFault{cluster.WorkloadDNS(), cluster.Dropped, upstream("timed out")},
	)
}

func TestDoctorNamesWhatTheOverlayLacks(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		at := func(name string) string { return harness.Intercept("tcp", name+".ziti", 80) }
		forbidden, unrouted := harness.HostedByNobody("forbidden", at("forbidden")), harness.HostedByNobody("unrouted", at("unrouted"))
		forbidden.Dialers, unrouted.NoRouter = nil, true
		c.PutServices(t, forbidden, unrouted, harness.HostedByNobody("orphan", at("orphan")),
			testnet.Service{Name: "bare", Dialers: []string{harness.Agents}},
			harness.HostedByRouter("dead", at("dead"), harness.Host("tcp", netip.MustParseAddrPort("127.0.0.1:1"))))
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)

		// One run shows them all, and does not blame the target that works.
		expectDoctor(t, pod, exitOverlay,
			[]string{"forbidden.ziti:80", "bare.ziti:80", "gateway.ziti:8080", "gateway.ziti:443", "unrouted.ziti:80", "orphan.ziti:80", "dead.ziti:80"},
			doctorFails("target", "no_service", "forbidden.ziti:80", "Dial policy"),
			doctorFails("target", "no_intercept", "bare.ziti:80", "intercept.v1"),
			doctorFails("target", "wrong_port", "gateway.ziti:8080", "80, 443"),
			doctorFails("target", "no_router", "unrouted.ziti:80"),
			doctorFails("target", "no_host", "orphan.ziti:80"),
			doctorFails("target", "backend_failed", "dead.ziti:80", "refused"),
		)
	})
}

func TestDoctorNamesWhatThePodLacks(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		const tokenLife = 2 * time.Second
		late := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{TokenLife: tokenLife}})
		expired := time.After(tokenLife + time.Second)
		c.AddGateway(t)
		targets := []string{"gateway.ziti:443"}
		enrolled := func(t *testing.T, options harness.PodOptions) *harness.Pod {
			pod := c.NewPod(t, options)
			pod.Enroll(t)
			return pod
		}
		t.Run("no NET_ADMIN", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true}})
			expectDoctor(t, pod, exitPod, targets, doctorFails("privileges", "no_net_admin", "NET_ADMIN", "--capture=listen"))
		})
		t.Run("port in use", func(t *testing.T) {
			for _, address := range []string{"127.0.0.1:53", "0.0.0.0:12496"} {
				pod := enrolled(t, harness.PodOptions{})
				pod.Serve(t, address, harness.Reply("another program"))
				expectDoctor(t, pod, exitPod, targets, doctorFails("capture", "port_in_use", address[len(address)-3:]))
			}
		})
		t.Run("pool overlap", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{})
			pod.Env["ZITI_SIDECAR_POOL"] = "203.0.113.0/24"
			expectDoctor(t, pod, exitPod, targets, doctorFails("pool", "pool_overlap", pod.IPv4.String(), "ZITI_SIDECAR_POOL"))
		})
		t.Run("resolv.conf bypassed", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: "nameserver 198.51.100.53\nnameserver 127.0.0.1\n"}})
			expectDoctor(t, pod, exitPod, targets, doctorFails("resolv.conf", "resolver_bypassed", "198.51.100.53", "dnsPolicy"))
		})
		t.Run("a second nameserver is only a warning", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{PodSpec: cluster.PodSpec{ResolvConf: "nameserver 127.0.0.1\nnameserver 198.51.100.53\n"}})
			expectDoctor(t, pod, 0, targets, doctorFinding{"warn", "resolv.conf", "", []string{"musl"}})
		})
		t.Run("deleted identity", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{})
			c.DeleteIdentity(t, pod.Identity.ID)
			expectDoctor(t, pod, exitIdentity, targets, doctorFails("login", "identity_rejected"))
		})
		t.Run("expired token", func(t *testing.T) {
			<-expired
			expectDoctor(t, late, exitIdentity, targets, doctorFails("identity", "token_expired", "ZITI_ENROLL_TOKEN"))
		})
		t.Run("the first of several sets the exit code", func(t *testing.T) {
			pod := enrolled(t, harness.PodOptions{PodSpec: cluster.PodSpec{Unprivileged: true}})
			c.Break(t, cluster.Router(0), cluster.Refused)
			defer c.Heal(t, cluster.Router(0))
			expectDoctor(t, pod, exitPod, targets, doctorFails("privileges", "no_net_admin"), doctorFails("router", "router_unreachable"))
		})
	})
}
