package oke

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// layout is every resource that a cluster can have.
type layout struct {
	*site
	needs provider.InfraInputs
	// graph is drover's. If the infrastructure is external, the rest is in exported.
	graph, exported *resource.Graph
	// things come after those that they need.
	things []exportable
	// goal stands for all that the file says of the infrastructure.
	goal string
	// usesIAM is whether the file needs a policy.
	usesIAM bool

	// These are nil for an attached cluster.
	vcn       *thing[core.Vcn]
	subnets   map[string]*thing[core.Subnet]
	firewalls map[string]*thing[core.NetworkSecurityGroup]
	cluster   *thing[engine.ClusterSummary]
	bastion   *thing[bastion.BastionSummary]
}

func newLayout(s *site, needs provider.InfraInputs) *layout {
	l := &layout{site: s, needs: needs, graph: &resource.Graph{}}
	l.goal = resource.Digest([]string{resource.Digest(s.file.OKE), resource.Digest(s.file.API), resource.Digest(s.file.Tags), needs.Kubernetes})
	var beneath []needed
	rights := append(l.addServicePolicy(), l.addVirtualPolicy()...)
	if !l.attached() {
		network := l.addNetwork()
		l.addCluster(append(network, rights...))
		beneath = []needed{l.cluster}
	}
	switch {
	case l.attached(), needs.Destroy:
	case l.file.External():
		l.addChore("OKE add-ons", "all", l.findStaleAddons, l.cluster)
	default:
		l.addAddons()
	}
	beneath = slices.Concat(beneath, rights, l.addMachineRights(beneath))
	if l.file.External() {
		l.exported, l.graph, beneath = l.graph, &resource.Graph{}, nil
	}
	leftovers := l.addChore("leftovers", "of machines", l.findLeftovers, beneath...)
	if needs.Destroy && l.file.External() {
		l.addChore("machines", "all", l.findMachines, leftovers)
	} else if needs.Destroy {
		l.addChore("groups", "all", l.findGroups, leftovers)
	}
	return l
}

func (l *layout) findGroups(ctx context.Context) ([]task, error) {
	return l.toEachGroup(ctx, func(groups mode, id string) (func(context.Context) error, error) {
		return func(ctx context.Context) error { return groups.remove(ctx, id) }, nil
	})
}

// toEachGroup has `down` do whatever ending returns, if anything. It goes by the tags too, for a cluster whose store is lost.
func (l *layout) toEachGroup(ctx context.Context, ending func(groups mode, id string) (func(context.Context) error, error)) ([]task, error) {
	if !l.attached() {
		if err := l.checkVacant(ctx); err != nil {
			return nil, err
		}
	}
	var tasks []task
	compartments, err := l.compartments(ctx)
	for _, compartment := range compartments {
		for _, mode := range []okeconfig.Mode{okeconfig.VirtualNodePool, okeconfig.NodePool, okeconfig.ClusterNetwork, okeconfig.InstancePool, okeconfig.Instances} {
			groups := l.modeOf(mode, compartment)
			ids, err := groups.all(ctx)
			if err != nil {
				return nil, err
			}
			for _, id := range ids {
				if end, err := ending(groups, id); err != nil {
					return nil, err
				} else if end != nil {
					tasks = append(tasks, task{string(mode) + " " + id, end})
				}
			}
		}
	}
	if len(tasks) < 2 {
		return tasks, err
	}
	// Each takes minutes.
	return []task{{"all", func(ctx context.Context) error {
		var removals errgroup.Group
		removals.SetLimit(16)
		for _, t := range tasks {
			removals.Go(func() error { return t.do(ctx) })
		}
		return removals.Wait()
	}}}, err
}

