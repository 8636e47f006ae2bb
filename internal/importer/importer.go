// Package importer turns Terraform and CloudFormation into a cluster file.
//
// Each provider supplies its own Rules. They mark each attribute that they handle, and every other
// attribute is reported as not understood. So a rule must either copy a value or say why it does not.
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

// Rules convert one provider's resources.
type Rules struct {
	source.Schema
	// Provider is the one that the file is written for.
	Provider *spec.Provider
	// Matches reports whether a resource makes these rules apply. Inputs describes such resources.
	Matches func(*source.Resource) bool
	Inputs  string
	// Priority is at least 1. Of several rules that match, the highest wins.
	Priority int
	Convert  func(*Conversion)
	// ConvertExport, if set, is used for the output of `drover export terraform` for this provider.
	ConvertExport func(*Conversion)
}

// Result is a cluster file, and the report on its conversion.
type Result struct {
	File    []byte
	Notes   []Note
	Outcome string // what `up` would do with the file
}

// Conversion is an import in progress.
type Conversion struct {
	*source.Config
	Rules       Rules
	Outcome     string        // what `up` would do with the file
	ClusterName *source.Value // the best of the suggested names so far

	draft
	notes map[Note]int // the order in which each was added, from 1
	pools map[string]bool
}

// Import reads the input and applies the rules that match it.
func Import(in source.Input, all ...Rules) (*Result, error) {
	var schema source.Schema
	var inputs []string
	for _, rules := range all {
		schema.Providers = append(schema.Providers, rules.Providers...)
		schema.PlanAttributes = append(schema.PlanAttributes, rules.PlanAttributes...)
		inputs = append(inputs, rules.Inputs)
	}
	config, err := source.Read(in, schema)
	if err != nil {
		return nil, err
	}
	c := &Conversion{Config: config, notes: map[Note]int{}, pools: map[string]bool{}}
	if !c.chooseRules(all) {
		return nil, fmt.Errorf("%s: nothing here describes machines: there is no %s", in.Files[0].Name, strings.Join(inputs, "; no "))
	}
	c.SetLiteral("apiVersion", spec.APIVersion)
	c.SetLiteral("kind", spec.Kind)
	c.SetLiteral("name", "")
	c.EnsureNode(string(c.Rules.Provider.Name))
	c.Rules.Convert(c)
	if c.TooLarge() {
		return nil, fmt.Errorf("%s: the result is too large: the limits are %d pools and 1 MiB", in.Files[0].Name, maxPools)
	}
	c.nameCluster()
	c.reportRemaining()
	file, err := c.render(c.Outcome)
	if err != nil {
		return nil, err
	}
	_, err = spec.Providers{c.Rules.Provider}.Read("cluster.yaml", bytes.NewReader(file))
	problems, _ := errors.AsType[spec.Problems](err)
	for _, p := range problems {
		c.Note(ToFix, source.Position{File: p.File, Line: p.Line}, "%s", p.Message)
	}
	return &Result{File: file, Notes: c.sortedNotes(), Outcome: c.Outcome}, nil
}

// chooseRules prefers the rules of the provider that an export names, and reports whether any match.
func (c *Conversion) chooseRules(all []Rules) (found bool) {
	for _, rules := range all {
		if rules.ConvertExport != nil && c.Export.Get("target").Is(string(rules.Provider.Name)) {
			c.Rules = rules
			c.Rules.Convert = rules.ConvertExport
			return true
		}
		if rules.Priority > c.Rules.Priority && slices.ContainsFunc(c.Resources, rules.Matches) {
			c.Rules, found = rules, true
		}
	}
	return found
}

var notInLabel = regexp.MustCompile(`[^a-z0-9]+`)

// DNSLabel converts a name to a valid name for a cluster or a pool.
func DNSLabel(name string) string {
	const maxLength = 32
	name = strings.Trim(notInLabel.ReplaceAllString(strings.ToLower(name), "-"), "-")
	return strings.TrimRight(name[:min(len(name), maxLength)], "-")
}

// SuggestName offers a name for the cluster. The first resolved one wins.
func (c *Conversion) SuggestName(name *source.Value) {
	if c.ClusterName.String() == "" || c.ClusterName.Unresolved() && name.Resolved() != "" {
		c.ClusterName = name
	}
}

func (c *Conversion) nameCluster() {
	name := c.ClusterName.String()
	if !c.ClusterName.Unresolved() {
		name = DNSLabel(name)
	}
	if name == "" {
		name = spec.Placeholder("the name of the cluster")
	} else if name != c.ClusterName.Text {
		c.Note(Changed, c.ClusterName.At, "the cluster is named %s, since drover's names are DNS labels of at most 32 characters", name)
	}
	c.SetLiteral("name", name)
}

// AddPool starts a pool with a unique name.
func (c *Conversion) AddPool(r *source.Resource, label string) Section {
	name := label
	if !spec.HasPlaceholder(label) {
		name = DNSLabel(label)
	}
	for n := 1; name == "" || c.pools[name] || slices.Contains([]string{"control-plane", "etcd", "bastion"}, name); n++ {
		name = strings.TrimPrefix(fmt.Sprintf("%.24s-%d", DNSLabel(label), n), "-")
	}
	c.pools[name] = true
	c.EnsureNode("pools", name)
	return c.Section(r, "pools", name)
}

// AddConditionalPool starts a pool that is enabled only if its resource exists.
func (c *Conversion) AddConditionalPool(r *source.Resource, label string) Section {
	s := c.AddPool(r, label)
	s.Set("enabled", r.UnresolvedCount)
	return s
}

// TooLarge reports whether the result exceeds its limits, in which case rules should stop.
func (c *Conversion) TooLarge() bool { return len(c.pools) > maxPools || c.size > spec.MaxFileSize }
