package identity

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ziti-sidecar/ziti-sidecar/internal/fault"
	"github.com/ziti-sidecar/ziti-sidecar/internal/testnet/pki"
)

// enrolled is the format that enroll writes. Files like it are on users' volumes, so it must load for ever.
// Its key belongs to no network.
//
//go:embed testdata/enrolled.json
var enrolled string

const enrolledID = "1AoaikYnUR"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// edited is the fixture after a change.
func edited(change func(*File)) string {
	file := must(decode(enrolled))
	change(&file)
	return string(must(json.Marshal(file)))
}

func TestTheEnrolledFormatLoadsAndIsStillWritten(t *testing.T) {
	path := write(t, filepath.Join(t.TempDir(), "agent.json"), enrolled)
	id := must(Load(path))
	if got := fmt.Sprint(id.ID(), id.APIs, id.APIOrigin); got != enrolledID+"[https://ziti.example.test:443/edge/client/v1]ztAPI in "+path || id.Path != path {
		t.Errorf("got %s in %s", got, id.Path)
	}
	leaf := id.Certificate.Leaf
	if _, err := leaf.Verify(x509.VerifyOptions{Roots: id.Roots, CurrentTime: leaf.NotBefore.Add(time.Hour)}); err != nil {
		t.Errorf("the roots are not the file's: %v", err)
	}
	if got := string(must(must(decode(enrolled)).Encode())); got != enrolled {
		t.Errorf("the written format has changed:\n%s", got)
	}
}

