//go:build linux

package e2e

import (
	"bytes"
	"os"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

// One dependency that looks methods up by reflection makes the linker keep every exported method of every type. That
// adds 4 MiB to the binary and to each sidecar's RSS. `go build -ldflags=-dumpdep` marks the cause with ReflectMethod.
func TestTheLinkerDropsUnusedMethods(t *testing.T) {
	binary, err := os.ReadFile(harness.SidecarBinary())
	check(t, err)
	for method, used := range map[string]bool{"netlink.(*Handle).RuleAdd": true, "netlink.(*Handle).XfrmStateAdd": false} {
		if linked := bytes.Contains(binary, []byte(method)); linked != used {
			t.Errorf("%s is linked: %t, want %t", method, linked, used)
		}
	}
}
