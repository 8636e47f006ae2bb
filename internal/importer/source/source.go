// Package source reads Terraform, the output of `terraform show -json` and CloudFormation into one
// model of resources. It runs nothing, and opens only the files that it is given.
package source

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/drover-project/drover/internal/spec"
)

const (
	maxInput     = 16 << 20 // of all files together
	maxFileSize  = 1 << 20  // of one file that is not JSON
	maxDepth     = 64
	maxResources = 5000
	// maxExpanded bounds the work of expanding variables, aliases and counts. Each value costs the
	// length of its text plus valueOverhead.
	maxExpanded   = 64 << 20
	valueOverhead = 32
)

// File is one input file.
type File struct {
	Name    string
	Content []byte
}

// Input is the files and variables to import.
type Input struct {
	Files    []File            // at least one
	VarFiles []File            // later ones win
	Vars     map[string]string // variables or parameters, which win over VarFiles
}

// Schema is what the importer needs to know about Terraform's cloud providers.
type Schema struct {
	// Providers are those whose configuration is read.
	Providers []string
	// PlanAttributes become placeholders if a plan does not know them yet. Other unknown
	// attributes are the cloud's own defaults, and are left out.
	PlanAttributes []string
	// NameAttributes hold a resource's name, as "name" does.
	NameAttributes []string
	// ComputedAttributes are set by Terraform, and so are not reported as left out.
	ComputedAttributes []string
}

// Resource is a resource or a call to a module, after count and for_each.
type Resource struct {
	*Value
	Type            string   // such as aws_instance, AWS::EC2::Instance or module
	Label           string   // the name that its author gave it
	Address         string   // such as aws_instance.web[0]
	UnresolvedCount *Value   // its count or condition, if that could not be resolved
	References      []string // in a plan, the addresses that its configuration names
}

// CallsModule reports whether the resource is a call to a module whose source contains any of the texts.
func (r *Resource) CallsModule(texts ...string) bool {
	return r.Type == "module" && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(r.Get("source").String(), text) })
}

// IgnoresChanges reports whether lifecycle.ignore_changes covers an attribute.
func (r *Resource) IgnoresChanges(attribute string) bool {
	return slices.ContainsFunc(r.Get("lifecycle.ignore_changes").List(), func(v *Value) bool {
		return strings.Contains(v.Text, attribute) || v.Text == spec.Placeholder("all") || v.Text == "*"
	})
}

// exportOutput is the output in which `drover export` puts the fields that no resource holds.
const exportOutput = "drover"

// Config is what the files describe.
type Config struct {
	Resources    []*Resource
	Providers    []*Value // Terraform's provider blocks, except those with an alias
	Region       *Value   // of Terraform's provider
	Export       *Value   // the value of exportOutput
	FromShowJSON bool     // if set, a value may be a computed default that nobody wrote
	Skipped      []*Value // a description of each part that was not read
}

// reader holds what the formats share: the result, and the limits.
type reader struct {
	Config
	schema   Schema
	vars     map[string]string
	usedVars map[string]bool
	cost     int
	err      error
}

func (r *reader) fail(at Position, format string, args ...any) {
	if r.err == nil {
		r.err = fmt.Errorf("%s: %s", at, fmt.Sprintf(format, args...))
	}
}

func (r *reader) skip(at Position, format string, args ...any) {
	r.Skipped = append(r.Skipped, Literal(at, fmt.Sprintf(format, args...)))
}

// charge adds to the cost of the input, and reports whether reading may continue.
func (r *reader) charge(at Position, size int) bool {
	r.cost += size + valueOverhead
	if r.cost > maxExpanded {
		r.fail(at, "the input expands too far: the limit is %d MiB", maxExpanded>>20)
	}
	return r.err == nil
}

func (r *reader) checkDepth(at Position, depth int) bool {
	if depth > maxDepth {
		r.fail(at, "the nesting is too deep: the limit is %d levels", maxDepth)
	}
	return r.err == nil
}

func (r *reader) add(resource *Resource) {
	r.Resources = append(r.Resources, resource)
	if len(r.Resources) > maxResources {
		r.fail(resource.At, "there are too many resources: the limit is %d", maxResources)
	}
}

