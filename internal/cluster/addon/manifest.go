package addon

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

type object = *unstructured.Unstructured

var (
	crdKind         = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
	namespaceKind   = schema.GroupKind{Kind: "Namespace"}
	pvcKind         = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	pvKind          = schema.GroupKind{Kind: "PersistentVolume"}
	podKind         = schema.GroupKind{Kind: "Pod"}
	jobKind         = schema.GroupKind{Group: "batch", Kind: "Job"}
	statefulSetKind = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
)

func kindOf(o object) schema.GroupKind { return o.GroupVersionKind().GroupKind() }

func isSecret(o object) bool { return kindOf(o) == schema.GroupKind{Kind: "Secret"} }

// readManifest reads a file, or the YAML and JSON files of a directory.
func readManifest(path, namespace string) (objects []object, _ error) {
	paths := []string{path}
	if entries, err := os.ReadDir(path); err == nil {
		paths = nil
		for _, entry := range entries {
			name := strings.ToLower(entry.Name())
			if slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) && !entry.IsDir() && name[0] != '.' {
				paths = append(paths, filepath.Join(path, entry.Name()))
			}
		}
	}
	for _, path := range paths {
		data, err := readFile(path)
		if err != nil {
			return nil, err
		}
		found, err := parseManifest(path, data, namespace)
		if err != nil {
			return nil, err
		}
		objects = append(objects, found...)
	}
	return objects, checkObjects(path, objects)
}

// checkObjects refuses duplicates, and an empty manifest, which is more likely a failed download than a request to delete everything.
func checkObjects(name string, objects []object) error {
	if len(objects) == 0 {
		return fmt.Errorf("%s has no objects", name)
	}
	seen := map[ref]bool{}
	for _, o := range objects {
		if seen[refOf(o)] {
			return fmt.Errorf("%s has %s %s twice", name, o.GetKind(), o.GetName())
		}
		seen[refOf(o)] = true
	}
	return nil
}

// parseManifest strictly parses a user's manifest. Every object gets a namespace, which Client.locate clears for cluster-scoped kinds.
func parseManifest(name string, data []byte, namespace string) ([]object, error) {
	text, err := normalizeText(name, data)
	if err != nil {
		return nil, err
	}
	objects, err := parseObjects(name, text, yaml.YAMLToJSONStrict)
	for _, o := range objects {
		if o.GetAPIVersion() == "" || o.GetName() == "" {
			return nil, fmt.Errorf("%s has a %s that lacks apiVersion or metadata.name", name, o.GetKind())
		}
		// The API would refuse these fields, which `kubectl get` adds.
		for _, field := range []string{"uid", "resourceVersion", "managedFields", "creationTimestamp", "generation"} {
			unstructured.RemoveNestedField(o.Object, "metadata", field)
		}
		o.SetNamespace(cmp.Or(o.GetNamespace(), namespace))
	}
	return objects, err
}

// parseRendered parses a chart's output, as leniently as Helm does.
func parseRendered(name, text string) ([]object, error) {
	return parseObjects(name, []byte(text), yaml.YAMLToJSON)
}

func parseObjects(name string, text []byte, convert func([]byte) ([]byte, error)) (objects []object, _ error) {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for number := 1; ; number++ {
		place := fmt.Sprintf("%s, document %d", name, number)
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			document, err = convert(document)
		}
		if err != nil {
			return nil, syntaxError(place, err, "valid YAML, or repeats a key")
		}
		if string(document) == "null" {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(document, nil, nil)
		if err != nil {
			return nil, fmt.Errorf("%s is not a Kubernetes object with apiVersion and kind", place)
		}
		if list, isList := decoded.(*unstructured.UnstructuredList); isList {
			for i := range list.Items {
				objects = append(objects, &list.Items[i])
			}
		} else {
			objects = append(objects, decoded.(object))
		}
	}
}

// asManifest writes each object as one line of JSON, so that no content looks like a document separator.
func asManifest(objects []object) string {
	var text strings.Builder
	for _, o := range objects {
		line, _ := json.Marshal(o) // it came from JSON
		fmt.Fprintf(&text, "---\n%s\n", line)
	}
	return text.String()
}

func secretsIn(objects []object) string {
	return asManifest(slices.DeleteFunc(slices.Clone(objects), func(o object) bool { return !isSecret(o) }))
}

// withoutSecrets keeps only the names of Secrets.
func withoutSecrets(objects []object) (lines []string) {
	for _, o := range objects {
		if isSecret(o) {
			lines = append(lines, refOf(o).String())
		} else {
			lines = append(lines, asManifest([]object{o}))
		}
	}
	return lines
}
