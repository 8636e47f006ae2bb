package oke

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/spec"
)

func (n *nodeGroups) PutGroup(ctx context.Context, config provider.GroupConfig) error {
	d, err := newInfra(n, provider.InfraInputs{}).resolveGroup(ctx, config)
	if err != nil {
		return err
	}
	record := groupRecord{GroupConfig: config, Instance: d.Instance, Version: config.Template.Version, MemberTag: n.memberTag(d.Compute)}
	saveRecord := func() error { return n.editState(ctx, func(state *storedState) { state.Groups[config.Name] = record }) }
	old, err := n.readPool(ctx, config.Name)
	switch {
	case errors.Is(err, nodegroup.ErrNotFound):
		old = group{groupRecord: record, api: n.apiFor(d.Mode, d.compartment)}
	case err != nil:
		return err
	case old.isUpToDate(config):
		// At most its bounds differ, and OCI does not know those.
		record.Configuration = old.Configuration
		return saveRecord()
	}
	old.Changing = true
	err = n.editState(ctx, func(state *storedState) {
		state.Groups[config.Name] = old.groupRecord
		state.Compartments = cloudkit.SortedSet(append(state.Compartments, d.compartment))
	})
	if err != nil {
		return err
	}
	record.Configuration, err = n.writeGroup(ctx, old, d)
	if err != nil {
		return err
	}
	if !maps.Equal(old.Tags, config.Tags) && !old.isVirtual() {
		if err := n.retagMachines(ctx, old, config.Tags); err != nil {
			return err
		}
	}
	if err := saveRecord(); err != nil {
		return err
	}
	if n.file.External() || old.Configuration == "" || old.Configuration == record.Configuration {
		return nil
	}
	return n.instanceConfigurations(d.compartment).destroy(ctx, old.Configuration)
}

func (g group) isUpToDate(config provider.GroupConfig) bool {
	same := g.Revision == config.Revision && g.UserData == config.UserData && maps.Equal(g.Tags, config.Tags)
	return same && !g.Changing && !g.failedEarlier
}

// writeGroup creates or updates a group, and returns the id of its instance configuration if it has one.
func (n *nodeGroups) writeGroup(ctx context.Context, old group, d desiredGroup) (string, error) {
	put := func(g group) (err error) {
		if d.Mode.SelfManaged() {
			d.configurationID, err = n.ensureConfiguration(ctx, d)
			if err != nil {
				return err
			}
		}
		api, hasGroup := g.api.(creatableAPI)
		switch {
		case !hasGroup:
			// The engine finds that the pool is too small, and calls Add.
			return nil
		case g.id == "":
			return n.createGroup(ctx, api, g, d)
		case n.file.External():
			return api.update(ctx, g, d, g.tags)
		}
		return api.update(ctx, g, d, n.desiredGroupTags(g, d))
	}
	err := retryUnknownTag(ctx, func() error {
		if old.id == "" && !n.file.External() {
			return put(old)
		}
		return n.withGroup(ctx, d.Name, put)
	})
	return d.configurationID, err
}

// retryUnknownTag repeats a call until a new defined tag has spread from the home region to this one.
func retryUnknownTag(ctx context.Context, call func() error) error {
	return oci.Poll(ctx, 5*time.Minute, func() (string, error) {
		err := call()
		if oci.IsClientError(err) && strings.Contains(strings.ToLower(err.Error()), "tag") && strings.Contains(err.Error(), "drover-") {
			return err.Error(), nil
		}
		return "", err
	})
}

// createGroup returns once the group is listed, and before it has machines.
func (n *nodeGroups) createGroup(ctx context.Context, api creatableAPI, g group, d desiredGroup) error {
	return n.store.CreateOnce(ctx, d.Name, n.id+"/pool", func(token *string) error {
		if err := api.newCreate(d, n.desiredGroupTags(g, d)).Send(ctx, token); err != nil {
			return err
		}
		return oci.Poll(ctx, changeTimeout, func() (string, error) {
			if id, err := api.find(ctx, d.Name); err != nil || id != "" {
				return "", err
			}
			return "OCI does not list the pool", nil
		})
	})
}

