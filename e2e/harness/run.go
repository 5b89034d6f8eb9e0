//go:build linux

// Package harness runs black-box tests of the sidecar's binary. Each test gets a cluster of its own in new namespaces,
// with the split path and the egress policy, around the embedded test network or a real controller and router.
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestAnswer(t *testing.T) {
//		harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
//			c.AddGateway(t)
//			pod := c.NewPod(t, harness.PodOptions{})
//			pod.Up(t)
//			pod.ExpectAnswer(t, "gateway.ziti:443")
//		})
//	}
//
// A test that fails shows the end of the output of every process that it started. These variables are optional:
//
//   - ZITI_BIN names a ziti binary, 2.0 or 1.6, and selects the real controller and router.
//   - E2E_ZITI_CACHE names a directory that keeps their keys and database between runs, which saves bootstrapping them.
//   - E2E_SIDECAR names the binary under test, which is otherwise built once.
package harness

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

const (
	zitiVariable    = "ZITI_BIN"
	sidecarVariable = "E2E_SIDECAR"
	cacheVariable   = "E2E_ZITI_CACHE"
	// stateVariable tells the sandboxes where the bootstrapped state is.
	stateVariable = "E2E_ZITI_STATE"
	// taskVariable tells a sandboxed run to bootstrap the real network instead of running tests.
	taskVariable = "E2E_TASK"
	// unavailableVariable holds the reason why no test can run.
	unavailableVariable = "E2E_UNAVAILABLE"

	sidecarPackage = "github.com/ziti-sidecar/ziti-sidecar/cmd/ziti-sidecar"
	// exitUnavailable is how the set-up run reports sandbox.ErrUnavailable.
	exitUnavailable = 77
	// testsPerCPU is above 1 because most tests mostly wait.
	testsPerCPU = 3
)

// Main is the TestMain of a package that uses Run.
func Main(m *testing.M) {
	flag.Parse()
	logrus.SetOutput(io.Discard) // the SDK's flow control logs routine events as errors
	run := outside
	if sandbox.Inside() {
		run = inside
	}
	code, err := run(m)
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
	}
	os.Exit(code)
}

// inside runs in a sandbox, for one test or for the bootstrap.
func inside(m *testing.M) (int, error) {
	if err := sandbox.Prepare(); errors.Is(err, sandbox.ErrUnavailable) {
		return exitUnavailable, err
	} else if err != nil {
		return 1, err
	}
	if err := os.Setenv("NO_PROXY", "*"); err != nil { // the user's proxy is out of reach
		return 1, err
	}
	if os.Getenv(taskVariable) == "" {
		return m.Run(), nil
	}
	if !Real() {
		return 0, nil
	}
	if err := createOnce(singleState(), bootstrapSingle); err != nil {
		return 1, err
	}
	return 0, nil
}

// outside runs in the process that `go test` started. It prepares what all tests share, and leaves it in the
// environment for their sandboxes.
func outside(m *testing.M) (int, error) {
	dir, err := os.MkdirTemp("", "e2e")
	if err != nil {
		return 1, err
	}
	defer os.RemoveAll(dir)
	if err := findBinaries(dir); err != nil {
		return 1, err
	}
	state, err := stateDir(dir)
	if err != nil {
		return 1, fmt.Errorf("%s: %w", cacheVariable, err)
	}
	if err := errors.Join(os.Setenv(stateVariable, state), raiseParallelism()); err != nil {
		return 1, err
	}
	setUp := exec.Command("/proc/self/exe")
	setUp.Env, setUp.Stderr = append(os.Environ(), taskVariable+"=bootstrap"), os.Stderr
	err = sandbox.Run(setUp)
	if errors.Is(err, sandbox.ErrUnavailable) || setUp.ProcessState.ExitCode() == exitUnavailable {
		fmt.Fprintln(os.Stderr, "e2e: NO TEST CAN RUN:", sandbox.ErrUnavailable)
		err = os.Setenv(unavailableVariable, sandbox.ErrUnavailable.Error())
	}
	if err != nil {
		return 1, fmt.Errorf("set-up: %w", err)
	}
	return m.Run(), nil
}

