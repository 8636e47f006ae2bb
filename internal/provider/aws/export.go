package aws

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

// handover is how a part passes to Terraform. Every part either stays or is declared.
type handover[S any] struct {
	// stays is set if it is drover's even where the infrastructure is external.
	stays bool
	// declare writes a wanted part, whose state is zero if it does not exist.
	declare func(x *export, state S)
	// lag stands in for the fixes, where not all of those are Terraform's.
	lag func(S) []fix
	// surplus is set if it stands for what should go, which Terraform deletes once it is not declared.
	surplus bool
}

// exportable is a part of any state.
type exportable interface {
	observe(ctx context.Context) error
	declare(x *export)
	behind() (change resource.Change, is bool)
}

func (p *part[S]) observe(ctx context.Context) error {
	if _, _, err := p.Observe(ctx); err != nil {
		return fmt.Errorf("looking at %s %s: %w", p.Kind, p.Name, err)
	}
	return nil
}

func (p *part[S]) declare(x *export) {
	switch h := p.handover; {
	case h.stays, h.surplus:
	case h.declare == nil:
		x.fail(fmt.Errorf("%s %s has no export", p.Kind, p.Name))
	case p.wanted:
		h.declare(x, p.known())
	}
}

func (p *part[S]) behind() (resource.Change, bool) {
	found, h := p.found.Peek(), p.handover
	change := resource.Change{Action: resource.Update, Kind: p.Kind, Name: p.Name}
	switch {
	case h.stays:
		return change, false
	case !p.wanted:
		change.Action = resource.Delete
		return change, found.exists
	case !found.exists:
		change.Action, change.Reason = resource.Create, p.Purpose
		return change, true
	case h.surplus:
		change.Action = resource.Delete
	case h.lag == nil:
	default:
		change.Reason = strings.Join(each(h.lag(found.state), func(f fix) string { return f.reason }), "; ")
		return change, change.Reason != ""
	}
	change.Reason = strings.Join(p.Diff(found.state), "; ")
	return change, change.Reason != ""
}

// standIn has a part that does not exist seem to, so that designs which need its id can be worked out.
func (p *part[S]) standIn(state S) {
	if !p.found.Peek().exists {
		p.found.Set(finding[S]{state, true})
	}
}

// export is a layout that is being written as Terraform.
type export struct {
	*layout
	ctx       context.Context //nolint:containedctx // it lasts for one call
	blueprint provider.ExportSpec
	out       tf.File
	err       error
	templates map[string]liveTemplate

	// blocks are by kind of part and name.
	blocks map[[2]string]*tf.Block
	// references are by the ids that they stand for.
	references map[string]tf.Value
	// roles are by their names in IAM.
	roles            map[string]declaredRole
	identitiesOfPods []*tf.Block
	// last are the groups, which refer to all the rest.
	last []func()
}

// survey looks at every part.
func (s *site) survey(ctx context.Context, blueprint provider.ExportSpec) (*export, error) {
	x := &export{
		layout: layOut(s, blueprint.InfraInputs, blueprint.Placeholder), ctx: ctx, blueprint: blueprint,
		blocks: map[[2]string]*tf.Block{}, references: map[string]tf.Value{}, roles: map[string]declaredRole{},
	}
	return x, together(
		func() error { return inParallel(x.parts, func(p exportable) error { return p.observe(ctx) }) },
		func() error { return errorOf(x.groups.get(ctx)) },
		func() error { return errorOf(x.machines.get(ctx)) },
		func() (err error) { x.templates, err = s.liveTemplates(ctx); return err })
}

// Export implements provider.Exporter.
func (s *site) Export(ctx context.Context, blueprint provider.ExportSpec) (*tf.File, error) {
	x, err := s.survey(ctx, blueprint)
	if err != nil {
		return nil, err
	}
	x.preamble()
	for _, p := range x.parts {
		p.declare(x)
	}
	x.keepRolesInUse()
	x.keepHandler()
	for _, declare := range x.last {
		declare()
	}
	x.keepLeavingGroups()
	x.describePools()
	return &x.out, x.err
}

