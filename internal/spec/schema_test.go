package spec_test

import (
	"bytes"
	"fmt"
	"reflect"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/spec/spectest"
)

// validate checks a file against the schema, as an editor would.
func validate(t *testing.T, file string) error {
	t.Helper()
	encoded, err := spectest.Providers.Schema()
	if err != nil {
		t.Fatal(err)
	}
	document, err := jsonschema.UnmarshalJSON(bytes.NewReader(encoded))
	if err != nil {
		t.Fatal(err)
	}
	compiler := jsonschema.NewCompiler()
	if err := compiler.AddResource("schema.json", document); err != nil {
		t.Fatal(err)
	}
	schema, err := compiler.Compile("schema.json")
	if err != nil {
		t.Fatal(err)
	}
	var value any
	if err := yaml.Unmarshal([]byte(file), &value); err != nil {
		t.Fatal(err)
	}
	return schema.Validate(withTextKeys(value))
}

func withTextKeys(value any) any {
	v := reflect.ValueOf(value)
	if v.Kind() != reflect.Map {
		return value
	}
	object := map[string]any{}
	for key, child := range v.Seq2() {
		object[fmt.Sprint(key)] = withTextKeys(child.Interface())
	}
	return object
}

func TestTheSchemaAcceptsWhatReadAccepts(t *testing.T) {
	files := []string{
		sample(t, "aws.yaml"), sample(t, "local.yaml"), sample(t, "metal.json"), onLocal, onLocal + "pools:",
		fullAPIServer(t), inAPIServer("audit:"), inPool("kubernetes: 1.33", "repair: false", "repairAfter: 1m") + "backup: {every: 0, keep: 3}",
		inPool("labels:", "taints:", "roll:"), head + private + "eks: {region: eu-west-1, account: 012345670123}",
	}
	for _, target := range spectest.Providers.Names() {
		files = append(files, starter(t, target, "shop"))
	}
	for _, file := range files {
		mustRead(t, file)
		if err := validate(t, file); err != nil {
			t.Errorf("%v\nthe file:\n%s", err, file)
		}
	}
}

func TestTheSchemaCatchesMistakes(t *testing.T) {
	for _, file := range []string{
		head, onLocal + "metal:", "local:", head + "aws:", head + "local: {ports: {80: 80}}", inPool("sise: 1"), inPool("size: x"),
		inAPIServer("oidc: {clientID: a}"), inAPIServer("audit: {keepDays: 0}"), onLocal + "backup: {keep: 0}",
		inPool("size: -1"), inPool("roll: {soak: 5}"), inPool("taints: [a]"), inPool("kubelet: {cpuManagerPolicy: x}"),
	} {
		if validate(t, file) == nil {
			t.Errorf("accepted:\n%s", file)
		}
	}
}
