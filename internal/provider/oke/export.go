package oke

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// export is a configuration that is being written. Its site is its own, since it makes up ids for what does not exist yet.
type export struct {
	*layout
	out        *terraform.File
	references map[string]terraform.Value
	// wanted has those of the layout's things that the file has a say in.
	wanted map[string]bool
	// rights are what a cluster or a machine needs without referring to it.
	rights []*terraform.Block
	// iamProvider is zero unless the home region is another.
	iamProvider *cloudkit.Lazy[terraform.Value]
}

type exportable interface {
	Describe() resource.Description
	isWanted() bool
	export(context.Context, *export) error
}

// form is how the provider has a kind of thing.
type form struct {
	name string
	// kept is a field that drover sets only once, and so is exported as it is now.
	kept    string
	ignored []string
}

var forms = map[string]form{
	"VCN":              {name: "oci_core_vcn"},
	"internet gateway": {name: "oci_core_internet_gateway"},
	"NAT gateway":      {name: "oci_core_nat_gateway"},
	"service gateway":  {name: "oci_core_service_gateway"},
	"route table":      {name: "oci_core_route_table", kept: "routeRules"},
	"security list":    {name: "oci_core_security_list", ignored: []string{"ingress_security_rules", "egress_security_rules"}}, // OKE's, for Services
	"subnet":           {name: "oci_core_subnet"},
	"bastion":          {name: "oci_bastion_bastion"},
	"security group":   {name: "oci_core_network_security_group"},
	"OKE cluster":      {name: clusterType},
	"policy":           {name: policyType},
	"dynamic group":    {name: "oci_identity_dynamic_group"},
	"tag namespace":    {name: namespaceType},
}

const clusterType, policyType, namespaceType = "oci_containerengine_cluster", "oci_identity_policy", "oci_identity_tag_namespace"

// Export implements provider.Exporter.
func (s *site) Export(ctx context.Context, blueprint provider.ExportSpec) (*terraform.File, error) {
	own := s.newSite(provider.Identity{ID: s.id, Placement: s.located()})
	e := &export{out: &terraform.File{}, references: map[string]terraform.Value{}, wanted: map[string]bool{}}
	e.iamProvider = cloudkit.NewLazy(e.declareHomeProvider)
	for _, t := range newLayout(own, blueprint.InfraInputs).things {
		e.wanted[t.Describe().Kind+t.Describe().Name] = t.isWanted()
	}
	// The layout for `down` also has the rights that are kept although the file no longer needs them.
	blueprint.Destroy = true
	own.Resources(blueprint.InfraInputs)
	e.layout = own.layout()

	e.out.Comment("The infrastructure of cluster " + s.file.Name + ", from `drover export terraform`.\n" +
		"Apply it only with `infrastructure: external` in the cluster's file.\nWhat is in ignore_changes is set by drover's rolls, or by OKE.")
	e.out.Require("oci", "oracle/oci", ">= 8.3")
	e.out.Block("provider", "oci").Set("region", terraform.String(s.Region))
	e.out.Block("locals").Set("drover_compartment", terraform.String(*s.home))
	e.references[*s.home] = terraform.Expression("local.drover_compartment")
	for _, t := range e.things {
		if err := t.export(ctx, e); err != nil {
			return nil, fmt.Errorf("exporting %s %s: %w", t.Describe().Kind, t.Describe().Name, err)
		}
	}
	if !e.attached() {
		own.placement.Hosting.Name = e.clusterID()
		if err := cmp.Or(e.rules(ctx), e.addons(ctx)); err != nil {
			return nil, err
		}
	}
	return e.out, e.allPools(ctx, blueprint.Groups)
}

// declare adds a resource, which is imported if it has an id. It returns that id, or one that stands for it.
func (e *export) declare(kind, name, id string, body request) (*terraform.Block, string) {
	b := e.out.Resource(kind, strings.ReplaceAll(name, "-", "_"))
	e.fill(b, body)
	e.out.Import(b, id)
	id = cmp.Or(id, fmt.Sprint("ocid1.awaited.", e.id, ".", len(e.references)))
	e.references[id] = b.Ref("id")
	return b, id
}

func (t *thing[S]) isWanted() bool { return t.wanted }

