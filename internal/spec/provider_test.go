package spec_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

// acme is a made-up provider, with a section, a pool field, a default and a check.
var acme = &spec.Provider{
	Name:         "acme",
	Description:  "Run the cluster on Acme.",
	Features:     []spec.Feature{spec.OwnControlPlane, spec.MachineGroups, spec.MachineTypes, spec.PodRange},
	NewSection:   func() spec.Section { return new(acmeSection) },
	PoolInstance: spec.FieldsFrom(acmeInstance{Cores: 2}),
	SetDefaults:  func(c *spec.Cluster) { c.ControlPlane.Size = 1 },
	Starter:      "acme: {site: north}\n",
}

type acmeSection struct {
	Site string `json:"site" jsonschema:"required" jsonschema_description:"The data centre."`
}

type acmeInstance struct {
	Cores int `json:"cores,omitempty" instead:"it is a setting of acme" jsonschema_description:"The processors of each machine."`
}

func (s *acmeSection) Facts() spec.Facts { return spec.Facts{Region: s.Site} }

func (*acmeSection) Check(k *spec.Checker) {
	for _, pool := range k.Pools() {
		k.Require(pool.Get("cores"), spec.Decode[acmeInstance](pool.Extra).Cores%2 == 0, "cores must be even")
	}
}

const onAcme = head + "acme: {site: north}\n"

var withAcme = append(slices.Clone(spectest.Providers), acme)

func TestANewProviderHasItsOwnSectionFieldsAndDefaults(t *testing.T) {
	c, err := withAcme.Read("c.yaml", strings.NewReader(onAcme+"pools: {web: {machine: small}, big: {cores: 8}}"))
	if err != nil {
		t.Fatal(err)
	}
	same(t, c.Target(), "acme")
	same(t, spec.SectionOf[*acmeSection](c).Site, "north")
	same(t, c.ControlPlane.Size, 1)
	same(t, c.Pools["web"].Machine, "small")
	same(t, spec.Decode[acmeInstance](c.Pools["web"].Extra).Cores, 2)
	same(t, spec.Decode[acmeInstance](c.Pools["big"].Extra).Cores, 8)
}

func TestANewProviderGetsPositionedErrors(t *testing.T) {
	for file, want := range map[string]string{
		onAcme + "pools: {web: {cores: 3}}":  "5:22: cores must be even",
		onAcme + "pools: {web: {coers: 2}}":  `5:15: unknown key "coers"; did you mean "cores"?`,
		onAcme + "pools: {web: {spot: {}}}":  "5:15: spot does not apply on acme: it is a setting of AWS",
		onAcme + "pools: {web: {hosts: []}}": "5:15: hosts does not apply on acme: give a size instead",
		onLocal + "pools: {web: {cores: 2}}": "5:15: cores does not apply on local: it is a setting of acme",
		head + "acme: {}":                    "4:1: acme needs site",
	} {
		_, err := withAcme.Read("c.yaml", strings.NewReader(file))
		same(t, fmt.Sprint(err), "c.yaml:"+want)
	}
}

func TestANewProviderGetsASchemaAndAStarterFile(t *testing.T) {
	schema, err := withAcme.Schema()
	if err != nil || !strings.Contains(string(schema), "The data centre.") || !strings.Contains(string(schema), `"cores"`) {
		t.Errorf("the schema lacks acme's fields: %v", err)
	}
	starter, err := withAcme.Starter("acme", "shop", spec.Account{})
	if err != nil {
		t.Fatal(err)
	}
	if _, err := withAcme.Read("c.yaml", strings.NewReader(string(starter))); err != nil {
		t.Errorf("%v in:\n%s", err, starter)
	}
}

func TestUnknownStoredFieldsKeepTheirValuesAndOrder(t *testing.T) {
	type template struct {
		MaxPods int `json:"maxPods"`
		spec.Instance
		Tags map[string]string `json:"tags"`
	}
	const stored = `{"maxPods":9,"machine":"m","zebra":{"b":12345678901234567890,"a":[]},"cores":2,"tags":{"+instance":"x"}}`
	indented, err := json.MarshalIndent(json.RawMessage(stored), "", "  ")
	if err != nil {
		t.Fatal(err)
	}
	var decoded template
	decoded.Extra, err = spec.UnmarshalFlat(indented, &decoded)
	if err != nil {
		t.Fatal(err)
	}
	encoded, err := spec.MarshalFlat(decoded)
	if err != nil {
		t.Fatal(err)
	}
	same(t, string(encoded), stored)
}
