package main

import (
	"log/slog"
	"net/netip"
	"time"

	"github.com/spf13/pflag"

	"github.com/ziti-sidecar/ziti-sidecar/dnsproxy"
	"github.com/ziti-sidecar/ziti-sidecar/enroll"
	"github.com/ziti-sidecar/ziti-sidecar/internal/route"
	"github.com/ziti-sidecar/ziti-sidecar/internal/underlay"
	"github.com/ziti-sidecar/ziti-sidecar/tunnel"
)

// group is a heading of the help.
type group string

const (
	identityGroup group = "Identity"
	enrollGroup   group = "Enrollment"
	pathGroup     group = "Paths to the controller"
	captureGroup  group = "Capture and DNS"
	flowGroup     group = "Services and flows"
	healthGroup   group = "Health"
	timeoutGroup  group = "Time"
	outputGroup   group = "Output"
	logGroup      group = "Logs"
	compatGroup   group = "Flags of `ziti`"
)

// setting is a flag and its variables.
type setting struct {
	group       group
	name        string
	short       string
	compatNames []string // what `ziti` calls it
	variables   []string // beside ZITI_SIDECAR_<NAME>; the first that is set wins
	initial     string
	value       pflag.Value
	usage       string
}

// settings are the same for every command.
type settings struct {
	process
	table []setting
	flags *pflag.FlagSet
	// origins names, for each setting that was given, the flag or variable that gave it.
	origins map[string]string
	log     *slog.Logger

	identityFile, identityDir, basename, identityJSON string
	token, tokenFile                                  string
	identityWait                                      int

	keyAlg                               enroll.KeyAlg
	extraCA, keyFile, certFile, certName string

	enrollmentHost, runtimeHost string
	enrollmentPort, runtimePort uint16
	enrollmentDNS, workloadDNS  []underlay.Upstream
	resolvConf, hostsFile       string

	mode         tunnel.Mode
	dnsAddr      netip.AddrPort
	unanswerable dnsproxy.Unanswerable
	pool         netip.Prefix

	require                             []route.Target
	poll, hold, udpIdle, drain, timeout time.Duration
	maxFlows                            int
	healthAddr                          string

	json, connections bool
	logLevel          slog.Level
	logFormat         string
	logConnections    bool

	compat compatSettings
}