// findLeftovers covers instance configurations that no pool uses, and volumes whose machine has gone.
func (l *layout) findLeftovers(ctx context.Context) (tasks []task, err error) {
	state, _, err := l.readState(ctx)
	compartments, listErr := l.compartments(ctx)
	if err := cmp.Or(err, listErr); err != nil {
		return nil, err
	}
	for _, compartment := range compartments {
		configurations, err := l.configurations(compartment).owned(ctx, l.site)
		if err != nil {
			return nil, err
		}
		for _, c := range configurations {
			if g := state.Groups[c.FreeformTags[resourceTag]]; !l.file.External() && (l.needs.Destroy || g.Configuration != c.ID && !g.Changing) {
				tasks = append(tasks, task{"delete " + value(c.state.DisplayName), func(ctx context.Context) error {
					return l.configurations(compartment).destroy(ctx, l.site, c.ID, false)
				}})
			}
		}
		volumes, err := l.blockVolumes(compartment).owned(ctx, l.site)
		if err != nil {
			return nil, err
		}
		for _, v := range volumes {
			if v.state.SourceDetails != nil {
				// Someone has restored or cloned one, tags and all.
				continue
			}
			if orphan, err := l.isOrphan(ctx, compartment, v.state); err != nil {
				return nil, err
			} else if orphan || l.needs.Destroy {
				tasks = append(tasks, task{"delete volume " + v.ID, func(ctx context.Context) error { return l.blockVolumes(compartment).destroy(ctx, l.site, v.ID, false) }})
			}
		}
	}
	return tasks, nil
}

func (s *site) blockVolumes(compartment string) kind[core.Volume] {
	return kind[core.Volume]{
		list: func(ctx context.Context, page *string) ([]core.Volume, *string, error) {
			out, err := s.volumes.ListVolumes(ctx, core.ListVolumesRequest{CompartmentId: &compartment, Page: page})
			return out.Items, out.OpcNextPage, err
		},
		remove: func(ctx context.Context, id *string) error {
			return done(s.volumes.DeleteVolume(ctx, core.DeleteVolumeRequest{VolumeId: id}))
		},
	}
}

// isOrphan wants proof that a volume's machine has gone. One that is only detached may be someone's data.
func (s *site) isOrphan(ctx context.Context, compartment string, v core.Volume) (bool, error) {
	attachments, err := pages(func(page *string) ([]core.VolumeAttachment, *string, error) {
		out, err := s.compute.ListVolumeAttachments(ctx, core.ListVolumeAttachmentsRequest{CompartmentId: &compartment, VolumeId: v.Id, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	attachments = slices.DeleteFunc(attachments, func(a core.VolumeAttachment) bool { return value(a.GetVolumeId()) != value(v.Id) })
	if len(attachments) != 1 || attachments[0].GetLifecycleState() != core.VolumeAttachmentLifecycleStateDetached {
		return false, err
	}
	machine, err := s.compute.GetInstance(ctx, core.GetInstanceRequest{InstanceId: attachments[0].GetInstanceId()})
	if unseen(err) {
		return false, nil
	}
	return machine.LifecycleState == core.InstanceLifecycleStateTerminated, explain(err)
}

// checkVacant stops `down` while the controller that could remove a Service's balancer still runs.
func (l *layout) checkVacant(ctx context.Context) error {
	subnet, err := l.subnets[balancersNet].get(ctx)
	if err != nil || subnet.ID == "" || subnet.going() {
		return err
	}
	held, err := pages(func(page *string) ([]core.PrivateIp, *string, error) {
		out, err := l.network.ListPrivateIps(ctx, core.ListPrivateIpsRequest{SubnetId: &subnet.ID, Page: page})
		return out.Items, out.OpcNextPage, err
	})
	held = slices.DeleteFunc(held, func(ip core.PrivateIp) bool { return value(ip.SubnetId) != subnet.ID })
	if len(held) > 0 {
		names := each(held, func(ip core.PrivateIp) string { return value(ip.DisplayName) })
		return fmt.Errorf("the balancers' subnet still has %s: delete the Services of type LoadBalancer, or those balancers, first", strings.Join(names, ", "))
	}
	return err
}