// findBinaries builds the sidecar unless it is given, and makes the paths of both binaries absolute.
func findBinaries(dir string) error {
	if os.Getenv(sidecarVariable) == "" {
		built := filepath.Join(dir, "ziti-sidecar")
		build := exec.Command("go", "build", "-race=false", "-o", built, sidecarPackage)
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if output, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("build the sidecar: %w\n%s", err, output)
		}
		if err := os.Setenv(sidecarVariable, built); err != nil {
			return err
		}
	}
	for _, variable := range []string{sidecarVariable, zitiVariable} {
		if os.Getenv(variable) == "" {
			continue
		}
		path, err := exec.LookPath(os.Getenv(variable))
		if err == nil {
			path, err = filepath.Abs(path)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", variable, err)
		}
		if err := os.Setenv(variable, path); err != nil {
			return err
		}
	}
	return nil
}

// raiseParallelism raises the default of -parallel, except for real controllers, which are busy enough.
func raiseParallelism() error {
	keep := Real()
	flag.Visit(func(given *flag.Flag) { keep = keep || given.Name == "test.parallel" })
	if keep {
		return nil
	}
	return flag.Set("test.parallel", fmt.Sprint(testsPerCPU*runtime.GOMAXPROCS(0)))
}

// Real reports whether tests run against a real controller and router.
func Real() bool { return os.Getenv(zitiVariable) != "" }

// Run calls test with a new cluster, in parallel with other tests. It does so by running t again in a new process, so
// whatever t does before Run happens twice, and t calls Run once: each row of a table is a subtest.
func Run(t *testing.T, options Options, test func(t *testing.T, c *Cluster)) {
	t.Helper()
	if sandbox.Inside() {
		test(t, newCluster(t, options))
		return
	}
	NeedNamespaces(t)
	options.skipUnsupported(t)
	var output bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "/proc/self/exe", arguments(t)...)
	cmd.Stdout = &output
	if options.Alone {
		cmd.Stdout = io.MultiWriter(&output, t.Output())
	} else {
		t.Parallel()
	}
	cmd.Stderr = cmd.Stdout
	err := sandbox.Run(cmd)
	passed := err == nil && strings.Contains(output.String(), "--- PASS: "+t.Name()+" (")
	if !options.Alone && (!passed || testing.Verbose()) {
		_, _ = t.Output().Write(output.Bytes())
	}
	switch {
	case passed:
	case err == nil && strings.Contains(output.String(), "--- SKIP: "+t.Name()+" ("):
		t.SkipNow()
	default:
		t.Fatalf("the sandboxed run did not pass: %v", err)
	}
}

// arguments selects t, and below it the subtests that -run selects.
func arguments(t *testing.T) []string {
	levels := strings.Split(t.Name(), "/")
	for i, level := range levels {
		levels[i] = "^" + regexp.QuoteMeta(level) + "$"
	}
	asked := strings.Split(flag.Lookup("test.run").Value.String(), "/")
	levels = append(levels, asked[min(len(levels), len(asked)):]...)
	args := []string{"-test.v", "-test.run=" + strings.Join(levels, "/"), fmt.Sprint("-test.short=", testing.Short())}
	if deadline, found := t.Deadline(); found { // a little early, so that the stacks shown are those of the test
		args = append(args, "-test.timeout="+max(time.Second, time.Until(deadline)*9/10).String())
	}
	flag.Visit(func(given *flag.Flag) { // the package's own flags
		if !strings.HasPrefix(given.Name, "test.") {
			args = append(args, "-"+given.Name+"="+given.Value.String())
		}
	})
	return args
}

// NeedNamespaces ends a test on a machine that has no user namespaces. Run calls it.
func NeedNamespaces(t testing.TB) {
	t.Helper()
	if reason := os.Getenv(unavailableVariable); reason != "" {
		CannotRun(t, reason)
	}
}

// CannotRun skips a test that this machine cannot run. Under CI=true it fails it.
func CannotRun(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("CANNOT RUN: " + reason)
	}
	t.Skip("NOT RUN: " + reason)
}