// Load reads a file, or a directory's Terraform with the variable files that Terraform would load.
func Load(path string, varFiles []string) (Input, error) {
	var in Input
	var automatic []string
	names := []string{path}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		entries, err := os.ReadDir(path)
		if err != nil {
			return in, err
		}
		names = matchingFiles(path, entries, "*.tf", "*.tf.json")
		if len(names) == 0 {
			return in, fmt.Errorf("%s has no .tf file; name a CloudFormation template or JSON file itself", path)
		}
		automatic = slices.Concat(matchingFiles(path, entries, "terraform.tfvars", "terraform.tfvars.json"),
			matchingFiles(path, entries, "*.auto.tfvars", "*.auto.tfvars.json"))
	}
	room := int64(maxInput)
	for i, name := range slices.Concat(names, automatic, varFiles) {
		content, err := readAtMost(name, room+1)
		if err != nil {
			return in, err
		}
		room -= int64(len(content))
		if room < 0 {
			return in, fmt.Errorf("%s: the input is too large: the limit is %d MiB in all", name, maxInput>>20)
		}
		if i < len(names) {
			in.Files = append(in.Files, File{name, content})
		} else {
			in.VarFiles = append(in.VarFiles, File{name, content})
		}
	}
	return in, nil
}

func matchingFiles(dir string, entries []os.DirEntry, patterns ...string) (paths []string) {
	for _, entry := range entries {
		for _, pattern := range patterns {
			if matches, _ := filepath.Match(pattern, entry.Name()); matches && !entry.IsDir() && entry.Name()[0] != '.' {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

func readAtMost(name string, limit int64) ([]byte, error) {
	if name == "-" {
		return io.ReadAll(io.LimitReader(os.Stdin, limit))
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// Read detects the format from the content, and resolves every value that it can.
func Read(in Input, schema Schema) (*Config, error) {
	r := &reader{schema: schema, vars: in.Vars, usedVars: map[string]bool{}}
	first := in.Files[0]
	switch text := r.decode(first); {
	case r.err != nil:
	case len(in.Files) > 1 || strings.HasSuffix(first.Name, ".tf") || strings.HasSuffix(first.Name, ".tf.json"):
		r.readTerraform(in)
	case isJSON(text) || strings.HasSuffix(first.Name, ".json"):
		r.readDocument(r.parseJSON(first.Name, text), in.VarFiles)
	case regexp.MustCompile(`(?m)^["']?(Resources|AWSTemplateFormatVersion)["']? *:`).MatchString(text):
		r.readDocument(r.parseYAML(first.Name, text), in.VarFiles)
	default:
		r.readTerraform(in)
	}
	if r.err != nil {
		return nil, r.err
	}
	for _, name := range slices.Sorted(maps.Keys(in.Vars)) {
		if !r.usedVars[name] {
			return nil, fmt.Errorf("--var %q: the input has no such variable or parameter", name)
		}
	}
	return &r.Config, nil
}

func (r *reader) readDocument(root *Value, varFiles []File) {
	switch {
	case r.err != nil:
	case len(varFiles) > 0:
		r.fail(root.At, "--var-file is for Terraform's own files; give a template's parameters with --var")
	case root.Field("Resources") != nil:
		r.readCloudFormation(root)
	case root.Field("format_version") != nil:
		r.readShowJSON(root)
	default:
		r.fail(root.At, "this is neither a CloudFormation template nor the output of `terraform show -json`; for a state file, run that command")
	}
}

func isJSON(text string) bool { return strings.HasPrefix(strings.TrimSpace(text), "{") }

// decode returns a file as UTF-8 with LF line ends, and with a title on its first line blanked.
func (r *reader) decode(file File) string {
	start := Position{file.Name, 1}
	decoded, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), file.Content)
	if err != nil || !utf8.Valid(decoded) || slices.Contains(decoded, 0) {
		r.fail(start, "the file is not UTF-8, or UTF-16 with a byte-order mark; save it as UTF-8")
		return ""
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(decoded))
	// A title is a first line with no bracket, quote or equals sign.
	if title := regexp.MustCompile(`^(\s*)([\pL\pN.][^\n{}\[\]="]*)\n`).FindStringSubmatch(text); title != nil {
		isKey := regexp.MustCompile(`^(AWSTemplateFormatVersion|Description|Metadata|Parameters|Rules|Mappings|Conditions|Transform|Resources|Outputs) *:`)
		if !isKey.MatchString(title[2]) {
			text = title[1] + text[len(title[0])-1:]
		}
	}
	if len(text) > maxFileSize && !isJSON(text) {
		r.fail(start, "the file is too large: the limit is %d MiB, except for JSON", maxFileSize>>20)
	}
	return text
}
