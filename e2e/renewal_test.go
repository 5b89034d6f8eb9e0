//go:build linux

package e2e

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/e2e/harness"
)

// A certificate is dated a minute back, and is renewed when a third of its life is left.
const (
	renewalDueAtOnce = 30 * time.Second
	renewalDueSoon   = 38 * time.Second
)

// storedCertificate returns the certificate in a pod's identity file, which must go with the key there.
func storedCertificate(t *testing.T, pod *harness.Pod) *x509.Certificate {
	t.Helper()
	var file struct{ ID struct{ Key, Cert string } }
	check(t, json.Unmarshal(readIdentity(t, pod), &file))
	pair, err := tls.X509KeyPair([]byte(strings.TrimPrefix(file.ID.Cert, "pem:")), []byte(strings.TrimPrefix(file.ID.Key, "pem:")))
	check(t, err)
	return pair.Leaf
}

// awaitRenewal returns the certificate that takes the place of old.
func awaitRenewal(t *testing.T, pod *harness.Pod, old *x509.Certificate) (renewed *x509.Certificate) {
	t.Helper()
	harness.Eventually(t, "a renewal", func() error {
		renewed = storedCertificate(t, pod)
		if renewed.Equal(old) {
			return errors.New("the identity file has the old certificate")
		}
		return nil
	})
	info, err := os.Stat(pod.IdentityFile())
	check(t, err)
	if sameKey := bytes.Equal(old.RawSubjectPublicKeyInfo, renewed.RawSubjectPublicKeyInfo); sameKey || info.Mode().Perm() != 0o600 {
		t.Errorf("the file has mode %s; it has the old key: %t", info.Mode(), sameKey)
	}
	return renewed
}

func TestCertificateIsRenewedBeforeExpiryWithStreamsIntact(t *testing.T) {
	withEachTokenKind(t, harness.Options{CertificateLife: renewalDueSoon}, func(t *testing.T, c *harness.Cluster) {
		r := upStreamRig(t, c)
		open, done := r.openEach(t), make(chan struct{})
		var requests sync.WaitGroup
		requests.Go(func() {
			for {
				if err := errors.Join(r.request(t, streamByRouter), r.request(t, streamBySidecar)); err != nil {
					t.Errorf("a request around a renewal: %v", err)
				}
				select {
				case <-done:
					return
				case <-time.After(20 * time.Millisecond):
				}
			}
		})
		stop := sync.OnceFunc(func() { close(done); requests.Wait() })
		defer stop()
		for range 2 {
			leaves := map[*harness.Pod]*x509.Certificate{r.dialer: storedCertificate(t, r.dialer), r.host: storedCertificate(t, r.host)}
			for pod, old := range leaves {
				if renewed := awaitRenewal(t, pod, old); time.Now().After(old.NotAfter) || !renewed.NotAfter.After(old.NotAfter) {
					t.Errorf("a certificate until %s was replaced just now by one until %s", old.NotAfter, renewed.NotAfter)
				}
			}
		}
		time.Sleep(time.Second) // for the new logins and binds
		stop()
		expectStreamsIntact(t, open...)
		r.kill()
		r.run(t)
		r.await(t)
	})
}

func TestCertificateIsRenewedOnRequest(t *testing.T) {
	withEachTokenKind(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		r := newStreamRig(t, c)
		oldFile, leaves := readIdentity(t, r.dialer), map[*harness.Pod]*x509.Certificate{}
		for _, pod := range r.pods() {
			leaves[pod] = storedCertificate(t, pod)
			c.RequestRenewal(t, pod.Identity.ID)
		}
		r.run(t)
		for pod, old := range leaves {
			leaves[pod] = awaitRenewal(t, pod, old)
		}
		r.await(t)

		// This is what a crash leaves between the controller's switch and ours.
		r.kill()
		check(t, os.Rename(r.dialer.IdentityFile(), r.dialer.IdentityFile()+".renewed"))
		check(t, os.WriteFile(r.dialer.IdentityFile(), oldFile, 0o600))
		r.run(t)
		r.await(t)
		for pod, renewed := range leaves {
			if !storedCertificate(t, pod).Equal(renewed) {
				t.Errorf("the identity file of %s does not have the certificate of its one renewal", pod.IPv4)
			}
		}
	})
}

