package agent

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

const (
	// renewBefore leaves a season for a renewal that keeps failing to be noticed.
	renewBefore = 90 * 24 * time.Hour
	// A kubelet renews its own, after nine tenths of their life at the latest. This is for when it has not.
	kubeletRenewBefore = 7 * 24 * time.Hour
	renewLimit         = 5 * time.Minute
	// turnKey lets one machine renew at a time. It is in the store, since the API may be down.
	turnKey = store.ControlPrefix + "renewal.json"

	// renewingPath exists while the files may be newer than what their users have loaded.
	renewingPath       = stateDir + "/renewing"
	kubeletServingPath = "/var/lib/kubelet/pki/kubelet-server-current.pem"
)

// certificates lists those of the machine's certificates that exist.
func (a *agent) certificates() (found []boot.Certificate) {
	add := func(name string, text []byte) {
		if expires, err := pki.Expiry(text); err == nil {
			found = append(found, boot.Certificate{Name: name, Expires: expires})
		}
	}
	for _, path := range []string{
		pkiDir + "/apiserver.crt", pkiDir + "/apiserver-kubelet-client.crt", pkiDir + "/front-proxy-client.crt", etcdClientPath, etcdMemberPath,
		kubeletCertPath, kubeletServingPath,
	} {
		text, _ := os.ReadFile(path)
		name := strings.TrimSuffix(strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), "-current")
		if path == etcdMemberPath {
			name = "etcd"
		}
		add(name, text)
	}
	for _, name := range []string{"admin", "controller-manager", "scheduler"} {
		if config, err := clientcmd.LoadFromFile(filepath.Join(kubeDir, name+".conf")); err == nil {
			for _, user := range config.AuthInfos {
				add(name, user.ClientCertificateData)
			}
		}
	}
	return found
}

func renewalDue(certificates []boot.Certificate, now time.Time) bool {
	return slices.ContainsFunc(certificates, func(c boot.Certificate) bool {
		switch c.Name {
		case "kubelet-server":
			return false // it asks for a new one whenever it can reach the API
		case "kubelet-client":
			return c.Expires.Sub(now) < kubeletRenewBefore
		}
		return c.Expires.Sub(now) < renewBefore
	})
}

// keepCertificates looks at once, for a machine that has been off, and then every hour.
func (a *agent) keepCertificates(ctx context.Context) error {
	for {
		delay := time.Hour
		if exists(renewingPath) || renewalDue(a.certificates(), time.Now()) {
			if err := a.renewInTurn(ctx); err != nil {
				log.Printf("renewing certificates: %v", err)
				delay = 20 * time.Second
			}
		}
		if !retry.Sleep(ctx, delay) {
			return nil
		}
	}
}

type turn struct {
	Node    string    `json:"node"`
	Expires time.Time `json:"expires"`
}

func (a *agent) renewInTurn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, renewLimit)
	defer cancel()
	if a.Role == nodegroup.Worker {
		return a.renew(ctx)
	}
	backend := a.platform.Store
	taken, version, err := store.Read[turn](ctx, backend, turnKey)
	if errors.Is(err, store.ErrNotFound) {
		version = store.IfAbsent
	} else if err != nil && !errors.Is(err, store.ErrDamaged) {
		return err
	} else if taken.Node != a.self.Node && time.Now().Before(taken.Expires) {
		return fmt.Errorf("%s is renewing its own", taken.Node)
	}
	if version, err = store.Write(ctx, backend, turnKey, turn{a.self.Node, time.Now().Add(renewLimit)}, version); err != nil {
		return err
	}
	defer backend.Delete(context.WithoutCancel(ctx), turnKey, version) //nolint:errcheck // it runs out by itself
	return a.renew(ctx)
}

// renew needs only the store, and for a machine without the authority the join service.
func (a *agent) renew(ctx context.Context) error {
	lock := flock.New(stateDir + "/renew.lock")
	if _, err := lock.TryLockContext(ctx, 100*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	log.Print("renewing certificates")

	if err := errors.Join(writeFile(renewingPath, nil, 0o600), a.issueEtcdCertificate()); err != nil {
		return err
	}
	if a.controls() {
		if err := a.renewControlPlane(ctx); err != nil {
			return err
		}
	}
	if a.runsEtcd() {
		if err := a.awaitServed(ctx, etcd.ClientPort, etcdMemberPath); err != nil {
			return err
		}
	}
	if err := a.issueKubeletIdentity(ctx); err != nil {
		return err
	}
	if err := run(ctx, "systemctl", "restart", "kubelet"); err != nil {
		return err
	}
	return os.Remove(renewingPath)
}

func (a *agent) renewControlPlane(ctx context.Context) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	wasReady := kube.Ready(ctx, client) == nil
	if err := run(ctx, program("kubeadm"), "certs", "renew", "all", "--config", kubeadmConfigPath); err != nil {
		return err
	}
	for _, pod := range controlPlanePods {
		if err := restartPod(ctx, pod); err != nil {
			return err
		}
	}
	// One that was down may need the other machines' new certificates before it can serve.
	if !wasReady {
		return nil
	}
	if err := a.awaitServed(ctx, boot.APIPort, pkiDir+"/apiserver.crt"); err != nil {
		return err
	}
	return persist(ctx, "the API server", func() error { return kube.Ready(ctx, client) })
}

// awaitServed checks that a port really presents the certificate that is in a file.
func (a *agent) awaitServed(ctx context.Context, port uint16, path string) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	expires, err := pki.Expiry(text)
	if err != nil {
		return err
	}
	return persist(ctx, "the new "+filepath.Base(path)+" to be served", func() error {
		var served time.Time
		// Only what it presents matters, and nothing is sent to it.
		dialer := tls.Dialer{Config: &tls.Config{InsecureSkipVerify: true, VerifyConnection: func(state tls.ConnectionState) error {
			served = state.PeerCertificates[0].NotAfter
			return errors.New("seen")
		}}}
		if _, err := dialer.DialContext(ctx, "tcp", netip.AddrPortFrom(a.self.Address, port).String()); !served.Equal(expires) {
			return fmt.Errorf("it presents one that expires at %s: %w", served, err)
		}
		return nil
	})
}
