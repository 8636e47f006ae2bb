package redact

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// File is a cluster file without its secrets.
type File struct {
	// Source is the file byte for byte if nothing is hidden. Otherwise it is written anew, with a
	// placeholder that drover refuses in the place of each secret.
	Source []byte
	// Hidden has the path of each value that was taken out.
	Hidden []string
	// Secrets are those values, for hiding them in other text.
	Secrets Secrets
	// Anchored are those that an alias may repeat under a key which does not give them away.
	Anchored Secrets
}

// Placeholder stands for a value, or for lines of a script.
var Placeholder = spec.Placeholder("hidden secret")

// field is how far a part of the file can be trusted.
type field int

const (
	// checked has a form that drover knows, such as a name or an id.
	checked field = iota
	// reference is under a key that says where a secret is kept.
	reference
	// freeForm is passed on to other software, under keys that the user chooses.
	freeForm
	// script is code, of which only the lines with a secret are hidden.
	script
	// secret is under a key that says so.
	secret
)

// fields has the keys below which drover no longer knows what a value is.
var fields = map[string]field{
	"values": freeForm, "settings": freeForm, "args": freeForm, "tags": freeForm,
	"cloudInit": script, "cloudInitParts": script, "metadata": script, "beforeDrain": script, "healthGate": script, "command": script,
}

// ClusterFile takes the secrets out of a cluster file that has been read without a problem.
func ClusterFile(source []byte) (File, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), source)
	if err != nil {
		return File{}, err
	}
	root, failure := yamlpos.ParseYAML(string(text))
	if failure != nil || root == nil {
		return File{}, errors.New("the file is not a YAML document")
	}
	f := newFinder()
	f.walk(root, nil, checked)
	var file File
	for _, node := range f.found {
		file.Hidden = append(file.Hidden, f.paths[node])
		hidden, rest := node.Value, Placeholder
		node.Style = 0
		if !f.whole[node] {
			hidden, rest = splitScript(node.Value)
		}
		file.Secrets.Add(hidden)
		file.Secrets.AddScript(hidden)
		if node.Anchor != "" && f.whole[node] {
			file.Anchored.Add(hidden)
		}
		node.Value = rest
		node.Tag = "!!str"
	}
	// The text is searched, and not the tree, from which the parser drops some comments.
	lines := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\r' || r == '\n' })
	inComment := false
	for i, line := range lines {
		_, comment, _ := strings.Cut(line, "#")
		value := commentedValue(lines, i)
		file.Secrets.insert(value)
		inComment = inComment || value != "" || commentHasSecret(comment)
	}
	if len(file.Hidden) == 0 && !inComment {
		file.Source = source
		return file, nil
	}
	if hideComments(root, file.Secrets) || len(file.Hidden) == 0 {
		file.Hidden = append(file.Hidden, "comments")
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	if err := encoder.Encode(root); err != nil {
		return file, err
	}
	err = encoder.Close()
	file.Source = out.Bytes()
	return file, err
}

// IsSecretField reports whether ClusterFile would hide any of a value, given as JSON, under a dotted name such as tags.team.
func IsSecretField(name, value string) bool {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(value), &document); err != nil {
		return true
	}
	path := strings.Split(name, ".")
	// Below these fields, the rest is one key that the user chose, which may have dots.
	if i := slices.IndexFunc(path[:len(path)-1], func(key string) bool { return fields[key] != checked || key == "taints" }); i >= 0 {
		path = append(path[:i+1], strings.Join(path[i+1:], "."))
	}
	f := newFinder()
	for _, node := range document.Content {
		for _, key := range slices.Backward(path) {
			node = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{{Value: key}, node}}
		}
		f.walk(node, nil, checked)
	}
	return len(f.found) > 0
}

// finder collects the scalars that may be secrets. It follows aliases, so it finds one that is
// written in a harmless place and used in another.
type finder struct {
	found []*yaml.Node
	paths map[*yaml.Node]string
	// whole has those that are not only used as a script.
	whole map[*yaml.Node]bool
}

func newFinder() finder { return finder{paths: map[*yaml.Node]string{}, whole: map[*yaml.Node]bool{}} }