func (t *thing[S]) export(ctx context.Context, e *export) error {
	one, err := t.get(ctx)
	if one.going() {
		one = found[S]{}
		t.know(one)
	}
	if wanted, decided := e.wanted[t.Kind+t.Name]; err != nil || !wanted && (decided || one.ID == "") {
		return err
	}
	body, err := rehearse(ctx, func(ctx context.Context) error { return t.create(ctx, nil, t.wantedTags(one.tags())) })
	now, nowErr := recast[request](one.state)
	if err := cmp.Or(err, nowErr); err != nil {
		return err
	}
	f, existed := forms[t.Kind], one.ID
	if f.kept != "" && existed != "" {
		body[f.kept] = now[f.kept]
	}
	var provider terraform.Value
	if strings.HasPrefix(f.name, "oci_identity_") {
		if provider, err = e.homeProvider(ctx); err != nil {
			return err
		}
	}
	b, id := e.declare(f.name, t.Name, existed, body)
	one.ID = id
	t.know(one)
	if b.Set("provider", provider); f.ignored != nil {
		b.Ignore(f.ignored...)
	}
	switch f.name {
	case clusterType, "oci_identity_dynamic_group":
		b.DependsOn(e.rights...)
	case policyType:
		e.rights = append(e.rights, b)
	case namespaceType:
		return e.memberKey(ctx, b, existed, provider)
	}
	return nil
}

func (e *export) homeProvider(ctx context.Context) (terraform.Value, error) {
	return e.iamProvider.Get(ctx)
}

func (e *export) memberKey(ctx context.Context, namespace *terraform.Block, namespaceID string, provider terraform.Value) error {
	defined, err := e.hasMemberKey(ctx, namespaceID)
	body, bodyErr := recast[request](memberKeyDetails())
	b, _ := e.declare("oci_identity_tag", memberKey, partID(defined, "tagNamespaces", namespaceID, "tags", memberKey), body)
	e.rights = append(e.rights, b.Set("tag_namespace_id", namespace.Ref("id")).Set("provider", provider))
	return cmp.Or(err, bodyErr)
}

// partID is how the provider imports what has no OCID, if that exists.
func partID(exists bool, path ...string) string {
	return strings.Join(unless(!exists, strings.Join(path, "/")), "")
}

// rules leaves out those that were added by hand, which then survive.
func (e *export) rules(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(e.firewalls)) {
		group := e.firewalls[name].known()
		if !e.wanted[e.firewalls[name].Kind+name] {
			continue
		}
		ids := map[string]string{}
		if group.LifecycleState != "" {
			had, err := e.listRules(ctx, group.ID)
			if err != nil {
				return err
			}
			for _, r := range had {
				ids[value(r.Description)] = partID(true, "networkSecurityGroups", group.ID, "securityRules", value(r.Id))
			}
		}
		for _, r := range e.rulesOf(name) {
			details := e.ruleDetails(r)
			body, err := recast[request](details)
			if err != nil {
				return err
			}
			b, _ := e.declare("oci_core_network_security_group_security_rule", name+" "+r.String(), ids[*details.Description], body)
			b.Set("network_security_group_id", e.text(group.ID))
			// Each is imported once, even if the file has a range twice.
			delete(ids, *details.Description)
		}
	}
	return nil
}

// essentialAddons are those that OKE installs by itself.
var essentialAddons = []string{"CoreDNS", "KubeProxy", "Flannel", "OciVcnIpNative"}

func (e *export) addons(ctx context.Context) error {
	if len(e.file.OKE.Addons) == 0 {
		return nil
	}
	installed, err := e.installedAddons(ctx)
	for _, name := range slices.Sorted(maps.Keys(e.file.OKE.Addons)) {
		body, bodyErr := recast[request](addonDetails(name, e.file.OKE.Addons[name]))
		essential := slices.Contains(essentialAddons, name)
		b, _ := e.declare("oci_containerengine_addon", name, partID(installed[name].Name != nil, "clusters", e.clusterID(), "addons", name), body)
		b.Set("cluster_id", e.text(e.clusterID())).Set("override_existing", terraform.If(essential, terraform.Bool(true))).Set("remove_addon_resources_on_delete", terraform.Bool(!essential))
		err = cmp.Or(err, bodyErr)
	}
	return err
}

func (e *export) declareHomeProvider(ctx context.Context) (terraform.Value, error) {
	region, err := e.homeRegion(ctx)
	if err != nil || region == e.Region {
		return terraform.Value{}, err
	}
	e.out.Block("provider", "oci").Comment("IAM takes writes only in the home region.").Set("alias", terraform.String("home")).Set("region", terraform.String(region))
	return terraform.Expression("oci.home"), nil
}
