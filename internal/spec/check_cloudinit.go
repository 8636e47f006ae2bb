package spec

import (
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// MaxCloudInitSize is the most bytes in a pool's cloudInit.
const MaxCloudInitSize = 64 << 10

// CheckCloudInit never quotes the text, which may hold something private.
func (k *Checker) CheckCloudInit(e yamlpos.Entry) {
	if !k.Given(e) || e.Text == "" { // "" clears an inherited one.
		return
	}
	text := e.Text
	first, _, _ := strings.Cut(text, "\n")
	switch {
	case len(text) > MaxCloudInitSize:
		k.Refuse(e, "cloudInit is too large: it has %d bytes, and the limit is %d KiB", len(text), MaxCloudInitSize>>10)
	case e.Folded:
		k.Refuse(e, `write "cloudInit: |", since ">" joins the lines into one`)
	case strings.ContainsRune(text, 0):
		k.Refuse(e, "cloudInit cannot hold a NUL character")
	case strings.TrimRight(first, " \t\r") == "#cloud-config":
		k.checkCloudConfig(e)
	case !strings.HasPrefix(first, "#!"):
		k.Refuse(e, `cloudInit must start with a line such as "#!/bin/sh", or with the line "#cloud-config"`)
	case strings.HasSuffix(first, "\r"):
		k.Refuse(e, `cloudInit's lines end in \r\n, which Linux cannot run; end them in \n`)
	case strings.TrimSpace(first) == "#!":
		k.Refuse(e, `cloudInit's first line must name an interpreter, as in "#!/bin/sh"`)
	}
}

func (k *Checker) checkCloudConfig(e yamlpos.Entry) {
	config, known := k.cloudConfigs[e.Text]
	if !known {
		config.failure = config.parse(e.Text)
		k.cloudConfigs[e.Text] = config
	}
	failure := config.failure
	if failure == nil {
		return
	}
	at := e.ValueAt()
	if body := e.Body; body.Line > 0 {
		at = yamlpos.Position{body.Line + failure.At.Line - 1, body.Column + failure.At.Column - 1}
	}
	k.RefuseAt(at, e, "in line %d of cloudInit: %s", failure.At.Line, failure.Cause)
}

// PackagesKey returns a key of a checked #cloud-config that installs or upgrades packages, or "".
func (k *Checker) PackagesKey(cloudInit string) string { return k.cloudConfigs[cloudInit].packages }

// cloudConfig is the verdict on a #cloud-config.
type cloudConfig struct {
	failure *yamlpos.SyntaxError
	// packages is a key of it that installs or upgrades some.
	packages string
}

func (c *cloudConfig) parse(text string) *yamlpos.SyntaxError {
	if i := strings.IndexFunc(text, yamlpos.IsForbidden); i >= 0 {
		return &yamlpos.SyntaxError{yamlpos.EndOf(text[:i]), "an invisible character is not allowed"}
	}
	top, failure := yamlpos.ParseYAML(text)
	if top == nil {
		return failure
	}
	if top.Kind != yaml.MappingNode {
		return &yamlpos.SyntaxError{yamlpos.Position{top.Line, top.Column}, "a #cloud-config must be a map of keys and values"}
	}
	// cloud-init would silently keep only the last of two runcmd sections.
	seen := map[string]bool{}
	for i := 0; i < len(top.Content); i += 2 {
		key := top.Content[i]
		if seen[key.Value] {
			return &yamlpos.SyntaxError{yamlpos.Position{key.Line, key.Column}, "duplicate key"}
		}
		seen[key.Value] = true
		value, on := top.Content[i+1], false
		if key.Value == "packages" && len(value.Content) > 0 || key.Value == "package_upgrade" && value.Decode(&on) == nil && on {
			c.packages = key.Value
		}
	}
	return nil
}
