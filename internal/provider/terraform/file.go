// Package terraform writes HCL, and escapes every string that it is given.
package terraform

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclwrite"
)

// File is a configuration. Its blocks appear in the order in which they were added, and then the imports.
type File struct {
	entries, imports []*Block
	addresses        map[string]bool
}

// Block is a block, or a comment between blocks.
type Block struct {
	header, address string
	comment         string
	attributes      []Value
	blocks          []*Block
}

// Comment adds a comment between blocks, such as a heading.
func (f *File) Comment(text string) { f.entries = append(f.entries, &Block{comment: comment(text)}) }

func comment(text string) string {
	var lines strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(text, "\r", "")) {
		lines.WriteString(strings.TrimSpace("# "+line) + "\n")
	}
	return lines.String()
}

func newBlock(kind string, labels []string) *Block {
	for _, label := range labels {
		kind += " " + String(label).source
	}
	return &Block{header: kind}
}

// Block adds a block of any kind, such as a provider or an output.
func (f *File) Block(kind string, labels ...string) *Block {
	b := newBlock(kind, labels)
	f.entries = append(f.entries, b)
	return b
}

// Require says which provider the file is for, such as ("aws", "hashicorp/aws", ">= 6.0").
func (f *File) Require(provider, source, versions string) {
	// 1.5 is the first version with import blocks.
	settings := f.Block("terraform").Set("required_version", String(">= 1.5"))
	settings.Block("required_providers").Set(provider, Object(map[string]Value{"source": String(source), "version": String(versions)}))
}

var notInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// Resource adds a resource, with its name changed if that is invalid or taken.
func (f *File) Resource(kind, name string) *Block {
	name = strings.Trim(notInName.ReplaceAllString(name, "_"), "_-")
	if name == "" || name[0] <= '9' {
		name = "_" + name
	}
	free := name
	for n := 2; f.addresses[kind+"."+free]; n++ {
		free = fmt.Sprint(name, "_", n)
	}
	b := f.Block("resource", kind, free)
	b.address = kind + "." + free
	if f.addresses == nil {
		f.addresses = map[string]bool{}
	}
	f.addresses[b.address] = true
	return b
}

// Import adds an import block for a resource, unless id is empty.
func (f *File) Import(resource *Block, id string) {
	if id != "" {
		f.imports = append(f.imports, newBlock("import", nil).Set("to", resource.Self()).Set("id", String(id)))
	}
}

// Comment puts a comment above the block.
func (b *Block) Comment(text string) *Block {
	b.comment += comment(text)
	return b
}

// Set adds an attribute, unless its value is zero. Attributes come before nested blocks.
func (b *Block) Set(name string, v Value) *Block {
	if !v.IsZero() {
		b.attributes = append(b.attributes, fieldOf(name, v))
	}
	return b
}

// Block adds a nested block, and returns that.
func (b *Block) Block(kind string, labels ...string) *Block {
	nested := newBlock(kind, labels)
	b.blocks = append(b.blocks, nested)
	return nested
}

// Self refers to a resource as a whole.
func (b *Block) Self() Value { return Expression(b.address) }

// Ref refers to an attribute of a resource, such as "id" or "identity[0].oidc[0].issuer".
func (b *Block) Ref(attribute string) Value { return Expression(b.address + "." + attribute) }

// DependsOn orders a resource after others that it does not refer to.
func (b *Block) DependsOn(others ...*Block) *Block {
	return b.Set("depends_on", ListOf(others, (*Block).Self))
}

// Ignore adds a lifecycle block with ignore_changes, and returns it.
func (b *Block) Ignore(attributes ...string) *Block {
	return b.Block("lifecycle").Set("ignore_changes", ListOf(attributes, Expression))
}

func (b *Block) write(out *bytes.Buffer) error {
	out.WriteString(b.comment)
	if b.header == "" {
		return nil
	}
	lines, err := sourcesOf(b.attributes)
	if len(lines)+len(b.blocks) == 0 {
		out.WriteString(b.header + " {}\n")
		return err
	}
	out.WriteString(b.header + " {\n")
	for _, line := range lines {
		out.WriteString(line + "\n")
	}
	for i, nested := range b.blocks {
		if i+len(lines) > 0 {
			out.WriteByte('\n')
		}
		err = errors.Join(err, nested.write(out))
	}
	out.WriteString("}\n")
	return err
}

// Bytes returns the file, formatted as by `terraform fmt`.
func (f *File) Bytes() ([]byte, error) {
	blocks := f.entries
	if len(f.imports) > 0 {
		heading := &Block{comment: comment("What exists already. Terraform passes over any that it has in its state.")}
		blocks = slices.Concat(blocks, []*Block{heading}, f.imports)
	}
	var out bytes.Buffer
	for i, b := range blocks {
		if i > 0 {
			out.WriteByte('\n')
		}
		if err := b.write(&out); err != nil {
			return nil, fmt.Errorf("writing %s: %w", b.header, err)
		}
	}
	parsed, problems := hclwrite.ParseConfig(out.Bytes(), "export", hcl.InitialPos)
	if problems.HasErrors() {
		return nil, problems
	}
	return hclwrite.Format(parsed.Bytes()), nil
}
