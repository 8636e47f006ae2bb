package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/kube/system"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/controller"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/pki/usercert"
)

// systemAppliedPath exists once this machine has applied the system's manifests.
const systemAppliedPath = hostos.StateDir + "/system-applied"

func (a *agent) localAPI() string {
	return "https://" + netip.AddrPortFrom(a.self.Address, boot.APIPort).String()
}

// adminConfig reaches this machine's own API server, for two days.
func (a *agent) adminConfig() (*rest.Config, error) {
	pair, err := a.keys.Kubernetes.Issue(pki.Admin("drover:agent:"+a.self.Node, 48*time.Hour))
	return kube.Config(a.localAPI(), a.keys.Kubernetes.Certificate, pair), err
}

// client is an administrator on a control-plane machine, and the kubelet's identity on any other.
func (a *agent) client() (kubernetes.Interface, error) {
	if !a.isControlPlane() {
		return connect(kubeletKubeconfigPath)
	}
	config, err := a.adminConfig()
	if err != nil {
		return nil, err
	}
	return kube.Connect(config)
}

func connect(kubeconfigPath string) (kubernetes.Interface, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfigPath)
	if err != nil {
		return nil, err
	}
	return kube.Connect(config)
}

func (a *agent) startControlPlane(ctx context.Context) error {
	if a.settings.DedicatedEtcd && !hostos.Exists(systemAppliedPath) {
		if err := a.etcd.WaitUntilInitialized(ctx); err != nil {
			return err
		}
	}
	if err := hostos.MoveControlPlanePods(hostos.HeldManifestDir, hostos.ManifestDir); err != nil {
		return err
	}
	return a.waitForAPI(ctx)
}

// waitForAPI waits until the API that this machine uses is ready. It fails if its own API server keeps crashing.
func (a *agent) waitForAPI(ctx context.Context) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	checkCrash := task.Throttle(time.Second, func() error {
		// Once the API server has worked, a crash is more likely an outage of etcd than its own fault.
		if !a.isControlPlane() || hostos.Exists(systemAppliedPath) {
			return nil
		}
		return hostos.CheckPod("kube-apiserver")
	})
	waited := false
	err = task.Wait(ctx, "the API server", func() error {
		err := kube.Ready(ctx, client)
		if err == nil {
			return nil
		}
		waited = true
		return cmp.Or(checkCrash(), err)
	})
	if err != nil {
		return err
	}
	// A kubelet that has waited long for the API is backing off for up to a minute.
	if waited && hostos.Exists(installedPath) && time.Since(a.kubeletStarted) > 10*time.Second {
		return hostos.RestartKubelet(ctx)
	}
	return nil
}

// runControllers restarts the controllers after any failure, and daily with a new certificate.
func (a *agent) runControllers(ctx context.Context) error {
	run := func() error {
		ctx, cancel := context.WithTimeout(ctx, 24*time.Hour)
		defer cancel()
		client, err := a.client()
		if err != nil {
			return err
		}
		return controller.Run(ctx, controller.Config{Node: a.self.Node, Client: client, Platform: a.platform, Etcd: a.etcd})
	}
	_ = run() // the next attempt logs an error that persists
	return task.Repeat(ctx, "running the controllers", time.Second, run)
}

// applySystem applies the system's manifests, once for each machine.
func (a *agent) applySystem(ctx context.Context) error {
	if hostos.Exists(systemAppliedPath) {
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
	err = task.Wait(ctx, "system workloads to be created", func() error {
		settings, err := boot.ReadSettings(ctx, a.platform.Store)
		if err != nil {
			return err
		}
		loadKeys := func() (pki.Keys, error) { return pki.Load(ctx, a.platform.Store) }
		if err := usercert.SetUpAdmins(ctx, client.RbacV1().ClusterRoleBindings(), loadKeys); err != nil {
			return err
		}
		if err := system.Apply(ctx, config, settings.System(), a.platform.CloudController); err != nil {
			return err
		}
		return hostos.Run(ctx, kubeadmPath, "init", "phase", "upload-config", "kubeadm", "--config", kubeadmConfigPath)
	})
	if err != nil {
		return err
	}
	return hostos.WriteFile(systemAppliedPath, nil, 0o600)
}

// waitForMirrorPods waits until the API shows this machine's static pods, by which a roll judges its health.
// It restarts the kubelet, which waits a minute or more after trying while the API server was starting.
func (a *agent) waitForMirrorPods(ctx context.Context) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	want := 0
	if a.isControlPlane() {
		want = len(hostos.ControlPlanePods)
	}
	if a.runsEtcd() {
		want++
	}
	restartAt := time.Now().Add(2 * time.Second)
	return task.Wait(ctx, "its static pods to show", func() error {
		pods, err := client.CoreV1().Pods(metav1.NamespaceSystem).List(ctx, metav1.ListOptions{
			FieldSelector: "spec.nodeName=" + a.self.Node, LabelSelector: "tier=control-plane", TimeoutSeconds: new(int64(10)),
		})
		if err != nil || len(pods.Items) >= want {
			return err
		}
		if time.Now().After(restartAt) {
			restartAt = time.Now().Add(30 * time.Second)
			err = hostos.RestartKubelet(ctx)
		}
		return errors.Join(fmt.Errorf("the API has %d of %d", len(pods.Items), want), err)
	})
}
