//go:build linux

package harness

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/cluster"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// CertificateIssuer issues certificates for one identity, as cert-manager does.
type CertificateIssuer struct {
	ca           *pki.Pair
	name, rootCA string
}

// NewCertificatePod adds a pod that logs in with the files of a Secret, as an identity with the given roles.
func (c *Cluster) NewCertificatePod(t testing.TB, roles ...string) (*Pod, *CertificateIssuer) {
	t.Helper()
	ca, added := c.AddCA(t)
	must(t, c.overlay.MapCommonNames(added.ID))
	issuer := &CertificateIssuer{ca: ca, name: "workload-" + rand.Text()[:6], rootCA: c.overlay.RootPEM()}
	_, err := c.overlay.AddExternalIdentity(testnet.Identity{Name: issuer.name, Roles: roles}, "", issuer.name)
	must(t, err)

	p := c.newBarePod(t, PodOptions{})
	must(t, p.SetEnrolling(false))
	p.Env["ZITI_SIDECAR_CONTROLLER"] = cluster.Controller(0).Advertised()
	p.ProjectSecret(t, issuer.Issue(t))
	for variable, name := range map[string]string{"ZITI_SIDECAR_CA": "ca.crt", "ZITI_SIDECAR_CERT": "tls.crt", "ZITI_SIDECAR_KEY": "tls.key"} {
		p.Env[variable] = filepath.Join(p.Volume, name)
		must(t, os.Symlink("..data/"+name, p.Env[variable]))
	}
	return p, issuer
}

// Issue returns the files of a Secret with a new key and certificate, by name.
func (i *CertificateIssuer) Issue(t testing.TB) map[string]string {
	t.Helper()
	pair, err := i.ca.NewLeaf(i.name)
	must(t, err)
	key, err := pair.KeyPEM()
	must(t, err)
	return map[string]string{"ca.crt": i.rootCA, "tls.crt": pki.PEM(pair.Chain[0]), "tls.key": key}
}

// ProjectSecret gives the pod's volume new files by swapping its ..data link, as the kubelet does.
func (p *Pod) ProjectSecret(t testing.TB, files map[string]string) {
	t.Helper()
	dir, err := os.MkdirTemp(p.Volume, "..")
	must(t, err)
	for name, content := range files {
		p.WriteFile(t, filepath.Join(filepath.Base(dir), name), content)
	}
	link := filepath.Join(p.Volume, "..data")
	must(t, os.Symlink(filepath.Base(dir), link+"_tmp"))
	must(t, os.Rename(link+"_tmp", link))
}