// renewalCut is a step at which one identity's renewal is cut off, once.
type renewalCut struct {
	path string
	// applied lets the controller act on the request, though its reply never arrives.
	applied bool
	reached chan struct{}
	resume  chan struct{}
}

func TestRenewalCutOffAtAnyStepLeavesAWorkingIdentity(t *testing.T) {
	withEachTokenKind(t, harness.Options{CertificateLife: renewalDueAtOnce, NeedsTestnet: "hooks on the API"}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		var cuts sync.Map // by identity
		c.Testnet(t).SetHook(func(w http.ResponseWriter, r *http.Request, api http.Handler) {
			for _, leaf := range r.TLS.PeerCertificates {
				id := leaf.Subject.CommonName
				if cut, found := cuts.Load(id); found && strings.HasSuffix(r.URL.Path, cut.(*renewalCut).path) {
					cuts.Delete(id)
					cut.(*renewalCut).interrupt(r, api)
				}
			}
			api.ServeHTTP(w, r)
		})
		cases := map[string]func(*testing.T){}
		for _, path := range []string{"extend", "extend-verify"} {
			for when, applied := range map[string]bool{"before": false, "after": true} {
				for how, crash := range map[string]bool{"crash": true, "lost reply": false} {
					pod, cut := c.NewPod(t, harness.PodOptions{}), &renewalCut{"/" + path, applied, make(chan struct{}), make(chan struct{})}
					cuts.Store(pod.Identity.ID, cut)
					cases[how+" "+when+" "+path] = func(t *testing.T) { cut.expectSurvived(t, pod, crash) }
				}
			}
		}
		harness.SideBySide(t, cases)
	})
}

// interrupt does not return: it breaks the request's connection.
func (cut *renewalCut) interrupt(r *http.Request, api http.Handler) {
	if cut.applied {
		api.ServeHTTP(httptest.NewRecorder(), r)
	}
	close(cut.reached)
	<-cut.resume
	panic(http.ErrAbortHandler)
}

func (cut *renewalCut) expectSurvived(t *testing.T, pod *harness.Pod, crash bool) {
	pod.Enroll(t)
	old, sidecar := storedCertificate(t, pod), pod.Sidecar(t, "run")
	harness.Receive(t, "the step", cut.reached)
	if crash {
		sidecar.Kill()
		sidecar = pod.Sidecar(t, "run")
	}
	close(cut.resume)
	pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
	awaitRenewal(t, pod, old)
	sidecar.Kill()
	pod.Sidecar(t, "run")
	pod.AwaitAnswer(t, "gateway.ziti:80", harness.Answer)
}

func TestReadOnlyVolumeWarnsAndDoesNotRenew(t *testing.T) {
	harness.Run(t, harness.Options{}, func(t *testing.T, c *harness.Cluster) {
		c.AddGateway(t)
		pod := c.NewPod(t, harness.PodOptions{})
		pod.Enroll(t)
		before := readIdentity(t, pod)
		c.RequestRenewal(t, pod.Identity.ID)
		pod.Container.ReadOnly = []string{pod.Volume}
		for range 2 { // the second start shows that the controller still takes the old certificate
			sidecar := pod.Sidecar(t, "run")
			sidecar.AwaitOutput(t, "certificate not renewed", "read-only")
			pod.AwaitProbe(t, "/readyz", http.StatusOK)
			pod.ExpectAnswer(t, "gateway.ziti:80")
			pod.Sidecar(t, "status").ExpectExit(t, 0, "not renewed")
			sidecar.Terminate(t)
		}
		if !bytes.Equal(before, readIdentity(t, pod)) {
			t.Error("the identity file changed")
		}
	})
}
