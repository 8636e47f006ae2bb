// Package importer turns Terraform and CloudFormation into a cluster file.
//
// Rules mark each attribute that they account for, and whatever is left is reported as not
// understood. So a rule may use a value only by carrying it over or by saying why it does not.
package importer

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

const maxPools = 200

// Result is a cluster file, and the account of how it came about.
type Result struct {
	File    []byte
	Notes   []Note
	Outcome string // what `up` would do with the file
}

// Conversion is one import under way.
type Conversion struct {
	*source.Config
	draft
	Target  spec.TargetName
	notes   []Note
	noted   map[Note]bool
	Outcome string
	name    *source.Value // the cluster's, as first found
	pools   map[string]bool
}

// Import reads the input and applies the rules.
func Import(in source.Input) (*Result, error) {
	config, err := source.Read(in)
	if err != nil {
		return nil, err
	}
	c := &Conversion{Config: config, noted: map[Note]bool{}, pools: map[string]bool{}}
	switch {
	case c.isAWSExport():
		c.awsExport()
	case len(c.Filter(isOKEModule)) > 0:
		c.start(spec.TargetOKE)
		c.okeModule(c.Filter(isOKEModule)[0])
	case len(c.Filter(belongsToOKE)) > 0:
		c.start(spec.TargetOKE)
		c.okeResources()
	case len(c.Filter(isEquinixModule)) > 0:
		c.start(spec.TargetMetal)
		c.equinix(c.Filter(isEquinixModule))
	case len(c.Filter(belongsToEKS)) > 0:
		c.start(spec.TargetEKS)
		c.eks()
	case len(c.OfType(groupTypes...))+len(c.OfType(instanceTypes...)) > 0:
		c.start(spec.TargetAWS)
		c.aws()
	default:
		return nil, fmt.Errorf("%s: nothing here describes machines: there is no Auto Scaling group, instance, EKS or OKE cluster or pool, "+
			"and no call to the EKS, OKE or Equinix module", in.Files[0].Name)
	}
	if c.Full() {
		return nil, fmt.Errorf("%s: the result is too large: the limits are %d pools and 1 MiB", in.Files[0].Name, maxPools)
	}
	c.nameCluster()
	c.accountForTheRest()
	file, err := c.render(c.Outcome)
	if err != nil {
		return nil, err
	}
	if _, err := spec.Read("cluster.yaml", bytes.NewReader(file)); err != nil {
		problems, _ := errors.AsType[spec.Problems](err)
		for _, p := range problems {
			c.Note(ToFix, source.Position{File: p.File, Line: p.Line}, "%s", p.Message)
		}
	}
	return &Result{File: file, Notes: sorted(c.notes), Outcome: c.Outcome}, nil
}

func (c *Conversion) start(target spec.TargetName) {
	c.Target = target
	c.Write("apiVersion", spec.APIVersion)
	c.Write("kind", spec.Kind)
	c.Write("name", "")
	c.node([]string{string(target)})
}

func (c *Conversion) Filter(matches func(*source.Resource) bool) []*source.Resource {
	return slices.DeleteFunc(slices.Clone(c.Resources), func(r *source.Resource) bool { return !matches(r) })
}

func (c *Conversion) OfType(types ...string) []*source.Resource {
	return c.Filter(func(r *source.Resource) bool { return slices.Contains(types, r.Type) })
}

// RefersTo reports whether a value refers to a resource, or holds its id or name.
func RefersTo(v *source.Value, r *source.Resource) bool {
	if v.String() == "" {
		return false
	}
	return v.Ref == r.Address || slices.ContainsFunc([]string{"id", "name", "launch_template_name"}, func(key string) bool { return r.Get(key).String() == v.Text })
}

// Find returns the resource that an attribute of another one names, or nil.
func (c *Conversion) Find(from *source.Resource, v *source.Value, types ...string) *source.Resource {
	found := c.Filter(func(r *source.Resource) bool { return slices.Contains(types, r.Type) && RefersTo(v, r) })
	if len(found) == 0 && v.Unresolved() {
		found = slices.DeleteFunc(c.OfType(types...), func(r *source.Resource) bool {
			return !slices.Contains(from.References, r.Address) && !slices.Contains(from.References, source.Unindexed(r.Address)) && v.Ref != source.Unindexed(r.Address) &&
				source.Unindexed(v.Ref) != r.Address
		})
	}
	if len(found) != 1 {
		return nil
	}
	return found[0]
}

// CallsModule reports whether a resource is a call to a module whose source has any of the texts.
func CallsModule(r *source.Resource, texts ...string) bool {
	return r.Type == "module" && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(r.Get("source").String(), text) })
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// DNSLabel makes a name fit for a cluster or a pool.
func DNSLabel(name string) string {
	const most = 32
	name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return strings.TrimRight(name[:min(len(name), most)], "-")
}

func (c *Conversion) SuggestName(name *source.Value) {
	if c.name.String() == "" || c.name.Unresolved() && name.String() != "" && !name.Unresolved() {
		c.name = name
	}
}

func (c *Conversion) nameCluster() {
	name := c.name.String()
	if !c.name.Unresolved() {
		name = DNSLabel(name)
	}
	if name == "" {
		name = spec.Placeholder("the name of the cluster")
	} else if name != c.name.Text {
		c.Note(Changed, c.name.At, "the cluster is named %s, since drover's names are DNS labels of at most 32 characters", name)
	}
	c.Write("name", name)
}

// Pool starts a pool with a name that no other has.
func (c *Conversion) Pool(r *source.Resource, label string) Section {
	name := label
	if !spec.HasPlaceholder(label) {
		name = DNSLabel(label)
	}
	for n := 1; name == "" || c.pools[name] || slices.Contains([]string{"control-plane", "etcd", "bastion"}, name); n++ {
		name = strings.TrimPrefix(fmt.Sprintf("%.24s-%d", DNSLabel(label), n), "-")
	}
	c.pools[name] = true
	s := c.Section(r, "pools", name)
	c.node(s.Path)
	if r.UnresolvedCount != nil && !slices.Contains(instanceTypes, r.Type) && r.Get("worker_pools|eks_managed_node_groups|self_managed_node_groups") == nil {
		s.Put("enabled", r.UnresolvedCount.Text, r.UnresolvedCount)
	}
	return s
}

// Full reports whether the result is past its limits, so that rules may stop.
func (c *Conversion) Full() bool { return len(c.pools) > maxPools || c.weight > spec.MaxFileSize }

func (c *Conversion) accountForTheRest() {
	for _, remark := range c.Skipped {
		c.Note(NotUnderstood, remark.At, "%s", remark.Text)
	}
	for _, r := range c.Resources {
		if !r.AnyUsed() {
			c.Note(NotUnderstood, r.At, "%s", describe(r))
			continue
		}
		if r.UnresolvedCount != nil {
			c.Note(Changed, r.UnresolvedCount.At, "%s is read as if there were one, since its count or condition is unresolved", r.Address)
		}
		if c.FromShowJSON { // These are nobody's choice.
			for _, key := range []string{"id", "arn", "tags_all"} {
				r.Get(key).MarkUsed()
			}
		}
		r.VisitUnused(r.Address, func(path string, part *source.Value) { c.Note(NotUnderstood, part.At, "%s", path) })
	}
	for _, record := range c.carried {
		c.Note(Carried, record.from.At, "%s → %s", record.from.Address, record)
	}
}

func describe(r *source.Resource) string {
	if strings.Contains(r.Address, r.Type) {
		return r.Address
	}
	return r.Address + " (" + r.Type + ")"
}
