package deploy_test

import (
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestPodEnrollsThenRunsTheSidecarThenWaits(t *testing.T) {
	pod := spec[podSpec](t, render(t, "three-containers", "{drainSeconds: 90, timeoutSeconds: 7, dns: {clusterDomain: k8s.test}}"), "Pod")
	ours, sidecar := pod.InitContainers, pod.InitContainers[1]
	expect(t, "arguments", each(ours, func(c container) []string { return c.Args }), "[[enroll --timeout=7s] [run] [wait --timeout=7s gateway.ziti:80]]")
	expect(t, "restart policies", each(ours, func(c container) string { return c.RestartPolicy }), "[ Always ]")
	expect(t, "probes", []probe{sidecar.Startup, sidecar.Liveness, sidecar.Readiness}, "[{{ }} {{/livez http-ziti}} {{/readyz http-ziti}}]")
	expect(t, "resources", sidecar.Resources, "{map[cpu:10m memory:32Mi] map[memory:256Mi]}")
	expect(t, "drain", sidecar.variables()["ZITI_SIDECAR_DRAIN"], "90s")
	expect(t, "grace", pod.GraceSeconds, "120")
	expect(t, "DNS policy", pod.DNSPolicy, "None")
	expect(t, "DNS", pod.DNSConfig, "{[127.0.0.1] [agents.svc.k8s.test svc.k8s.test k8s.test]}")
}

func TestSecretsReachOnlyTheContainersThatNeedThem(t *testing.T) {
	pod := spec[podSpec](t, render(t, "three-containers", "token: {secretName: once}"), "Pod")
	all := slices.Concat(pod.InitContainers, pod.Containers)
	expect(t, "tokens", each(all, func(c container) string { return c.variables()["ZITI_ENROLL_TOKEN"] }), "[once   ]")
	expect(t, "mounts", each(all, func(c container) int { return len(c.Mounts) }), "[1 1 0 0]")

	pod = spec[podSpec](t, render(t, "agent", "token: {secretName: once}"), "Pod")
	all = slices.Concat(pod.InitContainers, pod.Containers)
	expect(t, "tokens in one container", each(all, func(c container) string { return c.variables()["ZITI_ENROLL_TOKEN"] }), "[once ]")
}

func TestEachCaptureGetsOnlyItsPrivileges(t *testing.T) {
	for example, want := range map[string]struct{ security, sysctls string }{
		"agent": {"[{0 false true {[ALL] []}} {0 false true {[ALL] [NET_ADMIN NET_BIND_SERVICE]}} {0 false true {[ALL] []}}]", "[]"},
		"restricted": {"[{65532 true true {[ALL] []}} {65532 true true {[ALL] []}} {65532 true true {[ALL] []}}]",
			"[{net.ipv4.ip_unprivileged_port_start 0}]"},
		"proxy": {"[{65532 true true {[ALL] []}} {65532 true true {[ALL] []}} {65532 true true {[ALL] []}}]", "[]"},
	} {
		pod := spec[podSpec](t, render(t, example, "layout: three-containers"), "Pod")
		expect(t, example, each(pod.InitContainers, func(c container) any { return c.Security }), want.security)
		expect(t, example, pod.Security.Sysctls, want.sysctls)
	}
	expect(t, "listen without its sysctl", podOf(t, render(t, "restricted", "listen: {sysctl: false}")).Security.Sysctls, "[]")
}

func TestApplicationKeepsItsOwnSpecButNotNetRaw(t *testing.T) {
	pod := spec[podSpec](t, render(t, "restricted", `
layout: three-containers
workload:
  spec:
    restartPolicy: OnFailure
    terminationGracePeriodSeconds: 5
    securityContext: {fsGroup: 7, sysctls: [{name: net.ipv4.tcp_syncookies, value: "1"}]}
    volumes: [{name: data, emptyDir: {}}]
    initContainers: [{name: fetch, image: x}]
    containers:
      - {name: some, image: x, securityContext: {runAsUser: 9, capabilities: {drop: [CHOWN], add: [KILL]}}}
      - {name: all, image: x, securityContext: {capabilities: {drop: [ALL]}}}
`), "Pod")
	expect(t, "order", names(pod.InitContainers), "[ziti-enroll ziti-sidecar ziti-wait fetch]")
	expect(t, "init container", pod.InitContainers[3].Security.Capabilities, "{[NET_RAW] []}")
	expect(t, "containers", each(pod.Containers, func(c container) any { return c.Security }),
		"[{9 false false {[CHOWN NET_RAW] [KILL]}} {0 false false {[ALL] []}}]")
	expect(t, "volumes", pod.Volumes, "[{ziti-identity {} {[]}} {data {} {[]}}]")
	expect(t, "security", pod.Security, "{[{net.ipv4.ip_unprivileged_port_start 0} {net.ipv4.tcp_syncookies 1}] 7}")
	expect(t, "restart policy", pod.RestartPolicy, "OnFailure")
	expect(t, "grace", pod.GraceSeconds, "5")
}

func TestJobMakesOnePodThatThePolicySelects(t *testing.T) {
	all := render(t, "job", "")
	job := spec[controllerSpec](t, all, "Job")
	if job.BackoffLimit == nil || *job.BackoffLimit != 0 {
		t.Error("a second pod would find its token spent")
	}
	expect(t, "restart policy", job.Template.Spec.RestartPolicy, "Never")
	expectSelected(t, spec[policySpec](t, all, "NetworkPolicy").Pods, job.Template.Metadata)
}

func TestOneContainerHoldsTheApplicationBackWithAHook(t *testing.T) {
	pod := podOf(t, render(t, "agent", "timeoutSeconds: 7"))
	expect(t, "containers", names(pod.InitContainers), "[ziti-sidecar]")
	sidecar := pod.sidecar()
	expect(t, "hooks", sidecar.Lifecycle, "{{{[/usr/local/bin/ziti-sidecar post-start --timeout=7s gateway.ziti:80]}} {{[/usr/local/bin/ziti-sidecar pre-stop]}}}")
	expect(t, "startup probe", sidecar.Startup, "{{ }}")
}

// The kubelet restarts a sidecar whose hook fails, whatever the pod's restartPolicy, so such a pod would never end.
func TestAPodThatMustBeAbleToFailWaitsInAContainer(t *testing.T) {
	for example, values := range map[string]string{
		"job":         "",
		"certificate": "workload: {spec: {restartPolicy: OnFailure}}",
		"agent":       "workload: {spec: {restartPolicy: Never}}",
	} {
		pod := podOf(t, render(t, example, values))
		expect(t, example, names(pod.InitContainers), "[ziti-sidecar ziti-wait]")
		expect(t, example+": postStart", pod.sidecar().Lifecycle.PostStart, "{{[]}}")
		expect(t, example+": linger", pod.sidecar().variables()["ZITI_SIDECAR_LINGER"], "20s")
	}
}

func TestProxyLeavesDNSAloneAndSetsTheApplicationsVariables(t *testing.T) {
	pod := podOf(t, render(t, "proxy", `
settings: {proxy-addr: ":3128"}
proxy: {noProxy: [.svc.cluster.local]}
workload:
  spec:
    dnsPolicy: Default
    initContainers: [{name: fetch, image: x}]
    containers: [{name: app, image: x, env: [{name: JAVA_TOOL_OPTIONS, value: -Xmx1g}, {name: no_proxy, value: own}]}]
`))
	expect(t, "DNS", []any{pod.DNSPolicy, pod.DNSConfig}, "[Default {[] []}]")
	sidecar := pod.sidecar().variables()
	expect(t, "sidecar", sidecar["ZITI_SIDECAR_CAPTURE"]+" "+sidecar["ZITI_SIDECAR_PROXY_ADDR"]+" "+sidecar["HTTPS_PROXY"], "none :3128 ")
	const url, direct = "http://127.0.0.1:3128", "localhost,127.0.0.1,::1,.svc.cluster.local"
	const java = "-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=3128 -Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=3128 " +
		"-Dhttp.nonProxyHosts=localhost|127.0.0.1|[::1]|*.svc.cluster.local"
	want := map[string]string{
		"HTTP_PROXY": url, "http_proxy": url, "HTTPS_PROXY": url, "https_proxy": url,
		"NO_PROXY": direct, "no_proxy": direct, "NODE_USE_ENV_PROXY": "1", "JAVA_TOOL_OPTIONS": java,
	}
	expect(t, "init container", pod.InitContainers[1].variables(), fmt.Sprint(want))
	want["JAVA_TOOL_OPTIONS"], want["no_proxy"] = java+" -Xmx1g", "own"
	expect(t, "container with its own", pod.Containers[0].variables(), fmt.Sprint(want))
	expect(t, "each variable once", len(pod.Containers[0].Env), "8")
	expect(t, "with tproxy", podOf(t, render(t, "agent", "")).Containers[0].Env, "[]")
}

// renderParent renders testdata/parent, with values for our chart on top of network.yaml.
func renderParent(t *testing.T, values string) []byte {
	t.Helper()
	parent := t.TempDir()
	for from, to := range map[string]string{"testdata/parent": parent, "chart": parent + "/charts/ziti-sidecar"} {
		if err := os.CopyFS(to, os.DirFS(from)); err != nil {
			t.Fatal(err)
		}
	}
	cmd := tool(t, "helm", "template", "agent", parent, "--namespace", "agents", "--kube-version", "1.29.0", "-f", "-")
	values = "ziti-sidecar:\nrequire: [gateway.ziti:80]\n" + values + "\n" + string(readFile(t, "examples/network.yaml"))
	cmd.Stdin = strings.NewReader(strings.ReplaceAll(values, "\n", "\n  "))
	return mustOutput(t, cmd)
}

func TestAnotherChartGetsTheSamePodFromTheNamedTemplates(t *testing.T) {
	for example, values := range map[string]string{
		"three-containers": "enabled: true",
		"agent":            "layout: one-container\nworkload: {spec: {restartPolicy: Always}}",
		"proxy":            "layout: one-container\nworkload: {spec: {restartPolicy: Always}}\ncapture: proxy",
		"job":              "layout: one-container",
	} {
		all := objects(documents[object](t, renderParent(t, values+"\ntoken: {secretName: once}")))
		got, want := podOf(t, all), podOf(t, render(t, example, "token: {secretName: once}"))
		expect(t, example+": the application's variables", got.Containers[0].variables(), fmt.Sprint(want.Containers[0].variables()))
		got.RestartPolicy, got.Containers, got.Automount = want.RestartPolicy, want.Containers, want.Automount // the parent's own
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v\nwant %+v", example, got, want)
		}
		expectSelected(t, spec[policySpec](t, all, "NetworkPolicy").Pods, all.get(t, "Pod").Metadata)
	}
}

func TestAnotherChartCanTurnOursOff(t *testing.T) {
	expect(t, "kinds", objects(documents[object](t, renderParent(t, "enabled: false"))).kinds(), "[Pod]")
}
