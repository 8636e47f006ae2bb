package importrules

import (
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

const eksBootstrap = "/etc/eks/bootstrap.sh"

// An argument ends at a space or a quote, except within a placeholder.
const argument = `((?:FILL_IN\([^)]*\)|[^\s"'\\])+)`

var (
	shellWord      = regexp.MustCompile(`(?:"[^"]*"|'[^']*'|` + argument + `)+`)
	nodeConfig     = regexp.MustCompile(`(?s)node\.eks\.aws/.*?\bcluster:.*?\bname: *["']?` + argument)
	bottlerocket   = regexp.MustCompile(`(?s)\[settings\.kubernetes\].*?cluster-name"? *= *"` + argument)
	signalResource = regexp.MustCompile(`cfn-signal[^\n]*--resource[ =]+["']?` + argument)
)

func firstGroup(pattern *regexp.Regexp, text string) string {
	if found := pattern.FindStringSubmatch(text); found != nil {
		return found[1]
	}
	return ""
}

func flagValue(text, name string) string {
	return firstGroup(regexp.MustCompile(name+`[ =]+["']?`+argument), text)
}

// joinedCluster returns the EKS cluster that user data joins, and whether it joins one.
func joinedCluster(text string) (name string, joins bool) {
	if _, call, found := strings.Cut(text, eksBootstrap); found {
		call, _, _ = strings.Cut(call, "\n")
		// Each of the script's options takes a value.
		for args := shellWord.FindAllString(call, 100); len(args) > 0; args = args[min(2, len(args)):] {
			if !strings.HasPrefix(args[0], "-") {
				return literalOrPlaceholder(strings.Trim(args[0], `"'`)), true
			}
		}
		return spec.Placeholder("the name of the EKS cluster"), true
	}
	name = firstGroup(nodeConfig, text) + firstGroup(bottlerocket, text)
	return literalOrPlaceholder(name), name != ""
}

// literalOrPlaceholder returns a placeholder for a word that the shell would expand.
func literalOrPlaceholder(word string) string {
	if strings.ContainsAny(word, "$`") {
		return spec.Placeholder("a value that the user data computes")
	}
	return word
}

// importUserData takes the kubelet's settings from user data, and never copies the rest.
func importUserData(s importer.Section, data *source.Value) {
	if data == nil {
		return
	}
	s.Drop(importer.OwnUserData, data)
	if !onEKS(s) {
		s.Root().SetVersion(data.Get("kubernetes_version"))
	}
	text := importer.DecodeUserData(data)
	name := firstGroup(signalResource, text)
	isLiteral := name != "" && !spec.HasPlaceholder(literalOrPlaceholder(name))
	hasName := func(r *source.Resource) bool { return r.Label == name }
	if isLiteral && strings.HasPrefix(s.From.Type, "AWS::") && !slices.ContainsFunc(s.Resources, hasName) {
		s.Hazard(data.At, "cfn-signal names the resource %s, which the template does not have", name)
	}
	if !s.IsPool() {
		return
	}
	if firstGroup(bottlerocket, text) != "" {
		s.SetText("os", string(awsconfig.Bottlerocket), data)
	}
	if limit := flagValue(text, "--max-pods"); limit != "" {
		s.SetText("maxPods", literalOrPlaceholder(limit), data)
	} else if limit := flagValue(text, "--use-max-pods"); limit != "" && limit != "true" && limit != "false" {
		s.SetText("maxPods", literalOrPlaceholder(limit), data)
		s.Hazard(data.At, "--use-max-pods takes true or false, so a number there sets no limit; as maxPods it does")
	}
	for label := range strings.SplitSeq(flagValue(text, "--node-labels"), ",") {
		key, value, found := strings.Cut(label, "=")
		if !found {
			value = key
		}
		if label != "" {
			importLabel(s, literalOrPlaceholder(key), source.Literal(data.At, literalOrPlaceholder(value)))
		}
	}
	for taint := range strings.SplitSeq(flagValue(text, "--register-with-taints"), ",") {
		s.SetList("taints", &source.Value{Text: literalOrPlaceholder(taint)})
	}
}
