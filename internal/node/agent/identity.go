package agent

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/pki"
)

const (
	joinKeyPath = stateDir + "/join.key"
	// The kubelet renews its certificate by moving this link.
	kubeletCertPath   = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	kubeletConfigPath = kubeDir + "/kubelet.conf"
)

// issueKubeletIdentity gets this node's credentials: from the join service, unless this machine is it.
func (a *agent) issueKubeletIdentity(ctx context.Context) error {
	if a.controls() {
		pair, err := a.keys.Kubernetes.Issue(pki.Node(a.self.Node))
		if err != nil {
			return err
		}
		return writeKubeletIdentity(a.localAPI(), a.keys.Kubernetes.Certificate, pair)
	}
	key, keyPEM, err := joinKey()
	if err != nil {
		return err
	}
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", a.settings.JoinService())
	}
	if a.platform.DialJoin != nil {
		dial = a.platform.DialJoin
	}
	client := join.Client{Dial: dial, CA: a.JoinCA, Prover: a.platform.Prover}
	var credentials join.Credentials
	err = persist(ctx, "the join service", func() (err error) {
		if credentials, err = client.Join(ctx, a.self.Node, key); errors.Is(err, join.ErrRefused) {
			return fatal{err}
		}
		return err
	})
	if err != nil {
		return err
	}
	pair := pki.Pair{Certificate: credentials.Certificate, Key: string(keyPEM)}
	return writeKubeletIdentity(a.settings.APIServer(), credentials.CA, pair)
}

// joinKey is kept on disk before it is used, because the machine's credential is spent on it.
func joinKey() (crypto.Signer, []byte, error) {
	keyPEM, err := os.ReadFile(joinKeyPath)
	if errors.Is(err, os.ErrNotExist) {
		key, text, err := pki.NewKey()
		if err != nil {
			return nil, nil, err
		}
		return key, []byte(text), writeFile(joinKeyPath, []byte(text), 0o600)
	} else if err != nil {
		return nil, nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, nil, fmt.Errorf("reading %s: %w", joinKeyPath, err)
	}
	return key.(crypto.Signer), keyPEM, nil
}

func writeKubeletIdentity(server, authority string, pair pki.Pair) error {
	issued := filepath.Join(filepath.Dir(kubeletCertPath), "kubelet-client-drover.pem")
	config, err := clientcmd.Write(kube.Kubeconfig("node", server, authority,
		clientcmdapi.AuthInfo{ClientCertificate: kubeletCertPath, ClientKey: kubeletCertPath}))
	if err != nil {
		return err
	}
	return errors.Join(
		writeFile(pkiDir+"/ca.crt", []byte(authority), 0o644),
		writeFile(issued, pair.PEM(), 0o600),
		os.RemoveAll(issued+".link"), os.Symlink(issued, issued+".link"), os.Rename(issued+".link", kubeletCertPath),
		writeFile(kubeletConfigPath, config, 0o600))
}
