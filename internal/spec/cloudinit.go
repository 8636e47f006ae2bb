package spec

import (
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// MaxCloudInitSize is the most bytes in a pool's cloudInit.
const MaxCloudInitSize = 64 << 10

// CheckCloudInit checks a script or a #cloud-config. It never quotes the text, which may hold a secret.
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
		config.packagesKey, config.failure = parseCloudConfig(e.Text)
		k.cloudConfigs[e.Text] = config
	}
	if failure := config.failure; failure != nil {
		k.RefuseAt(e.PositionIn(failure.At), e, "in line %d of cloudInit: %s", failure.At.Line, failure.Cause)
	}
}

// PackagesKey returns a key of a checked #cloud-config that installs or upgrades packages, or "".
func (k *Checker) PackagesKey(cloudInit string) string { return k.cloudConfigs[cloudInit].packagesKey }

// cloudConfig is the result of parsing a #cloud-config.
type cloudConfig struct {
	packagesKey string
	failure     *yamlpos.SyntaxError
}

func parseCloudConfig(text string) (packagesKey string, failure *yamlpos.SyntaxError) {
	if i := strings.IndexFunc(text, yamlpos.IsForbidden); i >= 0 {
		return "", &yamlpos.SyntaxError{At: yamlpos.EndOf(text[:i]), Cause: "an invisible character is not allowed"}
	}
	top, failure := yamlpos.ParseYAML(text)
	if top == nil {
		return "", failure
	}
	if top.Kind != yaml.MappingNode {
		return "", &yamlpos.SyntaxError{At: yamlpos.PositionOf(top), Cause: "a #cloud-config must be a map of keys and values"}
	}
	// cloud-init would silently keep only the last of two runcmd sections.
	seen := map[string]bool{}
	for pair := range slices.Chunk(top.Content, 2) {
		key, value := pair[0], pair[1]
		if seen[key.Value] {
			return packagesKey, &yamlpos.SyntaxError{At: yamlpos.PositionOf(key), Cause: "duplicate key"}
		}
		seen[key.Value] = true
		var enabled bool
		installs := key.Value == "packages" && len(value.Content) > 0
		upgrades := key.Value == "package_upgrade" && value.Decode(&enabled) == nil && enabled
		if installs || upgrades {
			packagesKey = key.Value
		}
	}
	return packagesKey, nil
}
