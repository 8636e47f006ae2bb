package oke

import (
	"context"
	"fmt"
	"slices"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

const launchTokensArgument = `freeform_tags["` + launchTokensTag + `"]`

// exportedPool is a pool as the file wants it, and as OCI has it.
type exportedPool struct {
	desiredGroup
	current group
	// configurations are all those that its roll needs, the desired one first.
	configurations []core.CreateInstanceConfigurationDetails
}

func (inf *infra) resolveExportedPool(ctx context.Context, g provider.ExportGroup) (p exportedPool, err error) {
	placeholder := g.Revision == provider.PlaceholderRevision
	placeholderText := g.UserData
	if placeholder {
		// A placeholder cannot boot a node, but has the pool's real labels and taints.
		g.UserData, err = controlPlane{inf.scope}.UserData(provider.ManagedNode{
			Pool: g.Name, MachineTemplate: g.Template, Labels: g.Labels, Taints: g.Taints, MaxPods: inf.file.Pools[g.Name].MaxPods,
		})
		if err != nil {
			return p, err
		}
	}
	for i, config := range append([]provider.GroupConfig{g.GroupConfig}, g.OtherTemplates...) {
		d, err := inf.resolveGroup(ctx, config)
		if err != nil {
			return p, err
		}
		if placeholder {
			d.CloudInit = placeholderText
		}
		if i == 0 {
			p.desiredGroup = d
		}
		if d.Mode.SelfManaged() {
			configuration, err := inf.desiredConfiguration(ctx, d)
			if err != nil {
				return p, err
			}
			p.configurations = append(p.configurations, configuration)
		}
	}
	state, _, err := inf.readState(ctx)
	if err != nil {
		return p, err
	}
	record, recorded := state.Groups[g.Name]
	if !recorded {
		// Terraform may have created it since the last run.
		record = groupRecord{GroupConfig: g.GroupConfig, Instance: p.Instance}
	}
	p.current, err = inf.groups.readGroup(ctx, record)
	return p, err
}

func (e *export) exportPools(ctx context.Context, groups []provider.ExportGroup) error {
	pools := map[string]terraform.Value{}
	for _, g := range groups {
		configuration, err := e.exportPool(ctx, g)
		if err != nil {
			return fmt.Errorf("exporting pool %s: %w", g.Name, err)
		}
		if !g.Removed {
			pools[g.Name] = poolSettings(e.file.Pools[g.Name], configuration)
		}
	}
	b := e.out.Block("output", "drover").Comment("What the resources do not say of the cluster's file. `drover import` reads it.")
	b.Set("value", terraform.Object(map[string]terraform.Value{
		"compartment":  e.text(e.compartment),
		"cluster":      terraform.Optional(e.file.OKE.Cluster, terraform.String),
		"iam":          terraform.If(!e.file.OKE.IAM, terraform.Bool(false)),
		"tagNamespace": terraform.Optional(e.file.OKE.TagNamespace, terraform.String),
		"pools":        terraform.Object(pools),
	}))
	return nil
}

// exportPool returns a reference to the instance configuration of a pool that has no group to refer to it.
func (e *export) exportPool(ctx context.Context, g provider.ExportGroup) (configuration terraform.Value, _ error) {
	p, err := e.resolveExportedPool(ctx, g)
	if err != nil {
		return configuration, err
	}
	api, hasGroup := p.current.api.(creatableAPI)
	if hasGroup {
		e.out.Comment("Pool " + g.Name)
	} else {
		e.out.Comment("Pool " + g.Name + ". With no group to hold them, its machines stay drover's.")
	}
	ids, blocks, err := e.exportConfigurations(ctx, p)
	if err != nil {
		return configuration, err
	}
	if !hasGroup {
		return e.text(ids[0]), nil
	}
	if p.Mode.SelfManaged() {
		// The group refers to the first, and must exist only after the others.
		p.configurationID = ids[0]
		blocks = blocks[1:]
	}
	p.clusterID = e.clusterID()
	// A new group starts empty, but OKE does not allow an empty virtual node pool.
	if p.current.id != "" || p.Mode != okeconfig.VirtualNodePool {
		p.Min = p.current.size
	}
	importID := p.current.id
	if wrapped, ok := api.(clusterNetworks); ok && importID != "" {
		importID, err = wrapped.networks.find(ctx, p.Name)
		if err != nil {
			return configuration, err
		}
	}
	tags := e.desiredGroupTags(p.current, p.desiredGroup)
	delete(tags, launchTokensTag)
	b, _ := e.declare(api.terraformType().name, p.Name, importID, api.newCreate(p.desiredGroup, tags).Details)
	b.DependsOn(slices.Concat(e.permissions, blocks)...).Ignore(api.terraformType().ignored...)
	return configuration, nil
}

// poolSettings has the pool's fields that only drover knows, or that are inside user data.
func poolSettings(p okeconfig.Pool, configuration terraform.Value) terraform.Value {
	type fields = map[string]terraform.Value
	text := func(v fmt.Stringer) terraform.Value { return terraform.String(v.String()) }
	taints := cloudkit.Without(p.Taints, []spec.Taint{spec.DrainTaint})
	all := fields{
		"configuration":   configuration,
		"zones":           terraform.Strings(p.Zones),
		"faultDomains":    terraform.ListOf(p.FaultDomains, terraform.Int),
		"taints":          terraform.Strings(cloudkit.Map(taints, spec.Taint.String)),
		"drain":           terraform.Optional(p.Drain, terraform.Bool),
		"maxPods":         terraform.Optional(p.MaxPods, terraform.Int),
		"timeZone":        terraform.Optional(p.TimeZone, terraform.String),
		"customBootstrap": terraform.Optional(p.CustomBootstrap, terraform.Bool),
		"size":            terraform.If(p.Autoscale == nil, terraform.Int(p.Size)),
	}
	if p.Autoscale != nil {
		all["autoscale"] = terraform.Object(fields{"min": terraform.Int(p.Autoscale.Min), "max": terraform.Int(p.Autoscale.Max)})
	}
	if r := p.Roll; p.Mode != okeconfig.VirtualNodePool {
		all["roll"] = terraform.Object(fields{
			"surge": text(r.Surge), "unavailable": text(r.Unavailable), "soak": text(r.Soak), "pause": text(r.Pause),
			"joinTimeout": text(r.JoinTimeout), "drainTimeout": text(r.DrainTimeout),
		})
	}
	return terraform.Object(all)
}
