package infra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/spec"
)

// Terraform is how a resource is exported. It has NotExported, Obsolete or Declare.
type Terraform[S any] struct {
	// NotExported is set if drover manages the resource even if the infrastructure is external.
	NotExported bool
	// Obsolete is set if the resource represents things to delete, which Terraform does once they are not declared.
	Obsolete bool
	// Declare writes a wanted resource, whose state is zero if it does not exist.
	Declare func(x *Export, state S)
	// Fixes replaces the resource's own in a diff, if not all of those are for Terraform.
	Fixes func(S) []cloudkit.Fix
	// OmitFromDiff is optional.
	OmitFromDiff func() bool
}

// ExportStep is one step of an export or of its diff. Steps run in the order in which they were added.
type ExportStep struct {
	Declare func(*Export)
	// Diff is optional. It lists what applying the declarations would change.
	Diff    func(*Export) []resource.Change
	observe func(context.Context) error
}

// AddExportStep adds a step that belongs to no one resource.
func (s *Stack) AddExportStep(step ExportStep) { s.exportSteps = append(s.exportSteps, step) }

func (t Terraform[S]) step(r *cloudkit.Resource[S]) ExportStep {
	return ExportStep{
		observe: func(ctx context.Context) error {
			if _, _, err := r.Observe(ctx); err != nil {
				return fmt.Errorf("looking at %s %s: %w", r.Kind, r.Name, err)
			}
			return nil
		},
		Declare: func(x *Export) {
			switch {
			case t.NotExported, t.Obsolete:
			case t.Declare == nil:
				x.Fail(fmt.Errorf("%s %s has no export", r.Kind, r.Name))
			case r.Wanted:
				t.Declare(x, r.State())
			}
		},
		Diff: func(*Export) []resource.Change { return t.diff(r) },
	}
}

func (t Terraform[S]) diff(r *cloudkit.Resource[S]) []resource.Change {
	change := func(action resource.Action, reason string) []resource.Change {
		behind := r.Change(action, reason, r.Values(action, r.State()))
		behind.Goal = ""
		return []resource.Change{behind}
	}
	switch {
	case t.NotExported, t.OmitFromDiff != nil && t.OmitFromDiff(), !r.Wanted && !r.Exists():
		return nil
	case !r.Wanted:
		return change(resource.Delete, "")
	case !r.Exists():
		return change(resource.Create, r.Purpose)
	}
	fixes := r.FixesFor
	if t.Fixes != nil {
		fixes = t.Fixes
	}
	reason := strings.Join(cloudkit.Reasons(fixes(r.State())), "; ")
	switch {
	case reason == "":
		return nil
	case t.Obsolete:
		return change(resource.Delete, reason)
	}
	return change(resource.Update, reason)
}

// Exporter is a provider.Exporter.
type Exporter struct {
	Cluster *Cluster
	// AddResources adds the cluster's resources to an empty stack.
	AddResources func(*Stack)
}

// Export implements provider.Exporter.
func (e Exporter) Export(ctx context.Context, wanted provider.ExportSpec) (*tf.File, error) {
	x, err := e.observe(ctx, wanted)
	if err != nil {
		return nil, err
	}
	x.writePreamble()
	for _, step := range x.stack.exportSteps {
		step.Declare(x)
	}
	x.writeOutput()
	return &x.File, x.err
}

// Diff implements provider.Exporter.
func (e Exporter) Diff(ctx context.Context, wanted provider.ExportSpec) (changes []resource.Change, err error) {
	x, err := e.observe(ctx, wanted)
	if err != nil {
		return nil, err
	}
	for _, step := range x.stack.exportSteps {
		if step.Diff != nil {
			changes = append(changes, step.Diff(x)...)
		}
	}
	return changes, x.err
}

