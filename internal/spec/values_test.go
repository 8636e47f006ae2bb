package spec_test

import (
	"encoding/json"
	"testing"

	"github.com/drover-project/drover/internal/spec"
)

func TestValuesHaveTheTypesThatHelmGivesThem(t *testing.T) {
	for written, want := range map[string]spec.Values{
		`{b: [1, 1.5, True, ~], a: {c: text}}`:                       `{"a":{"c":"text"},"b":[1,1.5,true,null]}`,
		`{a: "1", b: 'true', c: "no", d: 1.2.3, e: 2027-01-01}`:      `{"a":"1","b":"true","c":"no","d":"1.2.3","e":"2027-01-01"}`,
		`{mode: 0644, hex: 0x10, plus: +1, half: .5, inf: .inf}`:     `{"half":0.5,"hex":16,"inf":".inf","mode":420,"plus":1}`,
		`{account: 012345678901, big: 12345678901234567890123}`:      `{"account":"012345678901","big":12345678901234567890123}`,
		`{a: &shared {b: 1}, c: {<<: *shared, d: 2}, e: {}, f: [] }`: `{"a":{"b":1},"c":{"b":1,"d":2},"e":{},"f":[]}`,
		`{}`: ``,
	} {
		same(t, mustRead(t, withAddon("a: {chart: c, values: "+written+"}")).Addons["a"].Values, want)
	}
	refused(t, withAddon("a: {chart: c, values: {enabled: no}}"), "6:35: write true or false, or quote it")
	refused(t, withAddon("a: {chart: c, values: [a]}"), "6:17: must be a map")
}

func TestValuesMergeMapByMap(t *testing.T) {
	for _, c := range [][3]spec.Values{
		{`{"a":{"b":1},"l":[1]}`, `{"a":{"b":0,"c":2},"l":[2,3],"z":1}`, `{"a":{"b":1,"c":2},"l":[1],"z":1}`},
		{`{"a":null}`, `{"a":{"b":1}}`, `{"a":null}`},
		{`{"a":{"b":1}}`, `{"a":"text"}`, `{"a":{"b":1}}`},
		{`{"a":{}}`, `{"a":{"b":1}}`, `{"a":{"b":1}}`},
		{``, `{"a":1}`, `{"a":1}`},
		{`{"a":1}`, ``, `{"a":1}`},
	} {
		same(t, c[0].Over(c[1]), c[2])
	}
}

func TestValuesSurviveEncodingJSON(t *testing.T) {
	for _, values := range []spec.Values{``, `{"a":[1]}`} {
		text, err := json.Marshal(values)
		var again spec.Values
		if err != nil || json.Unmarshal(text, &again) != nil || again != values {
			t.Errorf("%q became %q: %v", values, again, err)
		}
	}
}
