//go:build linux

package harness

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/sandbox"
)

const (
	// bootstrapTimeout allows for quickstart's RSA keys on a busy machine.
	bootstrapTimeout = 5 * time.Minute
	// quickstartRouterPort is the router's until it has an address of its own: quickstart binds both to every address.
	quickstartRouterPort = "3022"
)

// stateDir chooses where the bootstrapped state is kept: in the cache if there is one, and else in temporary.
// The cache has a directory for each ziti binary.
func stateDir(temporary string) (string, error) {
	cache := os.Getenv(cacheVariable)
	if cache == "" || !Real() {
		return temporary, nil
	}
	binary, err := os.Stat(os.Getenv(zitiVariable))
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(fmt.Append(nil, os.Getenv(zitiVariable), binary.Size(), binary.ModTime().Unix()))
	dir, err := filepath.Abs(filepath.Join(cache, fmt.Sprintf("%x", sum[:8])))
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// singleState is the directory of the bootstrapped controller and router, which each test copies.
func singleState() string { return filepath.Join(os.Getenv(stateVariable), "single") }

// ZitiMajor is the major version of the real controller and router, 1 or 2. It is 0 on the test network.
func ZitiMajor() int {
	if !Real() {
		return 0
	}
	// A binary that was built from source reports no version, so this goes by the instance directory, which 1.6 lacks.
	if _, err := os.Stat(filepath.Join(singleState(), instance(0))); err != nil {
		return 1
	}
	return 2
}

// createOnce has create fill dir, unless that has succeeded before. Other processes that want dir wait meanwhile.
func createOnce(dir string, create func(dir string) error) error {
	lock, err := os.Create(dir + ".lock")
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	if _, err := os.Stat(dir + ".done"); err == nil {
		return nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := create(dir); err != nil {
		return err
	}
	return os.WriteFile(dir+".done", nil, 0o600)
}

// bootstrapSingle has `ziti edge quickstart` make a controller and an enrolled router in dir.
func bootstrapSingle(dir string) error {
	if _, err := cluster.New(1, 1); err != nil {
		return err
	}
	cmd := exec.Command(os.Getenv(zitiVariable), "edge", "quickstart", "--home", dir,
		"--ctrl-address", cluster.Controller(0).Host(), "--ctrl-port", fmt.Sprint(cluster.AdvertisedPort),
		"--router-address", cluster.Router(0).Host(), "--router-port", quickstartRouterPort)
	cmd.Env = []string{"HOME=" + os.TempDir()}
	quickstart, err := sandbox.Container{}.Start(cmd)
	if err != nil {
		return err
	}
	defer quickstart.Kill()
	started := func() error { return contains(quickstart.Output(), []string{"controller and router started"}) }
	_ = poll(bootstrapTimeout, func() error { // until it has started or given up
		if !quickstart.Running() {
			return nil
		}
		return started()
	})
	if err := started(); err != nil {
		return fmt.Errorf("ziti edge quickstart: %w in:\n%s", err, quickstart.Output())
	}
	return nil
}