// observe loads every resource, so that the steps can use their states.
func (e Exporter) observe(ctx context.Context, wanted provider.ExportSpec) (*Export, error) {
	s := e.Cluster.NewStack(wanted.InfraInputs, wanted.Placeholder)
	e.AddResources(s)
	loads := []func(context.Context) error{s.Groups.Load, s.Machines.Load}
	for _, step := range s.exportSteps {
		if step.observe != nil {
			loads = append(loads, step.observe)
		}
	}
	x := &Export{Ctx: ctx, Groups: wanted.Groups, References: map[string]tf.Value{}, stack: s, blocks: map[blockKey]*tf.Block{}}
	return x, cloudkit.Concurrently(ctx, loads...)
}

// placeholderTag is on the VPC and the security groups in the export of a cluster that does not exist yet.
const placeholderTag = awsapi.TagPrefix + "unborn"

// OnlyPlaceholders implements provider.Exporter.
func (e Exporter) OnlyPlaceholders(ctx context.Context) (bool, error) {
	c := e.Cluster
	templates, templatesErr := c.LaunchTemplates(ctx)
	machines, machinesErr := c.OwnInstances(ctx)
	volumes, volumesErr := c.Volumes(ctx, c.Owned())
	vpcs, vpcsErr := c.VPCs(ctx, c.Owned())
	groups, groupsErr := c.SecurityGroups(ctx, c.Owned())
	if err := errors.Join(templatesErr, machinesErr, volumesErr, vpcsErr, groupsErr); err != nil || len(machines)+len(volumes) > 0 {
		return false, err
	}
	for _, t := range templates {
		if awsapi.FromEC2(t.Tags)[awsapi.RevisionTag] != provider.PlaceholderRevision {
			return false, nil
		}
	}
	if len(vpcs)+len(groups) == 0 {
		return len(templates) > 0, nil
	}
	// EKS copies the cluster's tags to its own security group, so one tagged resource is enough.
	return slices.ContainsFunc(vpcs, func(v ec2types.Vpc) bool { return awsapi.FromEC2(v.Tags)[placeholderTag] != "" }) ||
		slices.ContainsFunc(groups, func(g ec2types.SecurityGroup) bool { return awsapi.FromEC2(g.Tags)[placeholderTag] != "" }), nil
}

// LaunchTemplates lists the cluster's.
func (c *Cluster) LaunchTemplates(ctx context.Context) ([]ec2types.LaunchTemplate, error) {
	in := &ec2.DescribeLaunchTemplatesInput{Filters: []ec2types.Filter{c.Owned()}, MaxResults: new(int32(200))}
	return awsapi.AllPages(ctx, ec2.NewDescribeLaunchTemplatesPaginator(c.EC2, in),
		func(page *ec2.DescribeLaunchTemplatesOutput) []ec2types.LaunchTemplate { return page.LaunchTemplates })
}

// Export is a stack that is being written as Terraform.
type Export struct {
	// Ctx is that of the one call which the export lasts for.
	Ctx    context.Context
	Groups []provider.ExportGroup
	File   tf.File
	// References has an expression for each id whose resource has been declared.
	References map[string]tf.Value

	stack  *Stack
	blocks map[blockKey]*tf.Block
	err    error
}

type blockKey struct{ kind, name string }

// Fail records an error, unless it is nil. The export goes on, so that it reports them all.
func (x *Export) Fail(err error) { x.err = errors.Join(x.err, err) }

// Resource declares a resource of a Terraform type, and imports it if it has an id.
func (x *Export) Resource(kind, name, id string) *tf.Block {
	label := name
	if strings.Contains(name, "/") {
		// Otherwise the addresses of team/api-web and team-api/web would depend on their order.
		label += " " + cloudkit.Hash(name, 4)
	}
	b := x.File.Resource(kind, strings.ReplaceAll(label, "-", "_"))
	x.File.Import(b, id)
	x.blocks[blockKey{kind, name}] = b
	return b
}

// Declared returns what Resource has declared with that type and name, or nil.
func (x *Export) Declared(kind, name string) *tf.Block { return x.blocks[blockKey{kind, name}] }

