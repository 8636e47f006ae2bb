package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/retry"
)

const (
	// probeRetryFor covers the routes and rules that arrive a moment after a node is Ready.
	probeRetryFor = 20 * time.Second
	probeInterval = 500 * time.Millisecond
	// probeAttemptTimeout is for a machine or an API server that hangs. The checks take 1.5 s at most.
	probeAttemptTimeout = 15 * time.Second
)

// probeNetwork checks from a pod's network namespace on a machine that cluster DNS, a Service and a
// pod on another node answer. It tries again until all do, for probeRetryFor. An error means that
// the probe could not be run, and is errors.ErrUnsupported if trying later would not help.
func (s *session) probeNetwork(ctx context.Context, machine nodegroup.Machine) (failed []boot.FailedCheck, err error) {
	client, err := s.probeClient()
	if err != nil {
		return nil, err
	}
	deadline := time.Now().Add(probeRetryFor)
	for {
		failed, err = s.attemptProbe(ctx, machine, probeTargets{client: client, retried: true})
		passed := err == nil && len(failed) == 0
		if passed || errors.Is(err, errors.ErrUnsupported) || time.Now().After(deadline) {
			return failed, err
		}
		if !retry.Sleep(ctx, probeInterval) {
			return nil, context.Cause(ctx)
		}
	}
}

// probeNetworkOnce is probeNetwork with one attempt. Neither writes to the API or the store.
func (s *session) probeNetworkOnce(ctx context.Context, machine nodegroup.Machine) (failed []boot.FailedCheck, err error) {
	client, err := s.probeClient()
	if err != nil {
		return nil, err
	}
	return s.attemptProbe(ctx, machine, probeTargets{client: client})
}

func (s *session) probeClient() (kubernetes.Interface, error) {
	if s.isHosted() {
		return nil, fmt.Errorf("drover cannot run commands on this target's machines: %w", errors.ErrUnsupported)
	}
	if s.blind != nil {
		return nil, s.blind
	}
	return s.adminClient()
}

// attemptProbe chooses the targets anew, since pods come and go during a roll.
func (s *session) attemptProbe(ctx context.Context, machine nodegroup.Machine, targets probeTargets) ([]boot.FailedCheck, error) {
	ctx, cancel := context.WithTimeout(ctx, probeAttemptTimeout)
	defer cancel()
	targets.node, targets.services, targets.plugin = machine.Node, s.record.Services, s.record.NetworkPlugin
	probe, err := targets.choose(ctx)
	if err != nil {
		return nil, fmt.Errorf("choosing what to probe from %s: %w", machine.Node, err)
	}
	argument, err := json.Marshal(probe)
	if err != nil {
		return nil, err
	}
	result, err := order(ctx, s, machine, boot.ProbeNetwork, string(argument))
	if err != nil && strings.Contains(err.Error(), boot.UnknownCommand) {
		return nil, fmt.Errorf("the agent on %s is too old to probe the network: %w", machine.Node, errors.ErrUnsupported)
	}
	return result.Failed, err
}
