package usercert

import (
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/tools/clientcmd"
	api "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/pki"
)

const (
	server    = "https://127.0.0.1:6443"
	sent      = "drover-shop"
	installed = "alice@drover-shop"
)

// fixture is a request of alice's, granted for an hour.
type fixture struct {
	Keyring
	ca      pki.CA
	request Request
	grant   Grant
}

func newFixture(t *testing.T) fixture {
	f := fixture{Keyring: Keyring{t.TempDir()}, ca: must(pki.NewCA("kubernetes"))(t)}
	f.request = must(f.NewRequest(alice))(t)
	f.grant = must(f.request.Sign("shop", server, f.ca, time.Hour))(t)
	return f
}

// edited reads the grant after its sender has changed it.
func (f fixture) edited(t *testing.T, edit func(*api.Config)) (Grant, error) {
	config := must(clientcmd.Load(must(f.grant.Text())(t)))(t)
	edit(config)
	return ReadGrant(strings.NewReader(grantEnvelope.begin + "\n" + string(must(clientcmd.Write(*config))(t)) + grantEnvelope.end))
}

func (f fixture) install(t *testing.T, g Grant) api.Config {
	return must(f.Kubeconfig(g, "", api.Config{}))(t)
}

func TestLifetimes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		for _, lifetime := range []time.Duration{-time.Hour, 0, pki.Year + time.Second} {
			_, err := f.request.Sign("shop", server, f.ca, lifetime)
			wantError(t, err, "at most a year")
		}
		if got := time.Until(must(f.request.Sign("shop", server, f.ca, pki.Year))(t).Expires()); got != pki.Year {
			t.Errorf("a year's grant lasts %s", got)
		}
		time.Sleep(time.Hour + time.Second)
		_, err := f.Kubeconfig(f.grant, "", api.Config{})
		wantError(t, err, "expired")
	})
}

func TestAGrantNeedsItsOwnKey(t *testing.T) {
	f, other := newFixture(t), newFixture(t)
	_, err := other.Kubeconfig(f.grant, "", api.Config{})
	wantError(t, err, "no private key")
	if err := os.Rename(other.path(other.request.Fingerprint), f.path(f.request.Fingerprint)); err != nil {
		t.Fatal(err)
	}
	_, err = f.Kubeconfig(f.grant, "", api.Config{})
	wantError(t, err, "does not match")
}

func TestExtraSettingsInAGrantAreDropped(t *testing.T) {
	f := newFixture(t)
	grant := must(f.edited(t, func(c *api.Config) {
		cluster, user := c.Clusters[sent], c.AuthInfos[sent]
		cluster.InsecureSkipTLSVerify = true
		cluster.ProxyURL = "http://127.0.0.1:1"
		cluster.TLSServerName = "other"
		cluster.CertificateAuthority = "ca.pem"
		user.Exec, user.AuthProvider = &api.ExecConfig{Command: "plugin"}, &api.AuthProviderConfig{Name: "oidc"}
		user.TokenFile = "token"
		user.ClientKey, user.ClientKeyData = "key.pem", []byte("key")
		user.Impersonate = "bob"
		c.Contexts[sent].AuthInfo, c.Contexts[sent].Namespace = "prod", "kube-system"
		c.Clusters["prod"], c.Contexts["prod"] = cluster, c.Contexts[sent]
	}))(t)
	if diff := cmp.Diff(f.install(t, f.grant), f.install(t, grant)); diff != "" {
		t.Error(diff)
	}
}

func TestInvalidGrantsAreRefused(t *testing.T) {
	f, otherCA := newFixture(t), must(pki.NewCA("kubernetes"))(t).Certificate
	for want, edit := range map[string]func(*api.Config){
		"not from its CA": func(c *api.Config) { c.Clusters[sent].CertificateAuthorityData = []byte(otherCA) },
		"2 certificates": func(c *api.Config) {
			c.Clusters[sent].CertificateAuthorityData = []byte(f.ca.Certificate + otherCA)
		},
		"the grant's CA":          func(c *api.Config) { c.Clusters[sent].CertificateAuthorityData = nil },
		"the grant's certificate": func(c *api.Config) { c.AuthInfos[sent].ClientCertificateData = nil },
		"lacks":                   func(c *api.Config) { c.AuthInfos = nil },
		"cannot be named": func(c *api.Config) {
			c.CurrentContext = "\x1b[2J"
			c.Clusters[c.CurrentContext], c.AuthInfos[c.CurrentContext] = c.Clusters[sent], c.AuthInfos[sent]
		},
	} {
		_, err := f.edited(t, edit)
		wantError(t, err, want)
	}
	for _, address := range []string{"", "http://127.0.0.1", "https://a@127.0.0.1", "https://127.0.0.1?a", "https://127.0.0.1/\u202e", "https://127.0.0.1\x1b"} {
		_, err := f.edited(t, func(c *api.Config) { c.Clusters[sent].Server = address })
		wantError(t, err, "not a plain https URL")
	}
}

func TestOnlyARenewalReplacesEntries(t *testing.T) {
	f, other := newFixture(t), newFixture(t)
	renewal := must(must(f.NewRequest(alice))(t).Sign("shop", server, f.ca, time.Hour))(t)
	own := f.install(t, f.grant)
	own.Clusters[installed].ProxyURL = "socks5://127.0.0.1:1080"
	renewed := must(f.Kubeconfig(renewal, "", own))(t)
	if renewed.Clusters[installed].ProxyURL == "" || cmp.Equal(renewed.AuthInfos, own.AuthInfos) {
		t.Error("a renewal must keep the person's proxy, and replace their credentials")
	}

	bob := must(f.ca.Issue(pki.Leaf{Name: "bob", Lifetime: time.Hour}))(t)
	for name, edit := range map[string]func(*api.Config){
		"another server":    func(c *api.Config) { c.Clusters[installed].Server = "https://127.0.0.1:1" },
		"another CA":        func(c *api.Config) { c.Clusters = other.install(t, other.grant).Clusters },
		"another CA's user": func(c *api.Config) { c.AuthInfos = other.install(t, other.grant).AuthInfos },
		"another person":    func(c *api.Config) { c.AuthInfos[installed].ClientCertificateData = []byte(bob.Certificate) },
		"a token":           func(c *api.Config) { c.AuthInfos[installed] = &api.AuthInfo{Token: "token"} },
		"another context":   func(c *api.Config) { c.Contexts[installed].Cluster = "prod" },
		"only a user":       func(c *api.Config) { c.Clusters, c.Contexts = nil, nil },
		"only a reference":  func(c *api.Config) { *c = api.Config{Contexts: map[string]*api.Context{"prod": {Cluster: installed}}} },
	} {
		t.Run(name, func(t *testing.T) {
			own := f.install(t, f.grant)
			edit(&own)
			_, err := f.Kubeconfig(renewal, "", own)
			wantError(t, err, "--context")
			if got := must(f.Kubeconfig(renewal, "mine", own))(t); got.Contexts["mine"] == nil {
				t.Errorf("the contexts are %v", got.Contexts)
			}
		})
	}
}
