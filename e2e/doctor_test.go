//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
)

// doctorCheck is an entry of `doctor --json`.
type doctorCheck struct {
	Outcome, Check, Detail string
	Fault                  struct{ Reason, Message, Address, Check string }
}

// doctorFinding is a failure or a warning, with texts that it must hold.
type doctorFinding struct {
	outcome, check, reason string
	texts                  []string
}

func doctorFails(check, reason string, texts ...string) doctorFinding {
	return doctorFinding{"fail", check, reason, texts}
}

func (f doctorFinding) matches(c doctorCheck) bool {
	said := c.Detail + c.Fault.Address + c.Fault.Check
	return c.Outcome == f.outcome && c.Check == f.check && c.Fault.Reason == f.reason &&
		!slices.ContainsFunc(f.texts, func(text string) bool { return !strings.Contains(said, text) })
}

// expectDoctor runs `doctor --json`, which must find all that is wanted, in that order, and nothing else.
// It returns the names of the checks that passed.
func expectDoctor(t *testing.T, pod *harness.Pod, code int, targets []string, want ...doctorFinding) (passed []string) {
	t.Helper()
	doctor := pod.Sidecar(t, append([]string{"doctor", "--json"}, targets...)...).ExpectExit(t, code)
	var report struct {
		OK     bool
		Checks []doctorCheck
	}
	check(t, json.Unmarshal([]byte(doctor.Stdout()), &report))
	var found []doctorCheck
	for _, c := range report.Checks {
		switch c.Outcome {
		case "ok":
			passed = append(passed, c.Check)
		case "skip":
		default:
			found = append(found, c)
		}
	}
	if !slices.EqualFunc(want, found, doctorFinding.matches) || report.OK != (code == 0) {
		t.Errorf("ok is %t, with the findings\n%+v\nwant\n%+v", report.OK, found, want)
	}
	if token := pod.Identity.Token; strings.Contains(doctor.Output(), token[len(token)-40:]) || strings.Contains(doctor.Output(), "PRIVATE KEY") {
		t.Error("a secret was printed")
	}
	return passed
}

func TestDoctorPassesAHealthyPodAndChangesNothing(t *testing.T) {
	inEachMode(t, harness.Options{}, func(t *testing.T, c *harness.Cluster, pod *harness.Pod) {
		c.AddGateway(t)
		passes := func(want string) {
			t.Helper()
			before := volumeListing(t, pod)
			if got := strings.Join(expectDoctor(t, pod, 0, []string{"gateway.ziti:443"}), " "); got != want {
				t.Errorf("the checks that passed are %q, want %q", got, want)
			}
			if after := volumeListing(t, pod); !slices.Equal(before, after) {
				t.Errorf("the volume held %q, and now holds %q", before, after)
			}
		}
		const local = "identity privileges capture pool resolv.conf upstream upstream "
		passes(local + "enrollment controller")
		pod.Enroll(t) // so the token was not spent
		passes(local + "controller login router services target")

		pod.Up(t) // so the ports were let go
		pod.ExpectAnswer(t, "gateway.ziti:443")
		pod.Env["ZITI_SIDECAR_REQUIRE"] = "gateway.ziti:443" // asked for twice, probed once
		passes(local + "controller login router services target")
		pod.ExpectAnswer(t, "gateway.ziti:443")
	})
}

func volumeListing(t *testing.T, pod *harness.Pod) (files []string) {
	t.Helper()
	entries, err := os.ReadDir(pod.Volume)
	check(t, err)
	for _, entry := range entries {
		info, err := entry.Info()
		check(t, err)
		files = append(files, fmt.Sprint(entry.Name(), " ", info.Size(), " ", info.ModTime()))
	}
	return files
}

// The pod may dial the service that it may host, so a doctor that hosted would answer its own probe.
func TestDoctorHostsNothing(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{Identity: testnet.Identity{Roles: []string{harness.Agents, harness.Hosts}}})
		backend := pod.Serve(t, harness.AnyPort, harness.Reply(harness.Answer))
		c.PutServices(t, harness.HostedByPod("web", harness.Intercept("tcp", "web.ziti", 80), harness.Host("tcp", backend)))
		pod.Enroll(t)

		doctor := pod.Sidecar(t, "doctor", "web.ziti:80")
		for doctor.Running() {
			if found := c.Terminators(t, "web"); len(found) > 0 {
				t.Fatalf("doctor hosts: %+v", found)
			}
			time.Sleep(time.Millisecond)
		}
		doctor.ExpectExit(t, exitOverlay, "[no_host]")

		pod.Up(t) // run does host it, with the same settings
		pod.AwaitAnswer(t, "web.ziti:80", harness.Answer)
	})
}

func TestDoctorWritesForAPersonInColourOnlyOnATerminal(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		c.Break(t, cluster.Ingress(), cluster.Refused)

		piped := pod.Sidecar(t, "doctor", "gateway.ziti:443").ExpectExit(t, exitUnderlay).Stdout()
		for _, line := range []string{
			`ok +identity +` + regexp.QuoteMeta(pod.Identity.ID) + `, certificate valid for \d+d`,
			`ok +upstream +198\.51\.100\.53:53 answers on udp and tcp`,
			`FAIL +controller +.*198\.51\.100\.30:443 refused.*\[controller_unreachable\]\n +address: .*ZITI_RUNTIME_CONTROLLER_RESOLVE_HOST.*\n +check: `,
			`skip .*gateway\.ziti:443: need the controller`,
		} {
			if !regexp.MustCompile(`(?m)^` + line).MatchString(piped) {
				t.Errorf("no line like %s", line)
			}
		}

		const escape = "\x1b["
		if strings.Contains(piped, escape) {
			t.Error("colour went into a pipe")
		}
		if shown := doctorOnTerminal(t, pod); !strings.Contains(shown, "31mFAIL"+escape+"0m") {
			t.Errorf("FAIL is not red on a terminal: %q", shown)
		}
		if shown := doctorOnTerminal(t, pod, "--json"); !json.Valid([]byte(shown)) {
			t.Errorf("--json on a terminal: %q", shown)
		}
		pod.Env["NO_COLOR"] = "1"
		if shown := doctorOnTerminal(t, pod); !strings.Contains(shown, "FAIL") || strings.Contains(shown, escape) {
			t.Errorf("with NO_COLOR: %q", shown)
		}
	})
}

// doctorOnTerminal returns what doctor shows on a new pseudo-terminal.
func doctorOnTerminal(t *testing.T, pod *harness.Pod, args ...string) string {
	t.Helper()
	screen, terminal := openTerminal(t)
	cmd := exec.Command(harness.SidecarBinary(), append([]string{"doctor"}, args...)...)
	cmd.Env, cmd.Stdout = cluster.Environ(pod.Env), terminal
	doctor, err := pod.Start(cmd)
	check(t, err)
	defer doctor.Kill()
	check(t, terminal.Close())
	shown, _ := io.ReadAll(screen) // ends in EIO once doctor has closed its side
	return string(shown)
}
