package oke

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/provider/terraform"
)

// An export consists of the same requests that `up` would send. Oracle's Terraform provider is generated from
// the same API description as the SDK, so a request's fields are a resource's arguments.

// exporter implements provider.Exporter.
type exporter struct{ *nodeGroups }

// terraformType says how to export a kind of resource.
type terraformType struct {
	name string
	// createOnly is a field of the request that drover never updates, so its current value is exported.
	createOnly string
	// ignored are the arguments for ignore_changes.
	ignored []string
	// A resource that needs permissions depends on all the earlier ones that grant some.
	grantsPermissions, needsPermissions bool
	// children is optional, and exports what belongs to the resource. id is empty if that does not exist.
	children func(ctx context.Context, e *export, parent *terraform.Block, id string) error
}

// export is a Terraform configuration that is being written. Its infra has placeholder ids for what does not exist.
type export struct {
	*infra
	out *terraform.File
	// references are by OCID.
	references map[string]terraform.Value
	// wantedByFile is infra.wanted for the graph of `up`.
	wantedByFile map[string]bool
	// permissions are what a cluster or a machine needs, although it does not refer to them.
	permissions []*terraform.Block
	// iamProvider is zero if this is the tenancy's home region.
	iamProvider *cloudkit.Lazy[terraform.Value]
}

func (x exporter) Export(ctx context.Context, wanted provider.ExportSpec) (*terraform.File, error) {
	e := &export{out: &terraform.File{}, wantedByFile: newInfra(x.nodeGroups, wanted.InfraInputs).wanted}
	// The graph of `down` also has the policies that are kept although the file no longer needs them.
	wanted.Destroy = true
	e.infra = newInfra(x.nodeGroups, wanted.InfraInputs)
	e.iamProvider = cloudkit.NewLazy(e.declareIAMProvider)
	e.references = map[string]terraform.Value{x.compartment: terraform.Expression("local.drover_compartment")}

	e.out.Comment("The infrastructure of cluster " + x.file.Name + ", from `drover export terraform`.\n" +
		"Apply it only with `infrastructure: external` in the cluster's file.\nWhat is in ignore_changes is set by drover's rolls, or by OKE.")
	e.out.Require("oci", "oracle/oci", ">= 8.3")
	e.out.Block("provider", "oci").Set("region", terraform.String(x.Region))
	e.out.Block("locals").Set("drover_compartment", terraform.String(x.compartment))
	for _, r := range e.exports {
		if err := r.export(ctx, e); err != nil {
			return nil, fmt.Errorf("exporting %s %s: %w", r.Kind, r.Name, err)
		}
	}
	if !e.attached() {
		if err := e.exportRules(ctx); err != nil {
			return nil, err
		}
		if err := e.exportAddons(ctx); err != nil {
			return nil, err
		}
	}
	return e.out, e.exportPools(ctx, wanted.Groups)
}

func (r *infraResource[S]) export(ctx context.Context, e *export) error {
	current, _, err := r.Get(ctx)
	if err != nil {
		return err
	}
	if current.DeletionStarted() {
		current = listed[S]{}
		r.SetState(current)
	}
	wanted, inFile := e.wantedByFile[r.kind+r.name]
	keptUntilDown := !inFile && current.ID != ""
	if !wanted && !keptUntilDown {
		return nil
	}
	call, err := r.create(ctx, r.desiredTags(current))
	if err != nil {
		return err
	}
	body := oci.Convert[jsonObject](call.Details)
	if field := r.terraform.createOnly; field != "" && current.ID != "" {
		body[field] = oci.Convert[jsonObject](current.value)[field]
	}
	var providerAlias terraform.Value
	if strings.HasPrefix(r.terraform.name, "oci_identity_") {
		providerAlias, err = e.iamProvider.Get(ctx)
		if err != nil {
			return err
		}
	}
	existingID := current.ID
	b, id := e.declare(r.terraform.name, r.name, existingID, body)
	current.ID = id
	r.SetState(current)
	b.Set("provider", providerAlias)
	if r.terraform.ignored != nil {
		b.Ignore(r.terraform.ignored...)
	}
	switch {
	case r.terraform.needsPermissions:
		b.DependsOn(e.permissions...)
	case r.terraform.grantsPermissions:
		e.permissions = append(e.permissions, b)
	case r.terraform.children != nil:
		return r.terraform.children(ctx, e, b, existingID)
	}
	return nil
}

