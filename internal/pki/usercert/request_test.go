package usercert

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/drover-project/drover/internal/pki"
)

var alice = Identity{Name: "alice", Groups: []string{"dev", "ops"}}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// wantError also checks that the message is safe to show on a terminal.
func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) || strings.ContainsAny(err.Error(), "\x1b\r\n\u202e") {
		t.Errorf("got %q, want %q", err, phrase)
	}
}

func p256(t *testing.T) crypto.Signer {
	return must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
}

// externalRequest reads a request that another program made.
func externalRequest(t *testing.T, template x509.CertificateRequest, key crypto.Signer) (Request, error) {
	der := must(x509.CreateCertificateRequest(rand.Reader, &template, key))(t)
	return ReadRequest(bytes.NewReader(Request{der: der}.PEM()))
}

func templateFor(id Identity) x509.CertificateRequest {
	return x509.CertificateRequest{Subject: pkix.Name{CommonName: id.Name, Organization: id.Groups}}
}

func TestEachRequestKeepsItsOwnPrivateKey(t *testing.T) {
	k := Keyring{filepath.Join(t.TempDir(), "people")}
	for _, name := range []string{"alice", "alice", "../../alice"} {
		request := must(k.NewRequest(Identity{Name: name}))(t)
		if mode := must(os.Stat(k.path(request.Fingerprint)))(t).Mode(); mode != 0o600 && runtime.GOOS != "windows" {
			t.Errorf("the key's mode is %s", mode)
		}
	}
	if keys := must(os.ReadDir(k.Dir))(t); len(keys) != 3 {
		t.Errorf("the keyring holds %v", keys)
	}
}

func TestReservedOrMalformedIdentitiesAreRefused(t *testing.T) {
	k := Keyring{t.TempDir()}
	for _, c := range []struct {
		id   Identity
		want string
	}{
		{Identity{"system:node:web-1", nil}, "reserved"},
		{Identity{"drover:admin", nil}, "reserved"},
		{Identity{"kube-apiserver-kubelet-client", nil}, "reserved"},
		{Identity{"alice", []string{"dev", "system:masters"}}, "reserved"},
		{Identity{"alice", []string{" system:masters"}}, "a space"},
		{Identity{"alice\x1b[2K\rbob", nil}, "control character"},
		{Identity{"alice", []string{"\u202esnimda"}}, "invisible"},
		{Identity{"", nil}, "1 to 64"},
		{Identity{strings.Repeat("a", 65), nil}, "1 to 64"},
		{Identity{"alice", strings.Split("abcdefghijklmnopqrstu", "")}, "21 groups"},
	} {
		_, err := k.NewRequest(c.id)
		wantError(t, err, c.want)
		_, err = externalRequest(t, templateFor(c.id), p256(t))
		wantError(t, err, c.want)
	}
	if keys := must(os.ReadDir(k.Dir))(t); len(keys) > 0 {
		t.Errorf("refused requests left %v", keys)
	}
}

func TestFileNamesStayInTheDirectory(t *testing.T) {
	for name, want := range map[string]string{
		"alice@example.com": "alice@example.com", "José N": "José_N", "../../x": "_.._.._x", "..": "_..",
		"/etc/x": "_etc_x", `C:\x`: "C__x", "-rf": "_-rf",
	} {
		if got := (Identity{Name: name}).FileName(); got != want {
			t.Errorf("%q gives %q, want %q", name, got, want)
		}
	}
}

func TestKeyStrength(t *testing.T) {
	rsaKey := func(bits int) crypto.Signer { return must(rsa.GenerateKey(rand.Reader, bits))(t) }
	for _, weak := range []crypto.Signer{rsaKey(1024), must(ecdsa.GenerateKey(elliptic.P224(), rand.Reader))(t)} {
		_, err := externalRequest(t, templateFor(alice), weak)
		wantError(t, err, "weak")
	}
	for _, strong := range []crypto.Signer{rsaKey(2048), ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))} {
		must(externalRequest(t, templateFor(alice), strong))(t)
	}
}

func TestAnAlteredRequestIsRefused(t *testing.T) {
	request := must(Keyring{t.TempDir()}.NewRequest(alice))(t)
	_, err := parseRequest(bytes.Replace(request.der, []byte("alice"), []byte("carol"), 1))
	wantError(t, err, "altered")
}

func TestAlternativeNamesAreRefused(t *testing.T) {
	for _, template := range []x509.CertificateRequest{
		{DNSNames: []string{"kubernetes"}}, {IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}, {EmailAddresses: []string{"a@example.com"}},
	} {
		template.Subject.CommonName = "alice"
		_, err := externalRequest(t, template, p256(t))
		wantError(t, err, "alternative names")
	}
}

func TestOnlyWhatTheSignerSeesIsCertified(t *testing.T) {
	template := templateFor(alice)
	template.Subject.OrganizationalUnit = []string{"unseen"}
	// Basic constraints, with CA set to true.
	template.ExtraExtensions = []pkix.Extension{{Id: []int{2, 5, 29, 19}, Value: []byte{0x30, 3, 1, 1, 0xff}}}
	request := must(externalRequest(t, template, p256(t)))(t)
	got := must(request.Sign("shop", server, must(pki.NewCA("shop"))(t), time.Hour))(t).certificate
	if got.IsCA || len(got.Subject.Names) != 3 || !slices.Equal(got.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}) {
		t.Errorf("subject %s, CA %t, uses %v", got.Subject, got.IsCA, got.ExtKeyUsage)
	}
}

func TestMessagesAreReadAsPeopleSendThem(t *testing.T) {
	f := newFixture(t)
	each := func(text, before, after string) string {
		return before + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", after+"\n"+before) + after + "\n"
	}
	for name, send := range map[string]func(string) string{
		"CRLF":            func(text string) string { return each(text, "", "\r") },
		"byte-order mark": func(text string) string { return "\ufeff" + text },
		"UTF-16": func(text string) string {
			return must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text))(t)
		},
		"in a mail":       func(text string) string { return "Subject: access\n\nHi: see [below\n" + text + "-- \nThanks\n" },
		"no-break spaces": func(text string) string { return strings.ReplaceAll(text, " ", "\u00a0") },
		"in a chat":       func(text string) string { return "here: ```" + strings.TrimSpace(text) + "```" },
		"quoted":          func(text string) string { return "You wrote:\n" + each(text, "> ", "") },
		"indented":        func(text string) string { return each(text, "\t", "  ") },
		"double-spaced":   func(text string) string { return each(text, "", "\n") },
	} {
		t.Run(name, func(t *testing.T) {
			request := must(ReadRequest(strings.NewReader(send(string(f.request.PEM())))))(t)
			grant := must(ReadGrant(strings.NewReader(send(string(must(f.grant.Text())(t))))))(t)
			if diff := cmp.Diff(f.request.PEM(), request.PEM()) + cmp.Diff(f.grant, grant, cmp.AllowUnexported(Grant{})); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestUnclearMessagesAreRefused(t *testing.T) {
	f := newFixture(t)
	text := string(f.request.PEM())
	for want, message := range map[string]string{
		"not a request": string(must(f.grant.Text())(t)), "more than one": text + text, "cut short": text[:100],
		"damaged": text[:60] + "!" + text[60:], "too large": text + strings.Repeat("x", maxMessage),
	} {
		_, err := ReadRequest(strings.NewReader(message))
		wantError(t, err, want)
	}
}
