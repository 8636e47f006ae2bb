package spec

import (
	"bytes"
	_ "embed"
	"fmt"
	"text/template"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

//go:embed starter.yaml.tmpl
var starterTemplate string

// Account is where the user's cloud credentials point. Either field may be empty.
type Account struct{ ID, Region string }

// Starter returns a commented file for a new cluster. Read accepts it as it is, unless it has a yamlpos.RangePlaceholder.
func (ps Providers) Starter(target TargetName, name string, account Account) ([]byte, error) {
	provider := ps.Find(target)
	if provider == nil {
		return nil, fmt.Errorf("unknown target %s: choose %s", yamlpos.Quote(string(target)), yamlpos.OneOf(ps.Names()))
	}
	k := Checker{Checker: yamlpos.NewChecker("")}
	k.checkName(yamlpos.Position{}, "cluster", name)
	if err := k.Err(); err != nil {
		return nil, err
	}
	starter, err := template.New("starter").Parse(starterTemplate + `{{define "section"}}` + provider.Starter + `{{end}}`)
	if err != nil {
		return nil, fmt.Errorf("parse the starter file's template: %w", err)
	}
	if !IsRegion(account.Region) {
		account.Region = ""
	}
	var file bytes.Buffer
	err = starter.Execute(&file, struct {
		Provider         *Provider
		Defaults         *Cluster
		Name, QuotedName string
		Account          Account
		Oldest, Newest   int
	}{provider, provider.defaultCluster(), name, yamlpos.FormatScalar(name, 0), account, component.OldestMinor, component.NewestMinor})
	if err != nil {
		return nil, fmt.Errorf("write the starter file for %s: %w", target, err)
	}
	return file.Bytes(), nil
}
