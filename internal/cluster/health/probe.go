package health

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/spec"
)

const (
	// probeRetryTimeout covers the routes and rules that arrive a moment after a node is Ready.
	probeRetryTimeout = 20 * time.Second
	probeInterval     = 500 * time.Millisecond
	// probeAttemptTimeout is for a machine or an API server that hangs. The checks take 1.5 s at most.
	probeAttemptTimeout = 15 * time.Second
)

// Prober checks, from a pod's network namespace on a machine, that cluster DNS, a Service and a pod
// on another node answer. It writes nothing to the API or the store.
type Prober struct {
	Infra    provider.Cluster
	Connect  func() (kubernetes.Interface, error)
	Services netip.Prefix
	Plugin   spec.NetworkPlugin
}

// ProbeFunc is a method of Prober. An error means that the probe could not be run, and is
// errors.ErrUnsupported if trying later would not help.
type ProbeFunc func(Prober, context.Context, nodegroup.Machine) ([]boot.FailedCheck, error)

// WithRetries probes until every check passes, or probeRetryTimeout does.
func (p Prober) WithRetries(ctx context.Context, machine nodegroup.Machine) ([]boot.FailedCheck, error) {
	client, err := p.Connect()
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(probeRetryTimeout); ; {
		failed, err := p.attempt(ctx, client, machine, true)
		passed := err == nil && len(failed) == 0
		if passed || errors.Is(err, errors.ErrUnsupported) || time.Now().After(deadline) {
			return failed, err
		}
		if !retry.Sleep(ctx, probeInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// Quick probes at most twice, so that one lost packet is not a failure.
func (p Prober) Quick(ctx context.Context, machine nodegroup.Machine) ([]boot.FailedCheck, error) {
	client, err := p.Connect()
	if err != nil {
		return nil, err
	}
	failed, err := p.attempt(ctx, client, machine, false)
	if len(failed) == 0 {
		return nil, err
	}
	return p.attempt(ctx, client, machine, false)
}

// attempt chooses the targets anew, since pods come and go during a roll.
func (p Prober) attempt(ctx context.Context, client kubernetes.Interface, m nodegroup.Machine, retried bool) ([]boot.FailedCheck, error) {
	ctx, cancel := context.WithTimeout(ctx, probeAttemptTimeout)
	defer cancel()
	probe, err := probeTargets{client: client, node: m.Node, services: p.Services, plugin: p.Plugin, retried: retried}.choose(ctx)
	if err != nil {
		return nil, fmt.Errorf("choosing what to probe from %s: %w", m.Node, err)
	}
	arg, err := json.Marshal(probe)
	if err != nil {
		return nil, err
	}
	result, err := remote.Run(ctx, p.Infra, m, boot.ProbeNetwork, string(arg))
	if err != nil && strings.Contains(err.Error(), boot.UnknownCommand) {
		return nil, fmt.Errorf("the agent on %s is too old to probe the network: %w", m.Node, errors.ErrUnsupported)
	}
	return result.Failed, err
}