func (n *nodeGroups) retagMachines(ctx context.Context, g group, desired cloudkit.Tags) error {
	return cloudkit.ForEachLimit(maxParallelCalls, g.members(), func(m nodegroup.Machine) error {
		return oci.RetryBusy(ctx, func() error {
			instance, err := oci.ByID(ctx, n.Compute.GetInstance, m.ID)
			header := oci.HeaderOf(instance)
			if err != nil || header.DeletionStarted() {
				return err
			}
			update := oci.With(n.Compute.UpdateInstance, func(in *core.UpdateInstanceRequest) { in.IfMatch = instance.Etag })
			return oci.Updater(update)(ctx, m.ID, desired.Over(header.Tags, sets.KeySet(g.Tags).Has))
		})
	})
}

// desiredGroupTags returns all the tags that the group itself should have.
func (s *scope) desiredGroupTags(g group, d desiredGroup) cloudkit.Tags {
	return s.tagsFor(d.Name, d.Tags).Over(g.tags, sets.KeySet(g.Tags).Has)
}

func (n *nodeGroups) DeleteGroup(ctx context.Context, pool string) error {
	g, err := n.readPool(ctx, pool)
	recordedOnly := errors.Is(err, nodegroup.ErrNotFound) && g.Name != ""
	switch {
	case recordedOnly:
	case err != nil:
		return err
	case g.Instance.Mode == okeconfig.Instances && g.size == 0:
	case g.size+len(g.members()) > 0:
		return fmt.Errorf("pool %s still has machines", pool)
	case !n.file.External():
		if err := g.api.destroy(ctx, g.id); err != nil {
			return err
		}
	}
	return n.deleteRecord(ctx, pool)
}

func (n *nodeGroups) deleteRecord(ctx context.Context, pool string) error {
	return n.editState(ctx, func(state *storedState) { delete(state.Groups, pool) })
}

// openReplaced opens the node pool or instance pool that a pool replaces.
func (s *scope) openReplaced(ctx context.Context, pool spec.Pool) (nodegroup.Driver, error) {
	g := &group{id: pool.Replaces}
	g.Name, g.Role = pool.Replaces, nodegroup.Worker
	var header oci.Header
	var err error
	if strings.HasPrefix(g.id, "ocid1.nodepool.") {
		var out engine.GetNodePoolResponse
		out, err = oci.ByID(ctx, s.Engine.GetNodePool, g.id)
		header = oci.HeaderOf(out.NodePool)
		g.Instance.Mode = okeconfig.NodePool
	} else {
		var out core.GetInstancePoolResponse
		out, err = oci.ByID(ctx, s.Pools.GetInstancePool, g.id)
		header = oci.HeaderOf(out.InstancePool)
		g.Instance.Mode = okeconfig.InstancePool
		if len(out.LoadBalancers) > 0 && cloudkit.Deref(out.Size) > 0 {
			return nodegroup.Driver{}, provider.FieldErrorf("replaces", "that instance pool has load balancers, which would be left with no machine: detach them first")
		}
	}
	switch {
	case oci.IsNotFound(err), header.DeletionStarted():
		return nodegroup.Driver{}, nodegroup.ErrNotFound
	case err != nil:
		return nodegroup.Driver{}, err
	case header.Tags[clusterTag] != "":
		return nodegroup.Driver{}, provider.FieldErrorf("replaces", "that pool belongs to drover's cluster %s: use its file", header.Tags[clusterTag])
	}
	n := &nodeGroups{scope: s, replaced: g}
	g.Instance.Compartment = header.CompartmentID
	g.api = n.apiFor(g.Instance.Mode, header.CompartmentID)
	return n.driver(), nil
}
