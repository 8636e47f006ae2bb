package oke

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

const grownArgument = `freeform_tags["` + grownTag + `"]`

// groupForms ignore what a roll changes. A node pool holds its own template, which drover must be able to set back.
var groupForms = map[okeconfig.Mode]form{
	okeconfig.NodePool: {name: "oci_containerengine_node_pool", ignored: []string{
		"initial_node_labels", "kubernetes_version", "node_config_details", "node_metadata", "node_shape", "node_shape_config", "node_source_details", "ssh_public_key", grownArgument,
	}},
	okeconfig.VirtualNodePool: {name: "oci_containerengine_virtual_node_pool", ignored: []string{"size", grownArgument}},
	okeconfig.InstancePool:    {name: "oci_core_instance_pool", ignored: []string{"instance_configuration_id", "size", grownArgument}},
	okeconfig.ClusterNetwork: {name: "oci_core_cluster_network", ignored: []string{
		"instance_pools[0].instance_configuration_id", "instance_pools[0].size", "instance_pools[0]." + grownArgument,
	}},
}

// draft is a pool as it is wanted, beside what OCI has of it.
type draft struct {
	design
	now group
	// configurations are all that its roll needs, the wanted one first.
	configurations []core.CreateInstanceConfigurationDetails
}

func (s *site) draftOf(ctx context.Context, g provider.ExportGroup) (d draft, err error) {
	unborn := g.UserData
	if g.Revision == provider.PlaceholderRevision {
		// Its labels and taints are true even so.
		if g.UserData, err = s.UserData(provider.ManagedNode{Pool: g.Name, MachineTemplate: g.Template, Labels: g.Labels, Taints: g.Taints, MaxPods: s.file.Pools[g.Name].MaxPods}); err != nil {
			return d, err
		}
	}
	for i, wanted := range append([]provider.GroupConfig{g.GroupConfig}, g.OtherTemplates...) {
		one, err := s.design(ctx, wanted)
		if g.Revision == provider.PlaceholderRevision {
			one.CloudInit = unborn
		}
		if err == nil && one.Mode.SelfManaged() {
			d.configurations = append(d.configurations, core.CreateInstanceConfigurationDetails{})
			d.configurations[i], err = s.configurationOf(ctx, one)
		}
		if err != nil {
			return d, err
		} else if i == 0 {
			d.design = one
		}
	}
	state, _, err := s.readState(ctx)
	if err != nil {
		return d, err
	}
	record, known := state.Groups[g.Name]
	if !known {
		// Terraform may have made it since the last run.
		record = groupRecord{GroupConfig: g.GroupConfig, Instance: d.Instance}
	}
	d.now, err = s.open(ctx, record)
	return d, err
}

// tagsOfDraft are those that Terraform is to give the group.
func (s *site) tagsOfDraft(d draft) tags {
	return s.groupTags(group{groupRecord: d.now.groupRecord, tags: d.now.tags}, d.design)
}

func (e *export) allPools(ctx context.Context, groups []provider.ExportGroup) error {
	settings := map[string]terraform.Value{}
	for _, g := range groups {
		e.out.Comment("Pool " + g.Name + strings.Join(unless(okeconfig.InstanceOf(g.Template.Instance).Mode != okeconfig.Instances, ". With no group to hold them, its machines stay drover's."), ""))
		d, err := e.draftOf(ctx, g)
		var launched terraform.Value
		if err == nil {
			launched, err = e.pool(ctx, d)
		}
		if err != nil {
			return fmt.Errorf("exporting pool %s: %w", g.Name, err)
		}
		if !g.Removed {
			settings[g.Name] = poolSettings(e.file.Pools[g.Name], terraform.If(d.Mode == okeconfig.Instances, launched))
		}
	}
	oke := e.file.OKE
	e.out.Block("output", "drover").Comment("What the resources do not say of the cluster's file. `drover import` reads it.").Set("value", terraform.Object(map[string]terraform.Value{
		"compartment": e.text(oke.Compartment), "cluster": terraform.Optional(oke.Cluster, terraform.String), "iam": terraform.If(!oke.IAM, terraform.Bool(false)),
		"tagNamespace": terraform.Optional(oke.TagNamespace, terraform.String), "pools": terraform.Object(settings),
	}))
	return nil
}

