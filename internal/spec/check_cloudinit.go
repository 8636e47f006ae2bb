package spec

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxCloudInitSize is the most bytes in a pool's cloudInit.
const MaxCloudInitSize = 64 << 10

// checkCloudInit never quotes the text, which may hold something private.
func (k *checker) checkCloudInit(e entry) {
	if !k.given(e) || e.value.text == "" { // "" clears an inherited one.
		return
	}
	text := e.value.text
	first, _, _ := strings.Cut(text, "\n")
	switch {
	case len(text) > MaxCloudInitSize:
		k.refuse(e, "cloudInit is too large: it has %d bytes, and the limit is %d KiB", len(text), MaxCloudInitSize>>10)
	case e.value.folded:
		k.refuse(e, `write "cloudInit: |", since ">" joins the lines into one`)
	case strings.ContainsRune(text, 0):
		k.refuse(e, "cloudInit cannot hold a NUL character")
	case strings.TrimRight(first, " \t\r") == "#cloud-config":
		k.checkCloudConfig(e)
	case !strings.HasPrefix(first, "#!"):
		k.refuse(e, `cloudInit must start with a line such as "#!/bin/sh", or with the line "#cloud-config"`)
	case strings.HasSuffix(first, "\r"):
		k.refuse(e, `cloudInit's lines end in \r\n, which Linux cannot run; end them in \n`)
	case strings.TrimSpace(first) == "#!":
		k.refuse(e, `cloudInit's first line must name an interpreter, as in "#!/bin/sh"`)
	}
}

func (k *checker) checkCloudConfig(e entry) {
	config, known := k.cloudConfigs[e.value.text]
	if !known {
		config.failure = config.parse(e.value.text)
		k.cloudConfigs[e.value.text] = config
	}
	failure := config.failure
	if failure == nil {
		return
	}
	at := e.valueAt()
	if body := e.value.body; body.line > 0 {
		at = position{body.line + failure.at.line - 1, body.column + failure.at.column - 1}
	}
	k.refuseAt(at, e, "in line %d of cloudInit: %s", failure.at.line, failure.cause)
}

// cloudConfig is the verdict on a #cloud-config.
type cloudConfig struct {
	failure *syntaxError
	// packages is a key of it that installs or upgrades some.
	packages string
}

func (c *cloudConfig) parse(text string) *syntaxError {
	if i := strings.IndexFunc(text, invisible); i >= 0 {
		return &syntaxError{endOf(text[:i]), "an invisible character is not allowed"}
	}
	top, failure := parseYAML(text)
	if top == nil {
		return failure
	}
	if top.Kind != yaml.MappingNode {
		return &syntaxError{position{top.Line, top.Column}, "a #cloud-config must be a map of keys and values"}
	}
	// cloud-init would silently keep only the last of two runcmd sections.
	seen := map[string]bool{}
	for i := 0; i < len(top.Content); i += 2 {
		key := top.Content[i]
		if seen[key.Value] {
			return &syntaxError{position{key.Line, key.Column}, "duplicate key"}
		}
		seen[key.Value] = true
		value, on := top.Content[i+1], false
		if key.Value == "packages" && len(value.Content) > 0 || key.Value == "package_upgrade" && value.Decode(&on) == nil && on {
			c.packages = key.Value
		}
	}
	return nil
}
