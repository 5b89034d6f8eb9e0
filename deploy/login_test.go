package deploy_test

import (
	"fmt"
	"path"
	"strings"
	"testing"
)

// loginFiles says, for each of the sidecar's variables that names a file, what the pod puts there.
func loginFiles(pod podSpec) map[string]string {
	mounted := map[string]string{}
	for _, mount := range pod.sidecar().Mounts {
		for _, v := range pod.Volumes {
			if v.Name != mount.Name {
				continue
			}
			for _, from := range v.Projected.Sources {
				if from.Token != nil {
					mounted[path.Join(mount.Path, from.Token.Path)] = "token for " + from.Token.Audience
				}
				for kind, object := range map[string]*source{"Secret": from.Secret, "ConfigMap": from.ConfigMap} {
					if object == nil || !object.Optional { // the kubelet would wait for a missing one without end
						continue
					}
					for _, item := range object.Items {
						mounted[path.Join(mount.Path, item.Path)] = fmt.Sprintf("%s %s/%s", kind, object.Name, item.Key)
					}
				}
			}
		}
	}
	files := map[string]string{}
	for name, value := range pod.sidecar().variables() {
		flag, ours := strings.CutPrefix(name, "ZITI_SIDECAR_")
		if ours && strings.HasPrefix(value, "/") {
			files[flag] = mounted[value]
		}
	}
	return files
}

func TestEachLoginFindsItsFilesAndTheApplicationDoesNot(t *testing.T) {
	for _, test := range []struct{ example, values, files, controller string }{
		{"deployment", "", "map[CA:ConfigMap ziti-ca/ca.crt LOGIN_TOKEN_FILE:token for ziti]", "https://ziti.example.test:2496"},
		{
			"deployment", "{layout: three-containers, login: {controllerURL: 'https://c:1', serviceAccount: {audience: prod}, ca: {configMapName: '', secretName: s, key: k}}}",
			"map[CA:Secret s/k LOGIN_TOKEN_FILE:token for prod]", "https://c:1",
		},
		{"certificate", "", "map[CA:ConfigMap ziti-ca/ca.crt CERT:Secret task-tls/tls.crt KEY:Secret task-tls/tls.key]", "https://ziti.example.test:2496"},
		{"three-containers", "{login: {method: identity}, identity: {secretName: mine, secretKey: me.json}}", "map[IDENTITY:Secret mine/me.json]", ""},
		{"agent", "{login: {method: identity}, identity: {volume: {persistentVolumeClaim: {claimName: c}}}}", "map[]", ""},
	} {
		t.Run(test.example+test.values, func(t *testing.T) {
			pod := podOf(t, render(t, test.example, test.values))
			expect(t, "files", loginFiles(pod), test.files)
			expect(t, "controller", pod.sidecar().variables()["ZITI_SIDECAR_CONTROLLER"], test.controller)
			expect(t, "one-time token", pod.sidecar().variables()["ZITI_ENROLL_TOKEN"], "")
			expect(t, "first container", pod.InitContainers[0].Name, "ziti-sidecar")
			expect(t, "automount", *pod.Automount, "false")
			for _, c := range append(pod.InitContainers[1:], pod.Containers...) {
				expect(t, c.Name+" mounts", c.Mounts, "[]")
			}
		})
	}
}

func TestDeploymentHasItsOwnServiceAccountUnlessGivenOne(t *testing.T) {
	all := render(t, "deployment", "")
	deployment := spec[controllerSpec](t, all, "Deployment")
	expect(t, "replicas", deployment.Replicas, "3")
	expect(t, "account", deployment.Template.Spec.ServiceAccount, all.get(t, "ServiceAccount").Metadata.Name)
	expectSelected(t, deployment.Selector, deployment.Template.Metadata)
	expectSelected(t, spec[policySpec](t, all, "NetworkPolicy").Pods, deployment.Template.Metadata)

	all = render(t, "deployment", "workload: {replicas: 0, spec: {serviceAccountName: mine}}")
	expect(t, "kinds", all.kinds(), "[Deployment NetworkPolicy]")
	expect(t, "given account", podOf(t, all).ServiceAccount, "mine")
	expect(t, "no replicas", spec[controllerSpec](t, all, "Deployment").Replicas, "0")
}

func TestATokenServesLaterPodsThroughAVolume(t *testing.T) {
	const volume = "login: {method: token}\nidentity: {volume: {persistentVolumeClaim: {claimName: agent}}}\n"
	deployment := spec[controllerSpec](t, render(t, "deployment", volume+"workload: {replicas: 1}"), "Deployment")
	expect(t, "strategy", deployment.Strategy.Type, "Recreate")
	expect(t, "volumes", deployment.Template.Spec.Volumes, "[{ziti-identity {agent} {[]}}]")
	expect(t, "a Job's retries", *spec[controllerSpec](t, render(t, "job", volume), "Job").BackoffLimit, "3")
}

func TestJobRetriesWhenItsLoginCanBeRepeated(t *testing.T) {
	for values, want := range map[string]string{"workload: {backoffLimit: null}": "3", "workload: {backoffLimit: 0}": "0", "workload: {backoffLimit: 9}": "9"} {
		expect(t, values, *spec[controllerSpec](t, render(t, "certificate", values), "Job").BackoffLimit, want)
	}
}