// pool returns a reference to the wanted instance configuration, if there is one.
func (e *export) pool(ctx context.Context, d draft) (terraform.Value, error) {
	configurations, blocks, err := e.instanceConfigurations(ctx, d)
	if err != nil {
		return terraform.Value{}, err
	} else if d.Mode == okeconfig.Instances {
		return e.text(configurations[0]), nil
	}
	d.now.tags = d.now.tags.with(nil)
	delete(d.now.tags, grownTag)
	// OKE has no empty pool of virtual nodes.
	if d.now.id != "" || d.Mode != okeconfig.VirtualNodePool {
		d.Min = d.now.size
	}
	id := d.now.id
	pools, selfManaged := d.now.mode.(instancePools)
	if pools.networked {
		networks, err := pools.networkOf(ctx)
		if id = networks[id]; err != nil {
			return terraform.Value{}, err
		}
	}
	body, err := rehearse(ctx, func(ctx context.Context) error {
		if selfManaged {
			return pools.create(ctx, d.design, e.tagsOfDraft(d), configurations[0])
		}
		return done(d.now.mode.put(ctx, group{groupRecord: d.now.groupRecord, tags: d.now.tags}, d.design))
	})
	b, _ := e.declare(groupForms[d.Mode].name, d.Name, id, body)
	b.DependsOn(slices.Concat(e.rights, blocks[min(1, len(blocks)):])...).Ignore(groupForms[d.Mode].ignored...)
	return terraform.Value{}, err
}

// instanceConfigurations also keeps the one that the pool has now, since OCI would not delete that.
func (e *export) instanceConfigurations(ctx context.Context, d draft) (ids []string, blocks []*terraform.Block, err error) {
	declare := func(id string, details core.CreateInstanceConfigurationDetails) error {
		body, err := recast[request](details)
		b, id := e.declare("oci_core_instance_configuration", strings.TrimPrefix(value(details.DisplayName), *e.title("")), id, body)
		// Another content has another name, so a difference could only be in how OCI reports it.
		b.Ignore("instance_details", "source")
		if d.Mode == okeconfig.Instances || len(e.memberTag(d.Compute)) > 0 {
			b.DependsOn(e.rights...)
		}
		ids, blocks = append(ids, id), append(blocks, b)
		return err
	}
	for _, details := range d.configurations {
		id, err := e.findConfiguration(ctx, details)
		if err := cmp.Or(err, declare(id, details)); err != nil {
			return nil, nil, err
		}
	}
	if d.now.launches == "" || slices.Contains(ids, d.now.launches) {
		return ids, blocks, nil
	}
	now, err := e.pools.GetInstanceConfiguration(ctx, core.GetInstanceConfigurationRequest{InstanceConfigurationId: &d.now.launches})
	if err == nil && now.FreeformTags[clusterTag] == e.owner() {
		err = declare(d.now.launches, core.CreateInstanceConfigurationDetails{
			CompartmentId: now.CompartmentId, DisplayName: now.DisplayName, InstanceDetails: now.InstanceDetails, FreeformTags: now.FreeformTags, DefinedTags: now.DefinedTags,
		})
	}
	return ids, blocks, explain(err)
}

// poolSettings has the fields of the file that only drover knows, or that are buried in user data.
func poolSettings(p okeconfig.Pool, configuration terraform.Value) terraform.Value {
	type fields = map[string]terraform.Value
	text := func(v fmt.Stringer) terraform.Value { return terraform.String(v.String()) }
	taints := slices.DeleteFunc(slices.Clone(p.Taints), func(t spec.Taint) bool { return t == spec.DrainTaint })
	all := fields{
		"configuration": configuration, "zones": terraform.Strings(p.Zones), "faultDomains": terraform.ListOf(p.FaultDomains, terraform.Int),
		"taints": terraform.ListOf(taints, func(t spec.Taint) terraform.Value { return text(t) }), "drain": terraform.Optional(p.Drain, terraform.Bool),
		"maxPods": terraform.Optional(p.MaxPods, terraform.Int), "timeZone": terraform.Optional(p.TimeZone, terraform.String),
		"customBootstrap": terraform.Optional(p.CustomBootstrap, terraform.Bool),
	}
	if all["size"] = terraform.If(p.Autoscale == nil, terraform.Int(p.Size)); p.Autoscale != nil {
		all["autoscale"] = terraform.Object(fields{"min": terraform.Int(p.Autoscale.Min), "max": terraform.Int(p.Autoscale.Max)})
	}
	if r := p.Roll; p.Mode != okeconfig.VirtualNodePool {
		all["roll"] = terraform.Object(fields{
			"surge": text(r.Surge), "unavailable": text(r.Unavailable), "soak": text(r.Soak), "pause": text(r.Pause), "joinTimeout": text(r.JoinTimeout), "drainTimeout": text(r.DrainTimeout),
		})
	}
	return terraform.Object(all)
}
