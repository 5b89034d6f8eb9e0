package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/logintoken"
)

// Parts describe an identity that has no identity file. It logs in with either a certificate or a login token.
type Parts struct {
	API *url.URL
	// APISetting names the flag or variable that gave API.
	APISetting string
	// CAFile may be empty for a certificate, which then trusts the system's roots.
	CAFile            string
	CertFile, KeyFile string
	LoginToken        logintoken.Source
}

// Load reads the files. The error matches fs.ErrNotExist when one of them is absent.
func (p Parts) Load() (*Identity, error) {
	id := &Identity{APIs: []*url.URL{p.API}, APIOrigin: p.APISetting, Origin: p.CertFile, LoginToken: p.LoginToken, reload: p.Load}
	id.files = slices.DeleteFunc([]string{p.CAFile, p.CertFile, p.KeyFile}, func(path string) bool { return path == "" })
	if p.CAFile != "" {
		roots, err := ReadCertificates(fileScheme+p.CAFile, "")
		if err != nil {
			return nil, fault.New(fault.BadConfig, "--ca %s: %w", p.CAFile, err)
		}
		id.Roots = Pool(roots)
	}
	if p.LoginToken != nil {
		return id, id.readSubject()
	}
	id.IssuedElsewhere = true
	var err error
	if id.Certificate, err = (Credentials{Key: fileScheme + p.KeyFile, Cert: fileScheme + p.CertFile}).KeyPair(""); err != nil {
		why := strings.NewReplacer("id.key", "--key", "id.cert", "--cert").Replace(err.Error())
		return nil, fault.New(fault.IdentityInvalid, "cannot log in with %s and %s: %w", p.CertFile, p.KeyFile, renamed{why, err}).
			WithCheck("that --cert and --key name PEM files that belong together, and that this user can read them")
	}
	return id, nil
}

// renamed is an error in other words.
type renamed struct {
	text  string
	cause error
}

func (r renamed) Error() string { return r.text }

func (r renamed) Unwrap() error { return r.cause }

// readSubject names the identity after its login token. A token that must be fetched is left for the first login.
func (id *Identity) readSubject() error {
	id.Origin, id.subject = id.LoginToken.String(), id.LoginToken.String()
	file, ok := id.LoginToken.(logintoken.File)
	if !ok {
		return nil
	}
	token, err := file.Token(context.Background())
	if err == nil {
		id.subject, id.files = token.Subject, append(id.files, string(file))
	}
	return err
}

// Reload reads the identity again from where it came.
func (id *Identity) Reload() (*Identity, error) {
	if id.reload == nil {
		return nil, errors.New("the identity has no source to read again")
	}
	return id.reload()
}

// FileState returns a text that changes whenever one of the identity's files does. It follows symbolic links, and so
// notices when the kubelet swaps a Secret's ..data directory.
func (id *Identity) FileState() string {
	var state strings.Builder
	for _, path := range id.files {
		if info, err := os.Stat(path); err == nil {
			fmt.Fprint(&state, inode(info), info.Size(), info.Mode(), info.ModTime().UnixNano())
		}
		state.WriteByte('\n')
	}
	return state.String()
}

// SameLogin reports whether other proves the same thing to the same network, so that a new login would gain nothing.
func (id *Identity) SameLogin(other *Identity) bool {
	return sameChain(id.Certificate, other.Certificate) && id.subject == other.subject && id.Roots.Equal(other.Roots)
}

func sameChain(a, b tls.Certificate) bool {
	return slices.EqualFunc(a.Certificate, b.Certificate, slices.Equal)
}

func inode(info os.FileInfo) uint64 {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return stat.Ino
	}
	return 0
}

// HasFiles reports whether any part of the identity is read from a file.
func (id *Identity) HasFiles() bool { return len(id.files) > 0 }
