package oke

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/nodegroup"
)

// looseInstances have no group in OCI. A pool's size is how many there are, and only drover launches one.
type looseInstances struct {
	*site
	compartment *string
}

// looseID stands for the id that such a pool does not have.
const looseID = "instances"

func (p looseInstances) kind() kind[core.Instance] {
	return kind[core.Instance]{
		list: func(ctx context.Context, _ *string) ([]core.Instance, *string, error) {
			all, err := p.listInstances(ctx, *p.compartment)
			// Only these have the token of their own launch.
			return slices.DeleteFunc(all, func(i core.Instance) bool { return i.FreeformTags[grownTag] == "" }), nil, err
		},
		remove: func(ctx context.Context, id *string) error {
			// Block volumes are deleted by their tag, which someone may have removed to keep one.
			return done(p.compute.TerminateInstance(ctx, core.TerminateInstanceRequest{InstanceId: id, PreserveBootVolume: new(false), PreserveDataVolumesCreatedAtLaunch: new(true)}))
		},
	}
}

func (looseInstances) find(context.Context, string) (string, error)   { return looseID, nil }
func (looseInstances) resize(context.Context, group, int, tags) error { return nil }
func (p looseInstances) all(ctx context.Context) ([]string, error)    { return p.kind().ids(ctx, p.site) }
func (p looseInstances) remove(ctx context.Context, id string) error {
	return p.kind().destroy(ctx, p.site, id, false)
}

func (p looseInstances) read(ctx context.Context, g *group) error {
	all, _, err := p.kind().list(ctx, nil)
	g.tags = tags{}
	for _, i := range all {
		if i.FreeformTags[clusterTag] != p.owner() || i.FreeformTags[resourceTag] != g.Name {
			continue
		}
		g.tags[grownTag] += " " + i.FreeformTags[grownTag]
		if h := (header{LifecycleState: string(i.LifecycleState)}); h.going() && !h.gone() {
			g.machines = append(g.machines, nodegroup.Machine{ID: value(i.Id), State: nodegroup.Terminating})
		} else if !h.gone() {
			g.size, g.machines = g.size+1, append(g.machines, nodegroup.Machine{ID: value(i.Id), Zone: value(i.AvailabilityDomain)})
		}
	}
	return err
}

// put launches nothing: the engine finds the pool short, and does.
func (p looseInstances) put(ctx context.Context, _ group, d design) (string, error) {
	return p.putConfiguration(ctx, d)
}

// launch fills the emptiest zone, if it is given none.
func (p looseInstances) launch(ctx context.Context, g group, zone, token string) error {
	if strings.Contains(g.tags[grownTag], token) {
		return nil
	}
	d, err := p.design(ctx, g.GroupConfig)
	if err != nil {
		return err
	}
	count := map[string]int{}
	for _, m := range g.members() {
		count[m.Zone]++
	}
	if !slices.Contains(d.zones, zone) {
		zone = slices.MinFunc(d.zones, func(a, b string) int { return count[a] - count[b] })
	}
	t := d.machineTags.with(tags{grownTag: token})
	launch := &core.InstanceConfigurationLaunchInstanceDetails{AvailabilityDomain: &zone, DisplayName: p.title(g.Name + "-" + token), FreeformTags: t.free()}
	if domains := d.faultDomains(); len(domains) > 0 {
		launch.FaultDomain = &domains[count[zone]%len(domains)]
	}
	err = awaitTags(ctx, func() error {
		return done(p.pools.LaunchInstanceConfiguration(ctx, core.LaunchInstanceConfigurationRequest{
			InstanceConfigurationId: &g.Configuration, OpcRetryToken: new(digest(p.id+token, 40)), InstanceConfiguration: core.ComputeInstanceDetails{LaunchDetails: launch},
		}))
	})
	if text := strings.ToLower(fmt.Sprint(err)); strings.Contains(text, "out of host capacity") || strings.Contains(text, "limitexceeded") || strings.Contains(text, "quotaexceeded") {
		return fmt.Errorf("%w in %s: %s", nodegroup.ErrNoCapacity, zone, err.Error())
	} else if err != nil {
		return err
	}
	return p.awaitEffect(ctx, g.Name, func(now group) bool { return strings.Contains(now.tags[grownTag], token) })
}

func (p looseInstances) dismiss(ctx context.Context, g group, machine string, shrink bool) error {
	if !shrink {
		at := slices.IndexFunc(g.machines, func(m nodegroup.Machine) bool { return m.ID == machine })
		if err := p.launch(ctx, g, g.machines[at].Zone, digest(machine, 7)); err != nil {
			return err
		}
		// The launch may have taken minutes.
		err := p.kind().checkOwned(ctx, p.site, machine)
		if err != nil {
			return err
		}
	}
	return p.kind().remove(ctx, &machine)
}
