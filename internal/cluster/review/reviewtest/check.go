package reviewtest

import (
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// noChange matches the fields that change nothing in a cluster, so that a plan has no change for them.
var noChange = regexp.MustCompile(`^(?:` + strings.Join([]string{
	// These only say how drover behaves.
	`protect`, `infrastructure`, `notify\..*`, `maintenance\..*`, `pools\.web\.roll\..*`,
	// This one matters only if there is a load balancer for ingress.
	`pools\.web\.ingress`,
	// This one matters only if disks have a key.
	`(aws|eks)\.iam\.skipKeyGrants`,
	// `true` differs from the default only in what a refusal by AWS does.
	`eks\.ssh`,
}, "|") + `)$`)

// Target is a cluster on a provider's test double.
type Target struct {
	Provider *spec.Provider
	// Header has the keys that Plan and Up add to a file themselves, and Base has the rest.
	Header, Base Document
	// Plan must skip add-ons, since a field such as gpu implies a preset that would be downloaded.
	Plan func(Document) (*report.Plan, error)
	Up   func(Document)
}

// Check plans a change of every field that the target accepts by itself, first for a new cluster, and then for an existing one.
// It returns how many it has checked of each.
func (target Target) Check(t testing.TB) (ofNew, ofExisting int) {
	base, err := target.Plan(target.Base)
	if err != nil {
		t.Fatal(err)
	}
	type edit struct {
		path string
		Variant
	}
	var edits []edit
	for _, field := range Fields(target.Provider) {
		if slices.Contains([]string{"protect", "aws.region", "eks.region", "oke.region", "oke.compartment"}, field.Path) {
			// They are in the header.
			continue
		}
		// Add-ons need a repository, and the kubelet's many fields all take one way into a plan.
		if strings.HasPrefix(field.Path, "addons.") || strings.Contains(field.Path, ".kubelet.") && !strings.Contains(field.Path, "Reserved") {
			continue
		}
		i := slices.IndexFunc(field.Variants[:], target.isAnotherValidFile)
		if i < 0 {
			continue
		}
		plan, err := target.Plan(target.Base.With(field.Variants[i].Document))
		if err != nil {
			continue
		}
		edits = append(edits, edit{field.Path, field.Variants[i]})
		if text := outline.New(plan, false).String(); withoutIDs(text) == withoutIDs(outline.New(base, false).String()) {
			t.Errorf("%s does not change a new cluster's plan", field.Path)
		}
		// Without a pool, drover does a part of the same plan.
		if plan.Within(base) == nil && !noChange.MatchString(field.Path) && field.Path != "pools.web.enabled" {
			t.Errorf("a new cluster's saved plan approves another %s", field.Path)
		}
	}
	target.Up(target.Base)
	for _, e := range edits {
		plan, err := target.Plan(target.Base.With(e.Document))
		if err != nil {
			// It cannot change once the cluster exists.
			continue
		}
		ofExisting++
		switch text := outline.New(plan, false).String(); {
		case !plan.Differs() && !noChange.MatchString(e.path):
			t.Errorf("%s changes nothing", e.path)
		case plan.Differs() && !Shows(text, e.path, "+", e.Shown):
			t.Errorf("the plan for %s does not show %s:\n%s", e.path, e.Shown, text)
		}
	}
	return len(edits), ofExisting
}

func (target Target) isAnotherValidFile(v Variant) bool {
	read := func(d Document) (*spec.Cluster, error) {
		return spec.Providers{target.Provider}.Read("cluster.yaml", strings.NewReader(d.With(target.Header).String()))
	}
	base, _ := read(target.Base)
	file, err := read(target.Base.With(v.Document))
	return err == nil && !reflect.DeepEqual(settingsOf(base), settingsOf(file))
}

// settingsOf drops where a file was read from.
func settingsOf(file *spec.Cluster) (settings []any) {
	for _, f := range yamlpos.FieldsOf(reflect.TypeFor[spec.Cluster]()) {
		settings = append(settings, reflect.ValueOf(*file).FieldByIndex(f.Index).Interface())
	}
	return settings
}

var randomID = regexp.MustCompile(`drover-[a-z\d]{12}`)

func withoutIDs(text string) string { return randomID.ReplaceAllString(text, "") }

// Shows reports whether a plan's text has a value on a line with that sign. A field that is unset when it is
// false, or that takes its parent with it, is shown by the opposite sign.
func Shows(text, path, sign, value string) bool {
	if value == "" {
		return true
	}
	opposite := map[string]string{"+": "-", "-": "+"}[sign]
	key := path[strings.LastIndex(path, ".")+1:]
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		switch {
		case strings.HasPrefix(line, sign+" ") && strings.Contains(line, value):
			return true
		case value == "false" && strings.HasPrefix(line, opposite+" ") && strings.Contains(line, key):
			return true
		case value == "false" && key == "enabled" && strings.HasPrefix(line, "delete pool"):
			return true
		case sign == "+" && strings.HasPrefix(line, "create pool") && strings.Contains(line, "size "+value):
			return true
		}
	}
	return false
}
