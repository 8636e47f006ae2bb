//go:build e2e && linux

package e2e

import (
	"context"
	"crypto/x509/pkix"
	"encoding/json"
	"errors"
	"net"
	"net/netip"
	"path/filepath"
	"testing"

	certificatesv1 "k8s.io/api/certificates/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/cert"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/testenv"
)

// impersonator signs with one machine's credential under another's id.
type impersonator struct {
	join.Prover
	as string
}

func (p impersonator) Prove(ctx context.Context, claim join.Claim) ([]byte, error) {
	own, err := p.Prover.Prove(ctx, claim)
	var proof localnode.Proof
	if err := errors.Join(err, json.Unmarshal(own, &proof)); err != nil {
		return nil, err
	}
	proof.Machine = p.as
	return json.Marshal(proof)
}

// workerIdentity tries everything that one worker holds, to become the other.
func (s *shared) workerIdentity(t *testing.T) {
	ctx := t.Context()
	host := s.Host(t)
	record := s.Record(t)
	workers := s.Machines(t, "web")
	self, other := workers[0], workers[1]
	keys, err := pki.Load(ctx, s.Store())
	testenv.Must(t, err)

	platform := localnode.New(filepath.Join(host.Machine(self.ID).SocketDir(), localnode.SocketName))
	for _, key := range []string{"keys/cluster.json", "public/../keys/cluster.json", store.RecordKey, store.EtcdBootstrapKey, store.EtcdKeysKey} {
		if _, _, err := platform.Store.Get(ctx, key); !errors.Is(err, nodegroup.ErrDenied) {
			t.Errorf("reading %s: %v", key, err)
		}
		if _, err := platform.Store.Open(ctx, key); !errors.Is(err, nodegroup.ErrDenied) {
			t.Errorf("streaming %s: %v", key, err)
		}
	}
	if _, err := platform.Store.Put(ctx, store.SettingsKey, nil, store.Always); !errors.Is(err, nodegroup.ErrDenied) {
		t.Errorf("writing the settings: %v", err)
	}

	network, err := vnet.Open(supervisor.NetworkPin(host))
	testenv.Must(t, err)
	defer network.Close()
	dial := func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, netip.AddrPortFrom(netip.MustParseAddr(record.Endpoint), boot.JoinPort))
	}
	key, _, err := pki.NewKey()
	testenv.Must(t, err)
	for what, attempt := range map[string]struct {
		prover join.Prover
		node   string
	}{
		"another node's name":       {platform.Prover, other.Node},
		"another machine's id":      {impersonator{platform.Prover, other.ID}, other.Node},
		"a credential already used": {platform.Prover, self.Node},
	} {
		client := join.Client{Dial: dial, CA: keys.Join.Certificate, Prover: attempt.prover}
		if _, err := client.Join(ctx, attempt.node, key); !errors.Is(err, join.ErrRefused) {
			t.Errorf("a join with %s: %v", what, err)
		}
	}

	identity := s.On(t, self.Node, "cat /var/lib/kubelet/pki/kubelet-client-current.pem")
	kubelet, err := kube.Connect(kube.Config(record.Server, keys.Kubernetes.Certificate, pki.Pair{Certificate: identity, Key: identity}))
	testenv.Must(t, err)
	_, err = kubelet.CoreV1().Nodes().Patch(ctx, other.Node, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("changing the other node: %v", err)
	}
	ask := func(name, signer, node string, usage certificatesv1.KeyUsage, addresses ...net.IP) error {
		request, err := cert.MakeCSR(key, &pkix.Name{CommonName: "system:node:" + node, Organization: []string{"system:nodes"}}, nil, addresses)
		testenv.Must(t, err)
		_, err = kubelet.CertificatesV1().CertificateSigningRequests().Create(ctx, &certificatesv1.CertificateSigningRequest{
			ObjectMeta: metav1.ObjectMeta{Name: name},
			Spec: certificatesv1.CertificateSigningRequestSpec{
				Request: request, SignerName: signer, Usages: []certificatesv1.KeyUsage{certificatesv1.UsageDigitalSignature, usage},
			},
		}, metav1.CreateOptions{})
		return err
	}
	err = ask("theirs", certificatesv1.KubeAPIServerClientKubeletSignerName, other.Node, certificatesv1.UsageClientAuth)
	if !apierrors.IsForbidden(err) {
		t.Errorf("asking for the other node's certificate: %v", err)
	}
	testenv.Must(t, ask("their-address", certificatesv1.KubeletServingSignerName, self.Node, certificatesv1.UsageServerAuth, other.Address.AsSlice()))
	testenv.Must(t, ask("renewal", certificatesv1.KubeAPIServerClientKubeletSignerName, self.Node, certificatesv1.UsageClientAuth))
	s.kube.Ctl(t, "wait", "csr/their-address", "--for=condition=Denied", "--timeout=2m")
	s.kube.Ctl(t, "wait", "csr/renewal", "--for=condition=Approved", "--timeout=2m")
	if tokens := s.kube.Ctl(t, "get", "secrets", "-A", "--field-selector=type=bootstrap.kubernetes.io/token", "-o=name"); tokens != "" {
		t.Errorf("there are shared tokens: %s", tokens)
	}
}

func (s *shared) secrets(t *testing.T) {
	const secret, plain = "only-in-a-secret", "only-in-a-config-map"
	s.kube.Ctl(t, "create", "secret", "generic", "probe", "--from-literal=text="+secret)
	s.kube.Ctl(t, "create", "configmap", "probe", "--from-literal=text="+plain)
	control := s.Nodes(t, "control-plane")[0]
	inEtcd := func(text string) bool {
		return s.Try("ssh", control, "--", "grep", "-rqa", text, "/var/lib/etcd").Err == nil
	}
	if !inEtcd(plain) || inEtcd(secret) {
		t.Errorf("etcd's files have the ConfigMap: %t, the Secret: %t", inEtcd(plain), inEtcd(secret))
	}
	if count := s.On(t, control, "cd /etc/kubernetes/pki && for ca in ca etcd/ca front-proxy-ca; do sha256sum <$ca.crt; done | sort -u | wc -l"); count != "3" {
		t.Errorf("there are %s different CAs", count)
	}
}
