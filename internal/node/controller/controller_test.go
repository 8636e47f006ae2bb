package controller

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/store"
)

// stubPlatform has a store and a list of machines.
func stubPlatform(backend store.Backend, machines ...nodegroup.Machine) platform.Platform {
	return platform.Platform{
		Store:    backend,
		Machines: func(context.Context) ([]nodegroup.Machine, error) { return machines, nil },
		Replace:  func(context.Context, string) error { return errors.New("no machine should be replaced") },
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var worker = nodegroup.Machine{ID: "m-1", Node: "web-1", Group: "web", Address: netip.MustParseAddr("192.0.2.7")}

func servingRequest(t *testing.T, edit func(*x509.CertificateRequest)) []byte {
	t.Helper()
	template := &x509.CertificateRequest{
		Subject:  pkix.Name{CommonName: "system:node:web-1", Organization: []string{"system:nodes"}},
		DNSNames: []string{"web-1"}, IPAddresses: []net.IP{net.ParseIP("192.0.2.7")},
	}
	edit(template)
	key, _, err := pki.NewKey()
	must(t, err)
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	must(t, err)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func TestAServingCertificateMayNameOnlyItsMachine(t *testing.T) {
	must(t, checkServingRequest(servingRequest(t, func(*x509.CertificateRequest) {}), worker))
	for name, edit := range map[string]func(*x509.CertificateRequest){
		"another node":    func(r *x509.CertificateRequest) { r.Subject.CommonName = "system:node:web-2" },
		"another group":   func(r *x509.CertificateRequest) { r.Subject.Organization = []string{"system:nodes", "system:masters"} },
		"another name":    func(r *x509.CertificateRequest) { r.DNSNames = append(r.DNSNames, "kubernetes") },
		"a wildcard":      func(r *x509.CertificateRequest) { r.DNSNames = []string{"*.web-1"} },
		"another address": func(r *x509.CertificateRequest) { r.IPAddresses = append(r.IPAddresses, net.ParseIP("192.0.2.1")) },
		"a URI":           func(r *x509.CertificateRequest) { r.URIs = []*url.URL{{Scheme: "spiffe", Host: "example.com"}} },
		"a mail address":  func(r *x509.CertificateRequest) { r.EmailAddresses = []string{"a@example.com"} },
	} {
		if checkServingRequest(servingRequest(t, edit), worker) == nil {
			t.Errorf("accepted %s", name)
		}
	}
	for _, junk := range [][]byte{nil, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: []byte("junk")})} {
		if checkServingRequest(junk, worker) == nil {
			t.Errorf("accepted %q", junk)
		}
	}
}

// syncAndRepair runs both once on a few nodes and requests, and returns what they wrote to the API.
func syncAndRepair(t *testing.T, bootstrap etcd.Bootstrap, machines ...nodegroup.Machine) (writes []string, err error) {
	t.Helper()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Method != http.MethodGet {
			write := r.Method + " " + r.URL.Path[strings.Index(r.URL.Path, "/v1/")+4:]
			for _, word := range []string{"Approved", "Denied", `"tier":"front"`} {
				if strings.Contains(string(body), word) {
					write += " " + word
				}
			}
			writes = append(writes, write)
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, "{}")
	}))
	backend := store.Dir(t.TempDir())
	_, err = store.Write(t.Context(), backend, store.SettingsKey,
		boot.Settings{Pools: map[string]boot.PoolSettings{"web": {Labels: map[string]string{"tier": "front"}}, "db": {}}}, store.Always)
	must(t, err)
	_, err = store.Write(t.Context(), backend, store.EtcdBootstrapKey, bootstrap, store.Always)
	must(t, err)
	client, err := kube.Connect(&rest.Config{Host: api.URL, QPS: -1})
	must(t, err)
	c := newController(Config{Node: "control", Client: client, Platform: stubPlatform(backend, machines...)})
	for name, pool := range map[string]string{"web-1": "db", "web-gone": "web", "not-ours": ""} {
		c.onNode(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kube.PoolLabel: pool}}}, false)
	}
	for name, user := range map[string]string{"own": "system:node:web-1", "impersonating": "system:node:control", "unmanaged": "system:node:not-ours", "person": "web-1"} {
		c.onCSR(&certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				SignerName: certificatesv1.KubeletServingSignerName, Username: user, Request: servingRequest(t, func(*x509.CertificateRequest) {}),
			},
		}, false)
	}
	err = errors.Join(c.sync(t.Context()), c.repairNodes(t.Context(), map[string]time.Time{}))
	api.Close()
	return slices.Sorted(slices.Values(writes)), err
}

func TestControllersFollowTheProviderAndIgnoreUnmanagedNodes(t *testing.T) {
	writes, err := syncAndRepair(t, etcd.Bootstrap{}, worker, nodegroup.Machine{Node: "control"})
	must(t, err)
	want := []string{
		"DELETE nodes/web-gone", `PATCH nodes/web-1 "tier":"front"`,
		"PUT certificatesigningrequests/impersonating/approval Denied", "PUT certificatesigningrequests/own/approval Approved",
	}
	if !slices.Equal(writes, want) {
		t.Errorf("got %q, want %q", writes, want)
	}
}

func TestAListWithoutTheAgentsOwnMachineDeletesNoNode(t *testing.T) {
	if writes, err := syncAndRepair(t, etcd.Bootstrap{}); err == nil || len(writes) > 0 {
		t.Errorf("wrote %q: %v", writes, err)
	}
}

func TestNoNodeIsDeletedDuringARestore(t *testing.T) {
	writes, err := syncAndRepair(t, etcd.Bootstrap{Snapshot: "1"}, worker, nodegroup.Machine{Node: "control"})
	must(t, err)
	if slices.Contains(writes, "DELETE nodes/web-gone") {
		t.Errorf("wrote %q", writes)
	}
}
