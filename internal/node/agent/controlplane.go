package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/kube/system"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/pki/usercert"
)

const (
	appliedPath = stateDir + "/system-applied"
	// heldDir keeps the control plane's static pods until there is an etcd for them. Started
	// sooner, they would crash and be backed off.
	heldDir = kubeDir + "/held"
)

var controlPlanePods = []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler"}

func (a *agent) localAPI() string {
	return "https://" + netip.AddrPortFrom(a.self.Address, boot.APIPort).String()
}

// adminConfig reaches this machine's own API server.
func (a *agent) adminConfig() (*rest.Config, error) {
	pair, err := a.keys.Kubernetes.Issue(pki.Admin("drover:agent:"+a.self.Node, 48*time.Hour))
	return kube.Config(a.localAPI(), a.keys.Kubernetes.Certificate, pair), err
}

// client is an administrator on a control-plane machine, and elsewhere the node itself.
func (a *agent) client() (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeletConfigPath)
	if a.controls() {
		config, err = a.adminConfig()
	}
	if err != nil {
		return nil, err
	}
	return kube.Connect(config)
}

func movePods(from, to string) error {
	errs := []error{os.MkdirAll(to, 0o700)}
	for _, pod := range controlPlanePods {
		if err := os.Rename(filepath.Join(from, pod+".yaml"), filepath.Join(to, pod+".yaml")); !errors.Is(err, os.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (a *agent) startControlPlane(ctx context.Context) error {
	if a.settings.DedicatedEtcd && !exists(appliedPath) {
		err := persist(ctx, "etcd", func() error {
			lineage, _, err := etcd.ReadBootstrap(ctx, a.platform.Store)
			if err == nil && !lineage.Initialized {
				return errors.New("no machine has started it yet")
			}
			return errors.Join(err, a.refreshEtcdHosts(ctx))
		})
		if err != nil {
			return err
		}
	}
	if err := movePods(heldDir, manifestDir); err != nil {
		return err
	}
	// Once it has worked, a crash is more likely to be etcd's outage than its own fault.
	return a.awaitAPI(ctx, every(time.Second, func() error {
		if exists(appliedPath) {
			return nil
		}
		return checkPod("kube-apiserver")
	}))
}

// awaitAPI waits until the API that this machine uses is ready. hopeless may be nil.
func (a *agent) awaitAPI(ctx context.Context, hopeless func() error) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	waited := false
	err = persist(ctx, "the API server", func() error {
		err := kube.Ready(ctx, client)
		if waited = waited || err != nil; err != nil && hopeless != nil {
			if cause := hopeless(); cause != nil {
				return fatal{cause}
			}
		}
		return err
	})
	// A kubelet that has waited long is by now backing off for up to a minute.
	if err == nil && waited && exists(installedPath) && time.Since(a.kubeletStarted) > 10*time.Second {
		return run(ctx, "systemctl", "restart", "kubelet")
	}
	return err
}

// applySystem makes sure of what a cluster needs, once for each machine. The first one creates it.
func (a *agent) applySystem(ctx context.Context) error {
	if exists(appliedPath) {
		return nil
	}
	config, err := a.adminConfig()
	if err != nil {
		return err
	}
	client, err := kube.Connect(config)
	if err != nil {
		return err
	}
	err = persist(ctx, "system workloads to be created", func() error {
		settings, err := a.readSettings(ctx)
		if err != nil {
			return err
		}
		loadKeys := func() (pki.Keys, error) { return pki.Load(ctx, a.platform.Store) }
		err = usercert.SetUpAdmins(ctx, client.RbacV1().ClusterRoleBindings(), loadKeys)
		if err != nil {
			return err
		}
		if err := system.Apply(ctx, config, settings.System(), a.platform.CloudController); err != nil {
			return err
		}
		return run(ctx, program("kubeadm"), "init", "phase", "upload-config", "kubeadm", "--config", kubeadmConfigPath)
	})
	if err != nil {
		return err
	}
	return writeFile(appliedPath, nil, 0o600)
}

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