func (x *export) fail(err error) { x.err = errors.Join(x.err, err) }

func (x *export) preamble() {
	x.out.Comment(fmt.Sprintf("The infrastructure of cluster %s (%s), from `drover export terraform`.\n"+
		"To change it: edit the cluster's file, export, apply, and run `drover up`.\n"+
		"The file must say `infrastructure: external` before this is applied.\n"+
		"The store, s3://%s, stays drover's, as do etcd's volumes.", x.Name, x.ID, x.bucket()))
	if x.unborn {
		x.out.Comment("The cluster does not exist yet, so this launches no machine. Once it is applied,\n`drover up` creates the store, and the next export has templates that boot.")
	}
	x.out.Require("aws", "hashicorp/aws", ">= 6.0")
	provider := x.out.Block("provider", "aws").Set("region", tf.String(x.Region)).Set("allowed_account_ids", tf.Strings([]string{x.Account}))
	provider.Block("ignore_tags").Comment("A roll's notes on a group.").Set("keys", tf.Strings([]string{growingTag, grownTag}))
}

// resource declares one, and imports it if it has an id.
func (x *export) resource(kind, name, id string) *tf.Block {
	if strings.Contains(name, "/") {
		// As addresses, team/api-web and team-api/web would differ only by their order.
		name += " " + digest(name, 4)
	}
	b := x.out.Resource(kind, strings.ReplaceAll(name, "-", "_"))
	x.out.Import(b, id)
	return b
}

// declared is the resource that stands for a part, if that has been written.
func declared[S any](x *export, p *part[S]) *tf.Block { return x.blocks[[2]string{p.Kind, p.Name}] }

// resourceOf declares the resource that stands for a part.
func (x *export) resourceOf(about resource.Description, kind, id string) *tf.Block {
	b := x.resource(kind, about.Name, id)
	x.blocks[[2]string{about.Kind, about.Name}] = b
	return b
}

// link is a reference if the id is of something declared, and otherwise the id.
func (x *export) link(id string) tf.Value {
	if reference, is := x.references[id]; is {
		return reference
	}
	return tf.String(id)
}

func (x *export) links(ids []string) tf.Value { return tf.List(each(ids, x.link)...) }

func (x *export) policy(p policy) tf.Value { return tf.JSON([]byte(p.String()), x.link) }

// idIf is an id for an import, if there is something to import.
func idIf(exists bool, separator string, words ...string) string {
	return either(exists, strings.Join(words, separator), "")
}

// describePools writes what the resources cannot say of a pool, so that `drover import` can read it back.
func (x *export) describePools() {
	pools := map[string]tf.Value{}
	for name, pool := range x.file.Pools {
		fields := map[string]tf.Value{"size": tf.Int(pool.Size), "labels": tf.Map(pool.Labels), "tags": tf.Map(pool.Tags)}
		if bounds := pool.Autoscale; bounds != nil {
			fields["size"], fields["autoscale"] = tf.Value{}, tf.Object(map[string]tf.Value{"min": tf.Int(bounds.Min), "max": tf.Int(bounds.Max)})
		}
		taints := keep(pool.Taints, func(t spec.Taint) bool { return t != spec.DrainTaint })
		fields["taints"], fields["drain"] = tf.Strings(each(taints, spec.Taint.String)), tf.Optional(pool.Drain, tf.Bool)
		pools[name] = tf.Object(fields)
	}
	x.out.Block("output", "drover").Set("description", tf.String("What the cluster's file says that no resource does.")).Set("value", tf.Object(map[string]tf.Value{
		"name": tf.String(x.Name), "target": tf.String(x.file.Target()), "tags": tf.Map(x.file.Tags), "pools": tf.Object(pools),
		"attached": tf.If(x.attached(), tf.String(x.HostedName)), "allow": tf.Strings(ranges(x.file.API.Allow)), "private": tf.Optional(x.file.API.Private, tf.Bool),
	}))
}
