package deploy_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// flatten lists each value of a document with its path. An item of a list goes by its name, where it has one.
func flatten(path string, node *yaml.Node) (lines []string) {
	switch node.Kind {
	case yaml.ScalarNode:
		return []string{path + "=" + node.Value}
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			lines = append(lines, flatten(path+"/"+pair[0].Value, pair[1])...)
		}
	default:
		for _, item := range node.Content {
			var named struct{ Name string }
			_ = item.Decode(&named) // a scalar has no name
			lines = append(lines, flatten(strings.TrimSuffix(path+"/"+named.Name, "/"), item)...)
		}
	}
	return lines
}

func flattenAll(t *testing.T, manifest []byte) (lines []string) {
	t.Helper()
	for _, document := range documents[yaml.Node](t, manifest) {
		for _, line := range flatten("", &document) {
			lines = append(lines, strings.TrimPrefix(line, "/spec/template/spec/initContainers/"))
		}
	}
	return lines
}

func without(all, some []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) }), "\n")
}

func TestValuesOfTheFirstReleaseGiveTheSameLayout(t *testing.T) {
	reused := t.TempDir()
	if err := os.CopyFS(reused, os.DirFS("chart")); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(reused, "values.yaml"), readFile(t, "testdata/released/values.yaml"), 0o644); err != nil {
		t.Fatal(err)
	}
	before := flattenAll(t, readFile(t, "testdata/released/job.yaml"))
	for name, chart := range map[string]string{"with our defaults": "chart", "with the old defaults": reused} {
		t.Run(name, func(t *testing.T) {
			rendered := mustOutput(t, tool(t, "helm", "template", "job", chart, "--namespace", "agents", "--kube-version", "1.29.0",
				"-f", "examples/network.yaml", "-f", "testdata/released/job-values.yaml"))
			now := flattenAll(t, rendered)
			expect(t, "containers", names(spec[controllerSpec](t, documents[object](t, rendered), "Job").Template.Spec.InitContainers),
				"[ziti-enroll ziti-sidecar ziti-wait]")
			expect(t, "removed", without(before, now), `ziti-sidecar/startupProbe/failureThreshold=60
ziti-sidecar/startupProbe/httpGet/path=/livez
ziti-sidecar/startupProbe/httpGet/port=http-ziti
ziti-sidecar/startupProbe/periodSeconds=1`)
			expect(t, "added", without(now, before), `ziti-enroll/env/ZITI_ENROLL_TOKEN/valueFrom/secretKeyRef/optional=true
ziti-sidecar/env/ZITI_SIDECAR_LINGER/name=ZITI_SIDECAR_LINGER
ziti-sidecar/env/ZITI_SIDECAR_LINGER/value=20s
ziti-sidecar/lifecycle/preStop/exec/command=/usr/local/bin/ziti-sidecar
ziti-sidecar/lifecycle/preStop/exec/command=pre-stop`)
		})
	}
}
