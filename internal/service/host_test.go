package service

import (
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

const forwardingHost = `{
	"protocol":"tcp", "forwardProtocol":true, "allowedProtocols":["udp","tcp"],
	"address":"unused", "forwardAddress":true, "allowedAddresses":["*.Apps.test","db","10.0.0.0/8"],
	"forwardAddressTranslations":[{"from":"10.0.0.0","to":"172.16.0.0","prefixLength":16},{"from":"10.0.1.9","to":"192.0.2.9","prefixLength":24}],
	"port":1, "forwardPort":true, "allowedPortRanges":[{"low":80,"high":90}],
	"allowedSourceAddresses":["192.0.2.7"], "proxy":{"type":"http","address":"Proxy:3128"},
	"listenOptions":{"connectTimeout":"1500ms","connectTimeoutSeconds":9,"maxConnections":2,"identity":"$tunneler_id.name.$dst_ip","cost":7,"precedence":"required"},
	"portChecks":[{"address":":80","interval":"1s","timeout":"0s","actions":[{"trigger":"fail","consecutiveEvents":3,"duration":"1m","action":"increase cost 10"}]}],
	"httpChecks":[{"url":"http://localhost/up","interval":"2s","timeout":"1s","expectInBody":"ok"}]}`

func TestEveryHostField(t *testing.T) {
	p := netip.MustParsePrefix
	want := []Host{{
		AllowedProtocols: []Protocol{TCP, UDP},
		AllowedAddresses: Addresses{[]string{"db"}, []string{"*.apps.test"}, []netip.Prefix{p("10.0.0.0/8")}},
		Translations:     []Translation{{p("10.0.1.0/24"), p("192.0.2.0/24")}, {p("10.0.0.0/16"), p("172.16.0.0/16")}},
		AllowedPorts:     []PortRange{{80, 90}},
		AllowedSources:   []netip.Prefix{p("192.0.2.7/32")},
		HTTPProxy:        "proxy:3128",
		Instance:         "pod19.$dst_ip",
		CostPrecedence:   CostPrecedence{7, PrecedenceRequired},
		MaxRouters:       2,
		ConnectTimeout:   1500 * time.Millisecond,
		Checks: []Check{
			{Address: "localhost:80", Interval: time.Second, Timeout: 5 * time.Second, Actions: []Action{{OnFail, 3, time.Minute, IncreaseCost, 10}}},
			{URL: "http://localhost/up", Method: "GET", ExpectStatus: 200, ExpectInBody: "ok", Interval: 2 * time.Second, Timeout: time.Second},
		},
	}}
	s := Parse(raw(false, true, hostV1, forwardingHost), me())
	if !reflect.DeepEqual(s.Hosts, want) {
		t.Errorf("got  %+v\nwant %+v", s.Hosts, want)
	}
	wantProblem(t, s, "")
}

func TestNewestHostConfigWins(t *testing.T) {
	fixed := func(address string, port uint16) Host {
		return Host{Protocol: TCP, Address: address, Port: port, MaxRouters: 3, ConnectTimeout: 5 * time.Second}
	}
	configs := []string{
		hostV2, `{"terminators":[` + with(goodHost, `"address":"[::1]"`) + `,{"port":"x"},` + with(goodHost, `"address":"DB.test."`) + `]}`,
		hostV1, goodHost,
		serverV1, `{"hostname":"old","port":22,"protocol":null}`,
	}
	for i, c := range []struct {
		want    []Host
		problem string
	}{
		{[]Host{fixed("::1", 8080), fixed("db.test.", 8080)}, "host.v2: terminators[1]: port: unexpected string; not hosted"},
		{[]Host{fixed("localhost", 8080)}, ""},
		{[]Host{fixed("old", 22)}, ""},
		{nil, "has no host.v2, host.v1 or ziti-tunneler-server.v1"},
	} {
		s := Parse(raw(false, true, configs[2*i:]...), me())
		if !reflect.DeepEqual(s.Hosts, c.want) {
			t.Errorf("got %+v, want %+v", s.Hosts, c.want)
		}
		wantProblem(t, s, c.problem)
	}
	wantProblem(t, Parse(raw(false, true, hostV2, `{"terminators":[]}`, hostV1, goodHost), me()), "terminators has no usable entry")
}

func TestUnsafeTerminatorIsNotHosted(t *testing.T) {
	const forward = `"forwardAddress":true,"allowedAddresses":["*"],"forwardAddressTranslations":`
	for fields, problem := range map[string]string{
		`"protocol":""`:          "protocol:",
		`"address":"a b"`:        "address:",
		`"address":"::1%a\r\nb"`: "address:",
		`"port":0`:               "port is missing",
		`"forwardProtocol":true`: "allowedProtocols has no usable entry",
		`"forwardPort":true`:     "allowedPortRanges has no usable entry",

		`"forwardAddress":true,"allowedAddresses":["*x"]`:                   "allowedAddresses has no usable entry",
		forward + `[{"from":"10.0.0.0","to":"10.1.0.0"}]`:                   "prefixLength is missing",
		forward + `[{"from":"10.0.0.0","to":"::","prefixLength":8}]`:        "different families",
		forward + `[{"from":"10.0.0.0","to":"10.1.0.0","prefixLength":33}]`: "forwardAddressTranslations[0]",
		`"proxy":{"type":"socks","address":"p:1"}`:                          "proxy.type",
		`"proxy":{"type":"http","address":"me:hunter2@p:1"}`:                "proxy.address: not of the form host:port",
		`"protocol":"udp","proxy":{"type":"http","address":"p:1"}`:          "cannot carry udp",
		`"listenOptions":{"precedence":"best"}`:                             "listenOptions.precedence",
		`"listenOptions":{"connectTimeout":"-5s"}`:                          "listenOptions.connectTimeout",
		`"listenOptions":{"identity":"$tunneler_id.appData[x"}`:             "listenOptions.identity",
	} {
		s := Parse(raw(false, true, hostV1, with(goodHost, fields)), me())
		if len(s.Hosts) != 0 || strings.Contains(strings.Join(s.Problems, ""), "hunter2") {
			t.Errorf("%s: got %+v", fields, s)
		}
		wantProblem(t, s, problem)
	}
}

func TestBadCheckIsLeftOutAndHostingGoesOn(t *testing.T) {
	const check = `{"url":"http://localhost/","address":"localhost:80","interval":"1s","timeout":"1s"}`
	for _, c := range []struct{ list, fields, problem string }{
		{"portChecks", `"address":"localhost"`, "portChecks[0]: address"},
		{"portChecks", `"interval":"0s"`, "interval is missing or 0"},
		{"portChecks", `"timeout":"soon"`, `timeout: "soon"`},
		{"portChecks", `"actions":[{"trigger":"flap","action":"send event"}]`, "actions[0]: trigger"},
		{"portChecks", `"actions":[{"trigger":"pass","action":"decrease cost 0"}]`, "actions[0]: action"},
		{"portChecks", `"actions":[{"trigger":"pass","action":"increase cost 65536"}]`, "actions[0]: action"},
		{"httpChecks", `"url":"file:///x"`, "httpChecks[0]: url"},
		{"httpChecks", `"method":"DELETE"`, "method"},
		{"httpChecks", `"expectStatus":99`, "expectStatus"},
	} {
		s := Parse(raw(false, true, hostV1, with(goodHost, `"`+c.list+`":[`+with(check, c.fields)+`,`+check+`]`)), me())
		if len(s.Hosts) != 1 || len(s.Hosts[0].Checks) != 1 {
			t.Errorf("%s: got %+v", c.fields, s.Hosts)
		}
		wantProblem(t, s, c.problem)
	}
}

func TestActionsParse(t *testing.T) {
	for config, want := range map[actionConfig]Action{
		{Trigger: "fail", Action: "mark unhealthy"}:      {Trigger: OnFail, Effect: MarkUnhealthy},
		{Trigger: "pass", Action: "mark healthy"}:        {Trigger: OnPass, Effect: MarkHealthy},
		{Trigger: "change", Action: "send event"}:        {Trigger: OnChange, Effect: SendEvent},
		{Trigger: "pass", Action: "decrease cost 65535"}: {Trigger: OnPass, Effect: DecreaseCost, Cost: 65535},
	} {
		if got, err := config.parse(); err != nil || got != want {
			t.Errorf("%+v: got %+v, %v", config, got, err)
		}
	}
}

func TestCostPrecedenceComesFromTheStrongestSource(t *testing.T) {
	defaults := Identity{DefaultCost: 5, DefaultPrecedence: PrecedenceRequired}
	perService := defaults
	perService.Costs, perService.Precedences = map[string]uint16{"id1": 0}, map[string]Precedence{"id1": PrecedenceDefault}
	otherService := Identity{Costs: map[string]uint16{"id2": 1}, Precedences: map[string]Precedence{"id2": PrecedenceFailed}}
	for _, c := range []struct {
		id      Identity
		options string
		want    CostPrecedence
	}{
		{otherService, `{}`, CostPrecedence{}},
		{defaults, `{}`, CostPrecedence{5, PrecedenceRequired}},
		{defaults, `{"cost":0,"precedence":"default"}`, CostPrecedence{}},
		{Identity{}, `{"cost":9,"precedence":"failed"}`, CostPrecedence{9, PrecedenceFailed}},
		{perService, `{"cost":9,"precedence":"failed"}`, CostPrecedence{}},
	} {
		s := Parse(raw(false, true, hostV1, with(goodHost, `"listenOptions":`+c.options)), c.id)
		if got := s.Hosts[0].CostPrecedence; got != c.want {
			t.Errorf("%+v with %s: got %v, want %v", c.id, c.options, got, c.want)
		}
	}
}

func TestEdgeIdentityAndSecondsAreHonoured(t *testing.T) {
	config := with(goodHost, `"listenOptions":{"bindUsingEdgeIdentity":true,"identity":"other","connectTimeoutSeconds":9}`)
	if h := Parse(raw(false, true, hostV1, config), me()).Hosts[0]; h.Instance != "pod19" || h.ConnectTimeout != 9*time.Second {
		t.Errorf("got %+v", h)
	}
}

func TestHostsDifferOnlyWhenHostingChanged(t *testing.T) {
	before := Parse(raw(true, true, hostV1, forwardingHost), me()).Hosts
	reordered := with(forwardingHost, `"allowedAddresses":["10.0.0.0/8","DB","*.apps.test"]`)
	if after := Parse(raw(true, true, hostV1, reordered, interceptV1, goodIntercept), me()).Hosts; !reflect.DeepEqual(before, after) {
		t.Errorf("an equal config differs:\n%+v\n%+v", before, after)
	}
	if after := Parse(raw(true, true, hostV1, forwardingHost), Identity{Name: "renamed"}).Hosts; reflect.DeepEqual(before, after) {
		t.Error("a new instance id makes no difference")
	}
}
