package controlplane

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"time"

	"k8s.io/client-go/rest"
	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster/health"
	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/store"
)

// hosted is a control plane that the cloud runs. It is one of the provider's resources, so it has
// few steps of its own.
type hosted struct {
	Env
	managed provider.ManagedControlPlane
}

func (h hosted) Kubeadm() (Kubeadm, error) {
	return Kubeadm{}, fmt.Errorf("this command does not apply on %s, where the cloud has the control plane, its data and its keys", h.File.Target())
}

func (h hosted) RESTConfig(state.Stored) (*rest.Config, error) { return h.managed.RESTConfig(), nil }

func (h hosted) Kubeconfig(stored state.Stored, _ time.Duration, server string) (clientcmd.Config, error) {
	record := stored.Record
	if record.Server == "" {
		return clientcmd.Config{}, fmt.Errorf("cluster %s has no API yet; `drover up` finishes creating it", record.Name)
	}
	// By name if it is on the PATH, since a package manager may move the binary.
	program := "drover"
	if _, err := exec.LookPath(program); err != nil {
		program, err = os.Executable()
		if err != nil {
			return clientcmd.Config{}, err
		}
	}
	plugin := &clientcmd.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: program, Args: h.managed.TokenCommand(),
		InteractiveMode: clientcmd.NeverExecInteractiveMode,
	}
	config := kube.Kubeconfig("drover-"+record.Name, cmp.Or(server, record.Server), record.Hosting.CACertificate, clientcmd.AuthInfo{Exec: plugin})
	if own, err := url.Parse(record.Server); err == nil && server != "" {
		config.Clusters[config.CurrentContext].TLSServerName = own.Hostname()
	}
	return config, nil
}

// Watch works before the cluster exists too, since one that is being attached to has nodes already.
func (h hosted) Watch(ctx context.Context, stored state.Stored) (health.Monitor, error) {
	if stored.Record.Server == "" {
		return health.Monitor{Unavailable: state.ErrNoCluster}, nil
	}
	client, err := Connect(h, stored)
	if err != nil {
		return health.Monitor{}, err
	}
	view := kube.Watch(ctx, client)
	// The cloud deletes the nodes of lost machines, and other files may have pools in the same cluster.
	view.Shared = true
	dnsProblem := func() string {
		// DNS is someone else's in an attached cluster, and cannot run in one without nodes.
		if h.File.Attached() || len(view.State().Nodes) == 0 {
			return ""
		}
		return view.DNSProblem()
	}
	return health.Monitor{View: view, DNSProblem: dnsProblem}, nil
}

func (hosted) Status(context.Context, state.Stored, health.Findings) (Status, []string, error) {
	return Status{}, nil, nil
}

func (h hosted) AddonKey(ctx context.Context, stored state.Stored, create bool) (string, error) {
	if !stored.Exists() {
		return "", nil
	}
	name := store.KeysPrefix + "addons.json"
	if h.File.Attached() {
		// An attached cluster has no KMS key to put it under.
		name = store.ControlPrefix + "addons.json"
	}
	key, _, err := store.Read[string](ctx, h.Store, name)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, nodegroup.ErrDenied) {
		err = nil
	}
	if create && key == "" && err == nil {
		key = rand.Text()
		_, err = store.Write(ctx, h.Store, name, key, store.IfAbsent)
	}
	return key, err
}

func (hosted) WithKeys(stored state.Stored, _ *state.Restore) (state.Stored, error) {
	return stored, nil
}

func (h hosted) Prepare(ctx context.Context, run *Run) error {
	if run.Exists() {
		return nil
	}
	return run.SaveSettings(ctx, run.Current().AgentSettings(h.File))
}

func (hosted) Apply(context.Context, *Run) error  { return nil }
func (hosted) Finish(context.Context, *Run) error { return nil }

func (h hosted) PoolsToDrain(ctx context.Context, record state.Record) (pools []state.Pool, _ error) {
	if !record.Hosting.Attached {
		return nil, nil
	}
	versions, err := h.managed.Versions(ctx)
	if err != nil || versions.Running == "" {
		return nil, err
	}
	inventory, err := h.Infra.Nodes.List(ctx)
	if err != nil || len(remote.Running(inventory)) == 0 {
		return nil, err
	}
	for _, group := range inventory.Groups {
		pools = append(pools, deletedPool(group.Name, group, record, h.shape))
	}
	return pools, nil
}
