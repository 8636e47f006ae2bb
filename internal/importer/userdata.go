package importer

import (
	"encoding/base64"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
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

// Script returns user data as plain text, with continued lines joined.
func Script(data *source.Value) string {
	text := data.String()
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		text = strings.ToValidUTF8(string(decoded), "?")
	}
	return strings.ReplaceAll(text, "\\\n", " ")
}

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

// literalOrPlaceholder turns what the shell would have expanded into a placeholder.
func literalOrPlaceholder(word string) string {
	if strings.ContainsAny(word, "$`") {
		return spec.Placeholder("a value that the user data computes")
	}
	return word
}

// userData takes the kubelet's settings from user data, and never copies the rest.
func (s Section) userData(data *source.Value) {
	if data == nil {
		return
	}
	s.Drop("not copied, since drover joins machines itself and user data may hold secrets; put your own steps in cloudInit", data)
	if s.Target == spec.TargetAWS {
		s.Section(s.From).Version(data.Get("kubernetes_version"))
	}
	text := Script(data)
	if name := firstGroup(signalResource, text); name != "" && literalOrPlaceholder(name) == name && !spec.HasPlaceholder(name) && strings.HasPrefix(s.From.Type, "AWS::") &&
		!slices.ContainsFunc(s.Resources, func(r *source.Resource) bool { return r.Label == name }) {
		s.Hazard(data.At, "cfn-signal names the resource %s, which the template does not have", name)
	}
	if !s.IsPool() {
		return
	}
	if firstGroup(bottlerocket, text) != "" {
		s.Put("os", string(spec.Bottlerocket), data)
	}
	if most := flagValue(text, "--max-pods"); most != "" {
		s.Put("maxPods", literalOrPlaceholder(most), data)
	} else if most := flagValue(text, "--use-max-pods"); most != "" && most != "true" && most != "false" {
		s.Put("maxPods", literalOrPlaceholder(most), data)
		s.Hazard(data.At, "--use-max-pods takes true or false, so a number there sets no limit; as maxPods it does")
	}
	for label := range strings.SplitSeq(flagValue(text, "--node-labels"), ",") {
		if key, value, found := strings.Cut(label, "="); label != "" {
			if !found {
				value = key
			}
			s.label(literalOrPlaceholder(key), &source.Value{Kind: source.Text, At: data.At, Name: data.Name, Text: literalOrPlaceholder(value)})
		}
	}
	for taint := range strings.SplitSeq(flagValue(text, "--register-with-taints"), ",") {
		s.SetList("taints", &source.Value{Text: literalOrPlaceholder(taint)})
	}
}
