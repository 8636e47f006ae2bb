package agent

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/pki"
)

const (
	joinKeyPath = hostos.StateDir + "/join.key"
	// kubeletCertPath is a symlink, which the kubelet replaces when it renews its certificate.
	kubeletCertPath       = "/var/lib/kubelet/pki/kubelet-client-current.pem"
	kubeletKubeconfigPath = hostos.KubeDir + "/kubelet.conf"
)

func (a *agent) serveJoins(ctx context.Context) error {
	config, err := join.ServerTLS(a.keys.Join)
	if err != nil {
		return err
	}
	routes := http.NewServeMux()
	routes.Handle("POST "+join.Path, join.Handler{CA: a.keys.Kubernetes, Verifier: a.platform.Verifier})
	server := &http.Server{
		Addr: netip.AddrPortFrom(a.self.Address, boot.JoinPort).String(), Handler: routes, TLSConfig: config,
		ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute,
		// Every health check would be logged as a failed handshake.
		ErrorLog: log.New(io.Discard, "", 0),
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return fmt.Errorf("serving joins: %w", server.ListenAndServeTLS("", ""))
}

// issueKubeletCredentials asks the join service, unless this machine has the CA itself.
func (a *agent) issueKubeletCredentials(ctx context.Context) error {
	if a.isControlPlane() {
		pair, err := a.keys.Kubernetes.Issue(pki.Node(a.self.Node))
		if err != nil {
			return err
		}
		return writeKubeletCredentials(a.localAPI(), a.keys.Kubernetes.Certificate, pair)
	}
	key, keyPEM, err := loadOrCreateJoinKey()
	if err != nil {
		return err
	}
	client := join.Client{Dial: a.platform.DialJoin, CA: a.JoinCA, Prover: a.platform.Prover}
	if client.Dial == nil {
		client.Dial = func(ctx context.Context) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "tcp", a.settings.JoinService())
		}
	}
	var credentials join.Credentials
	err = task.Wait(ctx, "the join service", func() (err error) {
		credentials, err = client.Join(ctx, a.self.Node, key)
		if errors.Is(err, join.ErrRefused) {
			return task.Fatal(err)
		}
		return err
	})
	if err != nil {
		return err
	}
	return writeKubeletCredentials(a.settings.APIServer(), credentials.CA, pki.Pair{Certificate: credentials.Certificate, Key: keyPEM})
}

// loadOrCreateJoinKey saves a key before its first use, because a single-use credential certifies only one key.
func loadOrCreateJoinKey() (crypto.Signer, string, error) {
	keyPEM, err := os.ReadFile(joinKeyPath)
	if errors.Is(err, os.ErrNotExist) {
		key, text, err := pki.NewKey()
		if err != nil {
			return nil, "", err
		}
		return key, text, hostos.WriteFile(joinKeyPath, []byte(text), 0o600)
	}
	if err != nil {
		return nil, "", err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, "", fmt.Errorf("reading %s: %w", joinKeyPath, err)
	}
	return key.(crypto.Signer), string(keyPEM), nil
}

func writeKubeletCredentials(server, ca string, pair pki.Pair) error {
	user := clientcmdapi.AuthInfo{ClientCertificate: kubeletCertPath, ClientKey: kubeletCertPath}
	kubeconfig, err := clientcmd.Write(kube.Kubeconfig("node", server, ca, user))
	if err != nil {
		return err
	}
	issued := filepath.Join(filepath.Dir(kubeletCertPath), "kubelet-client-drover.pem")
	if err := hostos.WriteFiles(hostos.PublicFile(caPath, ca), hostos.PrivateFile(issued, string(pair.PEM()))); err != nil {
		return err
	}
	link := issued + ".link"
	if err := os.RemoveAll(link); err != nil {
		return err
	}
	if err := os.Symlink(issued, link); err != nil {
		return err
	}
	if err := os.Rename(link, kubeletCertPath); err != nil {
		return err
	}
	return hostos.WriteFile(kubeletKubeconfigPath, kubeconfig, 0o600)
}
