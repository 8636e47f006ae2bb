package pki

import (
	"crypto/x509"
	"net/netip"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/drover-project/drover/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, pair Pair) *x509.Certificate {
	t.Helper()
	parsed, err := pair.TLS()
	must(t, err)
	return parsed.Leaf
}

func issue(t *testing.T, ca CA, leaf Leaf) *x509.Certificate {
	t.Helper()
	pair, err := ca.Issue(leaf)
	must(t, err)
	return parse(t, pair)
}

func trusts(ca CA, certificate *x509.Certificate, use x509.ExtKeyUsage, at time.Time) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Certificate))
	_, err := certificate.Verify(x509.VerifyOptions{Roots: roots, KeyUsages: []x509.ExtKeyUsage{use}, CurrentTime: at})
	return err == nil
}

func TestACertificateIsForClientsOrServersAndNeverBoth(t *testing.T) {
	ca, err := NewCA("test")
	must(t, err)
	for _, c := range []struct {
		leaf   Leaf
		server bool
	}{
		{Node("web-1"), false},
		{Admin("ada", time.Hour), false},
		{Leaf{Name: "by name", Hosts: []string{"api"}, Lifetime: time.Hour}, true},
		{Leaf{Name: "by address", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.1")}, Lifetime: time.Hour}, true},
	} {
		got, slowClock := issue(t, ca, c.leaf), time.Now().Add(-time.Minute)
		server := trusts(ca, got, x509.ExtKeyUsageServerAuth, slowClock)
		client := trusts(ca, got, x509.ExtKeyUsageClientAuth, slowClock)
		if server != c.server || client == c.server || got.IsCA {
			t.Errorf("%s: server %t, client %t, ca %t", c.leaf.Name, server, client, got.IsCA)
		}
	}
}

func TestACertificateNamesItsHolderAndExpiresOnTime(t *testing.T) {
	ca, err := NewCA("test")
	must(t, err)
	node := issue(t, ca, Node("web-1"))
	if node.Subject.CommonName != "system:node:web-1" || !slices.Equal(node.Subject.Organization, []string{"system:nodes"}) {
		t.Errorf("a node is %s", node.Subject)
	}
	if trusts(ca, issue(t, ca, Admin("ada", time.Hour)), x509.ExtKeyUsageClientAuth, time.Now().Add(2*time.Hour)) {
		t.Error("a certificate for one hour is good after two")
	}
	if got, limit := issue(t, ca, Admin("ada", 50*Year)).NotAfter, parse(t, ca.Pair).NotAfter; got.After(limit) {
		t.Errorf("it lasts until %s, and its ca until %s", got, limit)
	}
}

func TestNoCATrustsAnothersCertificates(t *testing.T) {
	keys, err := NewKeys()
	must(t, err)
	cas := []CA{keys.Kubernetes, keys.Etcd, keys.FrontProxy, keys.Join}
	for i, signer := range cas {
		certificate := issue(t, signer, Admin("ada", time.Hour))
		for j, verifier := range cas {
			if got := trusts(verifier, certificate, x509.ExtKeyUsageClientAuth, time.Now()); got != (i == j) {
				t.Errorf("CA %d trusts a certificate of %d: %t", j, i, got)
			}
		}
	}
}

func TestSavedKeysLoadUnchangedAndEtcdGetsOnlyItsOwn(t *testing.T) {
	backend := store.Dir(t.TempDir())
	keys, err := NewKeys()
	must(t, err)
	must(t, keys.Save(t.Context(), backend))
	loaded, err := Load(t.Context(), backend)
	must(t, err)
	if !reflect.DeepEqual(keys, loaded) {
		t.Error("the keys changed")
	}
	part, _, err := store.Read[Keys](t.Context(), backend, store.EtcdKeysKey)
	must(t, err)
	if !reflect.DeepEqual(part, Keys{EtcdKeys: keys.EtcdKeys}) {
		t.Error("etcd's copy is not exactly its part")
	}
	if public, err := backend.List(t.Context(), store.PublicPrefix); err != nil || len(public) > 0 {
		t.Errorf("workers can read %v (%v)", public, err)
	}
}

func TestUnretiredKeysDecryptAndTheActiveKeyStays(t *testing.T) {
	first := EncryptionKeys{newEncryptionKey(Active)}
	present, archived := first.Stage().Activate().Retire(), first.Stage().Activate()
	if len(present.InUse()) != 1 {
		t.Fatal("a retired key is in use")
	}
	used := present.Unretire(archived).Unretire(archived).InUse()
	if len(used) != 3 || used[0].Name != present.InUse()[0].Name || used[1:].Has(Active) {
		t.Errorf("%d keys are in use, and %s writes", len(used), used[0].Name)
	}
}