func newSettings(p process) *settings {
	s := &settings{process: p, origins: map[string]string{}}
	s.table = append([]setting{
		{group: identityGroup, name: "identity", short: "i", value: text(&s.identityFile, "FILE"),
			usage: "the identity file, instead of a directory and a basename"},
		{group: identityGroup, name: "identity-dir", variables: []string{"ZITI_IDENTITY_DIR"}, initial: "/netfoundry", value: text(&s.identityDir, "DIR"),
			usage: "holds the identity and its address journal"},
		{group: identityGroup, name: "identity-basename", variables: []string{"ZITI_IDENTITY_BASENAME", "NF_REG_NAME", "IOTEDGE_DEVICEID"}, value: text(&s.basename, "NAME"),
			usage: "selects DIR/NAME.json; without it, ziti_id if there is a token, else every *.json"},
		{group: identityGroup, name: "identity-json", variables: []string{"ZITI_IDENTITY_JSON"}, value: verbatim(&s.identityJSON, "JSON"),
			usage: "the identity itself; it is not written to disk"},
		{group: identityGroup, name: "token", variables: []string{"ZITI_ENROLL_TOKEN", "ZITI_ENROLLMENT_JWT", "NF_REG_TOKEN"}, value: verbatim(&s.token, "JWT"),
			usage: "the one-time token; prefer the variable, since anyone can read a command line"},
		{group: identityGroup, name: "jwt", short: "j", value: text(&s.tokenFile, "FILE"),
			usage: "a file with the token, instead of a mounted NAME.jwt"},
		{group: identityGroup, name: "identity-wait", variables: []string{"ZITI_IDENTITY_WAIT", "NF_REG_WAIT"}, initial: "3", value: parsed(&s.identityWait, "SECONDS", parseInteger),
			usage: "how long to wait for an identity or a token to appear; negative is for ever"},

		{group: enrollGroup, name: "key-alg", short: "a", compatNames: []string{"keyAlg"}, initial: "P256",
			value: choice(&s.keyAlg, option("P256", enroll.P256), option("EC", enroll.P384), option("RSA", enroll.RSA4096)),
			usage: "the kind of key to make; EC is P-384 and RSA has 4096 bits"},
		{group: enrollGroup, name: "ca", value: text(&s.extraCA, "FILE"), usage: "more CA certificates to trust and to store"},
		{group: enrollGroup, name: "key", short: "k", value: text(&s.keyFile, "FILE"), usage: "a private key to use instead of a new one"},
		{group: enrollGroup, name: "cert", short: "c", value: text(&s.certFile, "FILE"), usage: "a certificate from a third-party CA, for --key"},
		{group: enrollGroup, name: "idname", short: "n", value: text(&s.certName, "NAME"), usage: "the name to ask for when a third-party CA's token makes the identity"},

		{group: pathGroup, name: "enrollment-host", variables: []string{"ZITI_ENROLLMENT_CONTROLLER_RESOLVE_HOST"}, value: parsed(&s.enrollmentHost, "HOST", parseHost),
			usage: "where enrollment's TCP goes; TLS still checks the token's issuer"},
		{group: pathGroup, name: "enrollment-port", variables: []string{"ZITI_ENROLLMENT_CONTROLLER_PORT"}, value: parsed(&s.enrollmentPort, "PORT", parsePort),
			usage: "the port of that"},
		{group: pathGroup, name: "runtime-host", variables: []string{"ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST"}, value: parsed(&s.runtimeHost, "HOST", parseHost),
			usage: "where TCP to the controller goes once enrolled; TLS still checks the identity's ztAPI"},
		{group: pathGroup, name: "runtime-port", variables: []string{"ZITI_RUNTIME_CONTROLLER_PORT"}, value: parsed(&s.runtimePort, "PORT", parsePort),
			usage: "the port of that, which enroll also writes into ztAPI"},
		{group: pathGroup, name: "enrollment-dns", variables: []string{"ZITI_ENROLLMENT_DNS_UPSTREAM"}, value: list(&s.enrollmentDNS, "SERVERS", parseUpstreams),
			usage: "cluster DNS, as ip, ip:port, udp:// or tcp://"},
		{group: pathGroup, name: "dns-upstream", compatNames: []string{"dnsUpstream"}, variables: []string{"WORKLOAD_DNS_UPSTREAM"}, value: list(&s.workloadDNS, "SERVERS", parseUpstreams),
			usage: "resolves the pod's other names; else resolv.conf's other nameservers, else cluster DNS"},
		{group: pathGroup, name: "resolv-conf", variables: []string{"ZITI_RESOLV_CONF"}, initial: "/etc/resolv.conf", value: text(&s.resolvConf, "FILE"),
			usage: "is read, and never written"},
		{group: pathGroup, name: "hosts-file", variables: []string{"ZITI_HOSTS_FILE"}, initial: "/etc/hosts", value: text(&s.hostsFile, "FILE"),
			usage: "is read, and never written"},

		{group: captureGroup, name: "capture", initial: "tproxy", value: choice(&s.mode, option("tproxy", tunnel.Transparent), option("listen", tunnel.Listen)),
			usage: "tproxy needs NET_ADMIN; listen needs nothing, and serves only exact names"},
		{group: captureGroup, name: "dns-addr", initial: "127.0.0.1:53", value: parsed(&s.dnsAddr, "IP:PORT", parseDNSAddr),
			usage: "where to serve DNS, or off"},
		{group: captureGroup, name: "dns-unanswerable", compatNames: []string{"dnsUnanswerable"}, initial: "servfail", value: unanswerable(&s.unanswerable),
			usage: "the answer when no upstream replies"},
		{group: captureGroup, name: "pool", short: "d", compatNames: []string{"dnsSvcIpRange"}, value: parsed(&s.pool, "CIDR", parsePool),
			usage: "addresses for intercepted names; 100.64.0.0/10, or with listen 127.64.0.0/10"},

		{group: flowGroup, name: "require", value: list(&s.require, "HOST[:PORT],...", parseTargets),
			usage: "names without which the sidecar is not ready"},
		{group: flowGroup, name: "service-poll-rate", compatNames: []string{"svcPollRate"}, initial: "5s", value: parsed(&s.poll, "TIME", parseDuration),
			usage: "the time between checks for changed services, shorter while one is awaited; 0 means 5m"},
		{group: flowGroup, name: "hold", initial: "20s", value: parsed(&s.hold, "TIME", parseDuration),
			usage: "how long a new connection waits for a router or the controller to come back"},
		{group: flowGroup, name: "udp-idle", initial: "2m", value: parsed(&s.udpIdle, "TIME", positive(parseDuration)),
			usage: "the silence that ends a UDP flow"},
		{group: flowGroup, name: "max-flows", initial: "32768", value: parsed(&s.maxFlows, "N", positive(parseInteger)),
			usage: "the limit on open connections and UDP flows"},
		{group: flowGroup, name: "drain", initial: "25s", value: parsed(&s.drain, "TIME", parseDuration),
			usage: "how long open flows may go on after SIGTERM"},

		{group: healthGroup, name: "health-addr", initial: ":12496", value: parsed(&s.healthAddr, "[IP]:PORT", parseHealthAddr),
			usage: "where the sidecar serves /livez, /readyz and /metrics, or off"},
		{group: timeoutGroup, name: "timeout", initial: "60s", value: parsed(&s.timeout, "TIME", positive(parseDuration)),
			usage: "when to give up"},
		{group: outputGroup, name: "json", value: toggle(&s.json), usage: "print JSON"},
		{group: outputGroup, name: "connections", value: toggle(&s.connections), usage: "have status list the open flows"},

		{group: logGroup, name: "log-level", initial: "info", usage: "the least that is logged", value: choice(&s.logLevel,
			option("debug", slog.LevelDebug), option("info", slog.LevelInfo), option("warn", slog.LevelWarn), option("error", slog.LevelError))},
		{group: logGroup, name: "log-format", initial: "auto", value: choice(&s.logFormat, option("auto", "auto"), option("json", "json"), option("text", "text")),
			usage: "auto is text on a terminal, and else JSON"},
		{group: logGroup, name: "log-connections", value: toggle(&s.logConnections), usage: "log a line for each flow when it ends"},
	}, s.compat.table()...)
	return s
}

func (s *settings) enrollmentVia() underlay.Via {
	return underlay.Via{Host: s.enrollmentHost, Port: s.enrollmentPort, HostSetting: s.origins["enrollment-host"], PortSetting: s.origins["enrollment-port"]}
}

func (s *settings) runtimeVia() underlay.Via {
	return underlay.Via{Host: s.runtimeHost, Port: s.runtimePort, HostSetting: s.origins["runtime-host"], PortSetting: s.origins["runtime-port"]}
}
