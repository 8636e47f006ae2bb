package oke

import (
	"cmp"
	"context"
	"path"

	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/calls"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// memberTagName is the defined tag by which dynamic groups match the cluster's machines. Without it they
// could only match every instance of a compartment.
const memberTagName = "cluster"

var memberTagDetails = identity.CreateTagDetails{Name: new(memberTagName), Description: new("The cluster that a machine may join")}

func (s *scope) tagNamespace() string { return cmp.Or(s.file.OKE.TagNamespace, "drover-"+s.id) }

func (s *scope) memberTagKey() string { return s.tagNamespace() + "." + memberTagName }

// memberTag returns the tag for a pool's machines, if they need any permissions.
func (s *scope) memberTag(c okeconfig.Compute) cloudkit.Tags {
	switch {
	case !s.file.OKE.IAM && s.file.OKE.TagNamespace == "":
	case c.HostsAutoscaler:
		return cloudkit.Tags{s.memberTagKey(): s.id + "-autoscaler"}
	case c.Mode.SelfManaged():
		return cloudkit.Tags{s.memberTagKey(): s.id}
	}
	return nil
}

// addMemberTag adds the tag's namespace and its definition.
func (inf *infra) addMemberTag() cloudkit.Dependency {
	update := iamCall(inf, (*calls.Identity).UpdateTagNamespace)
	list := iamList(inf, (*calls.Identity).ListTagNamespaces)
	remove := iamCall(inf, (*calls.Identity).CascadeDeleteTagNamespace)
	namespaces := newCollection[identity.TagNamespaceSummary](inf.scope, inf.compartment, list, remove)
	namespaces.slowDelete = true
	namespaces.remove = func(ctx context.Context, id string) error {
		retire := oci.With(update, func(in *identity.UpdateTagNamespaceRequest) { in.IsRetired = new(true) })
		if _, err := oci.ByID(ctx, retire, id); err != nil {
			return err
		}
		return oci.Err(oci.ByID(ctx, remove, id))
	}
	namespace := add(inf, definition[identity.TagNamespaceSummary]{
		kind: "tag namespace", name: "machines", purpose: "for the tag by which dynamic groups match machines",
		collection: namespaces,
		create: func(_ context.Context, tags cloudkit.Tags) (oci.Create, error) {
			return oci.NewCreate(iamCall(inf, (*calls.Identity).CreateTagNamespace), identity.CreateTagNamespaceDetails{
				CompartmentId: &inf.compartment, Name: new(inf.tagNamespace()), Description: new("Machines of " + inf.file.Name),
			}, tags), nil
		},
		update:    oci.Updater(update),
		terraform: terraformType{name: "oci_identity_tag_namespace", children: exportMemberTag},
	})
	return inf.addTasks("tag", memberTagName, func(ctx context.Context) ([]cloudkit.Fix, error) {
		current, _, err := namespace.Get(ctx)
		if err != nil || inf.inputs.Destroy {
			return nil, err
		}
		defined, err := inf.isMemberTagDefined(ctx, current.ID)
		return cloudkit.FixIf(!defined, "define it", func(ctx context.Context) error {
			return oci.Err(iamCall(inf, (*calls.Identity).CreateTag)(ctx, identity.CreateTagRequest{
				TagNamespaceId: &current.ID, OpcRetryToken: new(cloudkit.Hash(current.ID, 40)), CreateTagDetails: memberTagDetails,
			}))
		}), err
	}, namespace)
}

func (inf *infra) isMemberTagDefined(ctx context.Context, namespaceID string) (bool, error) {
	if namespaceID == "" {
		return false, nil
	}
	out, err := oci.ByID(ctx, iamCall(inf, (*calls.Identity).ListTags), namespaceID)
	return len(out.Items) > 0 || out.OpcNextPage != nil, err
}

func exportMemberTag(ctx context.Context, e *export, namespace *terraform.Block, namespaceID string) error {
	defined, err := e.isMemberTagDefined(ctx, namespaceID)
	if err != nil {
		return err
	}
	var importID string
	if defined {
		importID = path.Join("tagNamespaces", namespaceID, "tags", memberTagName)
	}
	b, _ := e.declare("oci_identity_tag", memberTagName, importID, memberTagDetails)
	b.Set("tag_namespace_id", namespace.Ref("id")).Set("provider", e.iamProvider.Peek())
	e.permissions = append(e.permissions, b)
	return nil
}