func (f *finder) walk(node *yaml.Node, path []string, kind field) {
	node = resolve(node)
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			key := resolve(pair[0]).Value
			f.walk(pair[1], append(path, key), fieldUnder(node, key, resolve(pair[1]), path, kind))
		}
	case yaml.SequenceNode:
		var words []string
		for _, item := range node.Content {
			words = append(words, resolve(item).Value)
		}
		// In a command, the word that gives a secret away may be another than the secret.
		arguments := slices.DeleteFunc(slices.Clone(words), func(word string) bool { return strings.Contains(word, "\n") })
		commandHasSecret := kind == script && scriptHasSecret(strings.Join(arguments, " "))
		for i, item := range node.Content {
			itemKind := kind
			followsSecretFlag := i > 0 && kind == freeForm && isSecretFlag(words[i-1])
			if i > 0 && commandHasSecret || followsSecretFlag {
				itemKind = secret
			}
			f.walk(item, append(path, strconv.Itoa(i)), itemKind)
		}
	default:
		if !isSecret(node, path, kind) {
			return
		}
		f.whole[node] = f.whole[node] || kind != script
		if _, known := f.paths[node]; !known {
			f.found = append(f.found, node)
			f.paths[node] = strings.Join(path, ".")
		}
	}
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

// fieldUnder returns the kind of a map's value. path and kind are the map's.
func fieldUnder(parent *yaml.Node, key string, value *yaml.Node, path []string, kind field) field {
	if kind == reference {
		return kind
	}
	if kind == checked {
		// These keys are names that the user chose, and not fields.
		isPoolOrAddon := len(path) == 1 && (path[0] == "pools" || path[0] == "addons")
		if isPoolOrAddon || slices.Contains(path, "labels") || slices.Contains(path, "taints") {
			return checked
		}
		return fields[key]
	}
	sibling := func(name string) string {
		for pair := range slices.Chunk(parent.Content, 2) {
			if pair[0].Value == name {
				return resolve(pair[1]).Value
			}
		}
		return ""
	}
	isSelector := key == "key" && sibling("operator")+sibling("effect") != ""
	isVariable := key == "value" && (isSecretName(sibling("name")) || authSection().MatchString(path[len(path)-1]))
	inSecretObject := (key == "data" || key == "stringData") && sibling("kind") == "Secret"
	// A chart's auth is often a section, whose own keys say which values are secret.
	isSection := value.Kind == yaml.MappingNode && authSection().MatchString(key) && !strongWord().MatchString(key)
	switch {
	case kind == secret:
	case namesSecretElsewhere(key):
		return reference
	case isSelector, isSection:
	case key == "command" && value.Kind != yaml.MappingNode:
		return script
	case isVariable, inSecretObject, isSecretName(key):
		return secret
	}
	return kind
}

func isSecret(node *yaml.Node, path []string, kind field) bool {
	key, text := path[len(path)-1], node.Value
	switch {
	case text == "", text == "true", text == "false", node.Tag == "!!null", node.Tag == "!!bool":
		return false
	case kind == secret:
		return true
	case kind == script, kind == freeForm && strings.Contains(text, "\n"):
		return scriptHasSecret(text)
	case issuer().MatchString(key) && urlPattern().FindString(text) == text:
		return hasCredential(text, urlGrantsAccess) // its path has a tenant's id
	case hasCredential(text, urlHasSecret):
		return true
	case kind == freeForm:
		return valueHasSecret(key, text)
	}
	return false
}

// hideComments reports whether it hid any.
func hideComments(node *yaml.Node, secrets Secrets) (hid bool) {
	if node.Tag == "!!merge" {
		node.Tag = "" // the encoder would write it out
	}
	for _, comment := range []*string{&node.HeadComment, &node.LineComment, &node.FootComment} {
		// The whole block goes, since a secret may have several lines.
		if commentHasSecret(*comment) || secrets.Hide(*comment) != *comment {
			*comment = "# " + Hidden
			hid = true
		}
	}
	for _, child := range node.Content {
		hid = hideComments(child, secrets) || hid
	}
	return hid
}
