//go:build linux

package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// edit replaces text that must be in a config.
type edit struct{ old, new string }

// instance is what ziti 2.0's quickstart calls controller or router i, counted from 0, and the directory of its files.
func instance(i int) string { return fmt.Sprint("instance-", i+1) }

func (r *realNetwork) configFile(hop cluster.Hop) string {
	return filepath.Join(r.dir, fmt.Sprintf("%s-%d.yml", hop.Kind, hop.Index+1))
}

// writeConfigs makes the config of each controller and router from the one that quickstart wrote for the first.
func (r *realNetwork) writeConfigs(options Options) error {
	for _, controller := range r.underlay.Hops(cluster.KindController) {
		if err := r.writeConfig(controller, "ctrl.yaml", controllerEdits(options)); err != nil {
			return err
		}
	}
	for _, router := range r.underlay.Hops(cluster.KindRouter) {
		edits := []edit{
			{":" + quickstartRouterPort, fmt.Sprint(":", cluster.AdvertisedPort)},
			{"mode: host", "svcPollRate: 1s\n      mode: host"},
		}
		if err := r.writeConfig(router, "router-*.yaml", edits); err != nil {
			return err
		}
	}
	return nil
}

func controllerEdits(options Options) (edits []edit) {
	lifetimes := ""
	if options.AccessTokenLife != 0 {
		lifetimes += fmt.Sprintf("    accessTokenDuration: %s\n", options.AccessTokenLife)
	}
	if options.RefreshTokenLife != 0 {
		lifetimes += fmt.Sprintf("    refreshTokenDuration: %s\n", options.RefreshTokenLife)
	}
	if lifetimes != "" {
		edits = append(edits, edit{"\nedge:\n", "\nedge:\n  oidc:\n" + lifetimes})
	}
	if options.Legacy {
		edits = append(edits, edit{"- binding: edge-oidc", "- binding: health-checks"})
		if options.AccessTokenLife != 0 {
			edits = append(edits, edit{"sessionTimeout: 30m", "sessionTimeout: " + options.AccessTokenLife.String()})
		}
	}
	return edits
}

// writeConfig edits quickstart's file that matches pattern, and gives it the hop's own address, name and directory.
func (r *realNetwork) writeConfig(hop cluster.Hop, pattern string, edits []edit) error {
	edits = append(edits,
		edit{singleState(), r.dir},
		edit{"0.0.0.0", r.underlay.Address(hop).Addr().String()},
		edit{cluster.Hop{Kind: hop.Kind}.Host(), hop.Host()})
	if ZitiMajor() >= 2 {
		pattern = filepath.Join(instance(0), pattern)
		edits = append(edits, edit{instance(0), instance(hop.Index)})
	}
	found, _ := filepath.Glob(filepath.Join(r.dir, pattern)) // the pattern is well formed
	if len(found) != 1 {
		return fmt.Errorf("quickstart left %d files like %s", len(found), pattern)
	}
	content, err := os.ReadFile(found[0])
	if err != nil {
		return err
	}
	text := string(content)
	for _, e := range edits {
		if !strings.Contains(text, e.old) {
			return fmt.Errorf("this ziti's %s has no %q", pattern, e.old)
		}
		text = strings.ReplaceAll(text, e.old, e.new)
	}
	return os.WriteFile(r.configFile(hop), []byte(text), 0o600)
}