func TestEveryFormOfCredentialLoads(t *testing.T) {
	dir, working := filepath.Join(t.TempDir(), "my ids"), t.TempDir()
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	t.Chdir(working)
	for name, form := range map[string]func(file, text string) string{
		"raw PEM":  func(_, text string) string { return text },
		"CRLF":     func(_, text string) string { return "pem:" + strings.ReplaceAll(text, "\n", "\r\n") },
		"indented": func(_, text string) string { return " pem: " + strings.ReplaceAll(text, "\n", "\n  ") },
		"file://":  func(file, text string) string { return "file://" + write(t, filepath.Join(dir, file), text) },
		"file:":    func(file, text string) string { return "file:" + write(t, filepath.Join(dir, file), text) },
		"escaped": func(file, text string) string {
			return "file://" + strings.ReplaceAll(write(t, filepath.Join(dir, file), text), " ", "%20")
		},
		"bare, with a BOM":         func(file, text string) string { return write(t, filepath.Join(dir, file), "\uFEFF"+text) },
		"beside the identity":      func(file, text string) string { return filepath.Base(write(t, filepath.Join(dir, "b"+file), text)) },
		"in the working directory": func(file, text string) string { return write(t, "w"+file, text) },
	} {
		text := edited(func(f *File) {
			for file, credential := range map[string]*string{"key": &f.ID.Key, "cert": &f.ID.Cert, "ca": &f.ID.CA} {
				*credential = form(file, strings.TrimPrefix(*credential, "pem:"))
			}
		})
		if id, err := Load(write(t, filepath.Join(dir, "agent.json"), text)); err != nil || id.ID() != enrolledID || id.Roots == nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEveryKindOfKeyLoadsThoughExpired(t *testing.T) {
	ca := must(pki.NewRoot("ca"))
	rsaKey := must(rsa.GenerateKey(rand.Reader, 2048))
	_, p384, _ := NewKey(P384)
	for name, keyPEM := range map[string][]byte{
		"EC":     p384,
		"PKCS#1": pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(rsaKey)}),
		"PKCS#8": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(rsaKey))}),
	} {
		chain := must(ca.SignRequest(must(CSR(must(ReadKey(string(keyPEM), "")), name)), -time.Second))
		rootFirst := pki.PEM(ca.Chain[0], chain[0])
		id, err := Parse(edited(func(f *File) { f.ID.Key, f.ID.Cert = Inline(keyPEM), rootFirst }), "test")
		if err != nil || id.ID() != name || string(id.Certificate.Certificate[0]) != string(chain[0].Raw) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestListOfControllersWinsWhenNotEmpty(t *testing.T) {
	for list, want := range map[string]string{
		`null`: "[https://ziti.example.test:443/edge/client/v1]",
		`[]`:   "[https://ziti.example.test:443/edge/client/v1]",
		`["https://a:1/edge/client/v1/", "https://b"]`: "[https://a:1/edge/client/v1 https://b/edge/client/v1]",
	} {
		text := "\uFEFF'{\"configTypes\":null,\"enableHa\":false,\"ztAPIs\":" + list + "," + enrolled[1:] + "'\r\n"
		if got := fmt.Sprint(must(Parse(text, "test")).APIs); got != want {
			t.Errorf("%s: got %s", list, got)
		}
	}
}

func TestOnlyAnAbsentOrEmptyFileDoesNotExist(t *testing.T) {
	dir := t.TempDir()
	for path, want := range map[string]bool{
		filepath.Join(dir, "absent"):                  true,
		write(t, filepath.Join(dir, "empty"), "\r\n"): true,
		write(t, filepath.Join(dir, "keyless"), edited(func(f *File) { f.ID.Key = "file://" + dir + "/gone.key" })): false,
		dir: false,
	} {
		if _, err := Load(path); !fault.Is(err, fault.IdentityInvalid) || errors.Is(err, fs.ErrNotExist) != want {
			t.Errorf("%s: %v", path, err)
		}
	}
}

func TestABadIdentityIsExplainedWithoutItsKey(t *testing.T) {
	key := must(decode(enrolled)).ID.Key
	keyLines := strings.Split(key, "\n")[1:3]
	_, otherKey, _ := NewKey(P256)
	withKey := func(key string) string { return edited(func(f *File) { f.ID.Key = key }) }
	for _, test := range []struct{ text, want string }{
		{"", "is empty"},
		{enrolled[:200], "cut short"},
		{"{\n\"id\" x}", "line 2"},
		{base64.StdEncoding.EncodeToString([]byte(enrolled)), "still base64"},
		{"eyJhbGciOi.eyJlbSI6.c2ln", "is a token"},
		{`{"ztAPI": 1}`, "ztAPI has the wrong JSON type"},
		{"{}", "ztAPI is missing"},
		{edited(func(f *File) { f.API = "http://ziti" }), "https://host:port"},
		{edited(func(f *File) { f.APIs = []string{"https://ziti:70000"} }), "ztAPIs has a port outside"},
		{edited(func(f *File) { f.ID.Cert = key }), "id.cert: holds no certificate"},
		{edited(func(f *File) { f.ID.CA = "pem:" }), "id.ca: holds no PEM"},
		{withKey(""), "id.key: is missing"},
		{withKey(key[:120]), "damaged or cut short"},
		{withKey(strings.Join(keyLines, "")), "neither PEM nor"},
		{withKey("pkcs11://lib.so?pin=" + keyLines[0]), `key engine "pkcs11"`},
		{withKey(strings.ReplaceAll(key, "EC PRIVATE", "ENCRYPTED PRIVATE")), "encrypted"},
		{withKey(Inline(otherKey)), "does not match"},
	} {
		_, err := Parse(test.text, "ZITI_IDENTITY_JSON")
		if !fault.Is(err, fault.IdentityInvalid) || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), keyLines[0][:20]) {
			t.Errorf("got %v, want %q", err, test.want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(enrolled)
	f.Add(`{"ztAPIs":["https://[::1]:1"],"id":{"key":"pem:"}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := decode(text); err == nil && (!isInline(file.ID.Key) || !isInline(file.ID.Cert) || !isInline(file.ID.CA)) {
			return // it would read whatever path the fuzzer made up
		}
		id, err := Parse(text, "fuzz")
		if err != nil && !fault.Is(err, fault.IdentityInvalid) || err == nil && (id.Certificate.Leaf == nil || Port(id.APIs[0]) == 0) {
			t.Fatalf("got %+v, %v", id, err)
		}
	})
}
