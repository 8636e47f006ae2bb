package review

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// maxJoined is the longest list that is one value. Each item of a longer one is a value of its own.
const maxJoined = 8

// settingsOf flattens a struct of the file, and hides its secrets.
func settingsOf[T any](file *spec.Cluster, value T) []resource.Setting {
	root := spec.Tree(file.Provider(), value)
	if root == nil || len(root.Content) == 0 {
		return nil
	}
	redact.Tree(root)
	return flatten(nil, root)
}

func flatten(path []string, node *yaml.Node) (settings []resource.Setting) {
	switch {
	case node.Kind == yaml.MappingNode && len(node.Content) > 0:
		for pair := range slices.Chunk(node.Content, 2) {
			settings = append(settings, flatten(append(path, pair[0].Value), pair[1])...)
		}
	case node.Kind == yaml.SequenceNode && strings.Contains(inline(node), "\n"):
		for i, item := range node.Content {
			settings = append(settings, flatten(append(path, strconv.Itoa(i)), item)...)
		}
	case node.Kind == yaml.SequenceNode && len(node.Content) > 0:
		var texts []string
		for _, item := range node.Content {
			texts = append(texts, inline(item))
			settings = append(settings, newSetting(path, inline(item)))
		}
		// The order of a short list may matter, and then it shows.
		joined := newSetting(path, strings.Join(texts, ", "))
		if len(texts) <= maxJoined && !joined.Access && node.Content[0].Kind == yaml.ScalarNode {
			return []resource.Setting{joined}
		}
	default:
		settings = append(settings, newSetting(path, inline(node)))
	}
	return settings
}

// inline writes a value as in YAML's flow style, without quotes.
func inline(node *yaml.Node) string {
	var parts []string
	switch node.Kind {
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			parts = append(parts, pair[0].Value+": "+inline(pair[1]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	case yaml.SequenceNode:
		for _, item := range node.Content {
			parts = append(parts, inline(item))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	return cmp.Or(node.Value, `""`)
}

func newSetting(path []string, text string) resource.Setting {
	return resource.Setting{Name: strings.Join(path, "."), Text: text, Access: givesAccess(path, text)}
}

var (
	// accessKey goes by words, so that it also knows a field that is added later.
	accessKey = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?i)^(?:allow|private|access|ports|egress|iam|policy)$|auth|oidc|policies|roles?(?:path|arn)?$|boundary|` +
			`publicAddress|securityGroups|keyPair|sshKey|instanceProfile|serviceAccounts|exposeMetrics|hostsAutoscaler`)
	})
	// accessValue matches an identity, a public key or the whole internet, under any key.
	accessValue = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`arn:[\w-]+:iam::|\b(?:ssh-(?:rsa|ed25519)|ecdsa-sha2-\w+) AAAA|\b0\.0\.0\.0/0|(?:^|\s)::/0`)
	})
	// notAboutAccess are the keys below which those words mean something else, or are the user's own.
	notAboutAccess = []string{
		"labels", "tags", "taints", "values", "valuesFromEnv", "settings", "metadata", "kubelet", "addons", "plugins",
		"vpc", "dns", "audit", "terminationPolicies",
	}
)

// givesAccess reports whether a field says who can reach or do what.
func givesAccess(path []string, text string) bool {
	for _, key := range path {
		if slices.Contains(notAboutAccess, key) {
			break
		}
		if accessKey().MatchString(key) {
			return true
		}
	}
	return accessValue().MatchString(text)
}

// field is the first key of a dotted name.
func field(name string) string {
	key, _, _ := strings.Cut(name, ".")
	return key
}