// Ref returns the reference for an id, or the id itself if its resource is not declared.
func (x *Export) Ref(id string) tf.Value {
	if reference, declared := x.References[id]; declared {
		return reference
	}
	return tf.String(id)
}

// Refs is Ref for a list.
func (x *Export) Refs(ids []string) tf.Value { return tf.List(cloudkit.Map(ids, x.Ref)...) }

// Policy writes a policy with references in place of ARNs.
func (x *Export) Policy(policy iampolicy.Document) tf.Value {
	return tf.JSON([]byte(policy.String()), x.Ref)
}

// ImportID returns the id for Export.Resource, which is empty if there is nothing to import.
func ImportID(exists bool, id string) string {
	if !exists {
		return ""
	}
	return id
}

// IfSet converts an optional field of the SDK, and leaves out one that is nil.
func IfSet[T any](field *T, convert func(T) tf.Value) tf.Value {
	return tf.If(field != nil, convert(cloudkit.Deref(field)))
}

// AssumeExists gives a resource that does not exist a dummy state, so that the export can refer to its id.
func AssumeExists[S any](r *cloudkit.Resource[S], dummy S) {
	if !r.Exists() {
		r.SetState(dummy)
	}
}

func (x *Export) writePreamble() {
	s := x.stack
	x.File.Comment(fmt.Sprintf("The infrastructure of cluster %s (%s), from `drover export terraform`.\n"+
		"To change it: edit the cluster's file, export, apply, and run `drover up`.\n"+
		"The file must say `infrastructure: external` before this is applied.\n"+
		"drover still manages the store, %s, and etcd's volumes.", s.Name, s.ID, s.Bucket.Location()))
	if s.Placeholder {
		x.File.Comment("The cluster does not exist yet, so this launches no machine. Once it is applied,\n`drover up` creates the store, and the next export has templates that boot.")
	}
	x.File.Require("aws", "hashicorp/aws", ">= 6.0")
	settings := x.File.Block("provider", "aws").Set("region", tf.String(s.Region)).Set("allowed_account_ids", tf.Strings([]string{s.Account}))
	s.declareAssumeRole(settings)
	settings.Block("ignore_tags").Comment("drover sets these on a group during a roll.").
		Set("keys", tf.Strings([]string{awsapi.PendingLaunchesTag, awsapi.DoneLaunchesTag}))
}

// writeOutput writes the settings that no resource has, so that `drover import` can read them back.
func (x *Export) writeOutput() {
	file := x.stack.File
	pools := map[string]tf.Value{}
	for name, pool := range file.Pools {
		fields := map[string]tf.Value{
			"size": tf.If(pool.Autoscale == nil, tf.Int(pool.Size)), "labels": tf.Map(pool.Labels), "tags": tf.Map(pool.Tags),
			"taints": tf.Strings(cloudkit.Map(cloudkit.Without(pool.Taints, []spec.Taint{spec.DrainTaint}), spec.Taint.String)),
			"drain":  tf.Optional(pool.Drain, tf.Bool),
		}
		if bounds := pool.Autoscale; bounds != nil {
			fields["autoscale"] = tf.Object(map[string]tf.Value{"min": tf.Int(bounds.Min), "max": tf.Int(bounds.Max)})
		}
		pools[name] = tf.Object(fields)
	}
	settings := map[string]tf.Value{
		"name": tf.String(file.Name), "target": tf.String(file.Target()), "tags": tf.Map(file.Tags), "pools": tf.Object(pools),
		"attached": tf.If(x.stack.Placement().Hosting.Attached, tf.String(x.stack.HostedName)),
		"allow":    tf.Strings(CIDRs(file.API.Allow)), "private": tf.Optional(file.API.Private, tf.Bool),
	}
	x.File.Block("output", "drover").Set("description", tf.String("What the cluster's file says that no resource does.")).
		Set("value", tf.Object(settings))
}