func (e *export) declareIAMProvider(ctx context.Context) (terraform.Value, error) {
	home, err := e.home.Get(ctx)
	if err != nil || home.Region == e.Region {
		return terraform.Value{}, err
	}
	b := e.out.Block("provider", "oci").Comment("IAM takes writes only in the home region.")
	b.Set("alias", terraform.String("home")).Set("region", terraform.String(home.Region))
	return terraform.Expression("oci.home"), nil
}

// declare adds a resource from the details of its Create request, and imports it if it has an id. It returns
// that id, or a placeholder.
func (e *export) declare(kind, name, id string, details any) (*terraform.Block, string) {
	b := e.out.Resource(kind, strings.ReplaceAll(name, "-", "_"))
	e.setArguments(b, oci.Convert[jsonObject](details))
	e.out.Import(b, id)
	id = cmp.Or(id, fmt.Sprint("ocid1.awaited.", e.id, ".", len(e.references)))
	e.references[id] = b.Ref("id")
	return b, id
}

// jsonObject is the body of a request, or an object in it.
type jsonObject map[string]json.RawMessage

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	ocid      = regexp.MustCompile(`ocid1\.[-\w.]+`)
)

func argumentName(field string) string {
	if field == "isEnabled" {
		return "enabled"
	}
	return strings.ToLower(wordStart.ReplaceAllString(field, "${1}_$2"))
}

// setArguments writes a request's fields as arguments and nested blocks.
func (e *export) setArguments(b *terraform.Block, body jsonObject) {
	for _, field := range cloudkit.SortedKeys(body) {
		var (
			text    string
			texts   []string
			entries cloudkit.Tags
			defined oci.DefinedTags
			object  jsonObject
			objects []jsonObject
		)
		name, raw := argumentName(field), body[field]
		decodes := func(into any) bool { return json.Unmarshal(raw, into) == nil }
		switch {
		case string(raw) == "null", string(raw) == "{}":
		case decodes(&text):
			b.Set(name, terraform.Optional(text, e.text))
		case decodes(&texts):
			b.Set(name, terraform.ListOf(texts, e.text))
		case name == "defined_tags" && decodes(&defined):
			b.Set(name, e.stringMap(oci.JoinTags(nil, defined)))
		case (name == "freeform_tags" || strings.HasSuffix(name, "metadata")) && decodes(&entries):
			b.Set(name, e.stringMap(entries))
		case decodes(&object):
			e.setArguments(b.Block(name), object)
		case decodes(&objects):
			for _, item := range objects {
				e.setArguments(b.Block(name), item)
			}
		default:
			// A number or a boolean.
			b.Set(name, terraform.Expression(string(raw)))
		}
	}
}

func (e *export) stringMap(entries map[string]string) terraform.Value {
	fields := map[string]terraform.Value{}
	for key, value := range entries {
		fields[key] = e.text(value)
	}
	return terraform.If(len(entries) > 0, terraform.Object(fields))
}

// text returns a string in which the OCID of any exported resource is replaced by a reference to it.
func (e *export) text(text string) terraform.Value {
	var parts []terraform.Value
	from := 0
	for _, match := range ocid.FindAllStringIndex(text, -1) {
		if reference, known := e.references[text[match[0]:match[1]]]; known {
			parts = append(parts, terraform.String(text[from:match[0]]), reference)
			from = match[1]
		}
	}
	return terraform.Join(append(parts, terraform.String(text[from:]))...)
}
