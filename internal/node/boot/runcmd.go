package boot

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"mvdan.cc/sh/v3/syntax"
)

const configHeader = "#cloud-config"

// errexit matches an entry that turns on the shell's own checking.
var errexit = regexp.MustCompile(`^\s*set\s+(-[a-z]*e|.*-o\s+errexit)`)

// checkRuncmd makes a #cloud-config stop at the first runcmd entry that fails. cloud-init joins the
// entries into one script, of which only the last command's status counts. So a check goes between
// them, and they still share variables and the working directory. `set -e` would instead miss
// `a && b`, and change what an entry of several lines means.
//
// followed is set if another part adds entries after these. Any other text is returned as it is.
func checkRuncmd(cloudInit string, followed bool) (string, error) {
	var document yaml.Node
	if !strings.HasPrefix(cloudInit, configHeader) || yaml.Unmarshal([]byte(cloudInit), &document) != nil {
		return cloudInit, nil //nolint:nilerr // cloud-init reports what it cannot read
	}
	entries := runcmdOf(&document)
	if entries == nil {
		return cloudInit, nil
	}
	checked := withChecks(entries.Content, followed)
	if len(checked) == len(entries.Content) {
		return cloudInit, nil
	}
	entries.Content = checked
	normalize(&document)
	out := bytes.NewBufferString(configHeader + "\n")
	encoder := yaml.NewEncoder(out)
	encoder.SetIndent(2)
	if err := encoder.Encode(&document); err != nil {
		return "", err
	}
	err := encoder.Close()
	return out.String(), err
}

func withChecks(entries []*yaml.Node, followed bool) (checked []*yaml.Node) {
	// statement is the entries since the last complete statement. An `if` or a here-document can span several.
	statement := ""
	for i, entry := range entries {
		checked = append(checked, entry)
		statement += shellText(entry) + "\n"
		last := i == len(entries)-1
		if last && !followed || !isComplete(statement) {
			continue
		}
		// After `set -e`, the shell's own rules decide what is a failure.
		if errexit.MatchString(statement) {
			return append(checked, entries[i+1:]...)
		}
		statement = ""
		// The next entry checks this one's status itself.
		if !last && strings.Contains(shellText(entries[i+1]), "$?") {
			continue
		}
		check := fmt.Sprintf("test $? = 0 || { echo runcmd entry %d failed; exit 1; }", i+1)
		checked = append(checked, &yaml.Node{Kind: yaml.ScalarNode, Value: check})
	}
	return checked
}

// shellText approximates an entry's text in cloud-init's script. A list is one command with every word quoted.
func shellText(entry *yaml.Node) string {
	entry = resolveAlias(entry)
	if entry.Kind == yaml.ScalarNode {
		return entry.Value
	}
	return "command"
}

// isComplete reports whether a line that follows the script would be a command of its own.
func isComplete(script string) bool {
	file, err := syntax.NewParser().Parse(strings.NewReader(script+"next\n"), "")
	if err != nil || len(file.Stmts) == 0 {
		return false
	}
	return int(file.Stmts[len(file.Stmts)-1].Pos().Offset()) == len(script)
}

func resolveAlias(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func runcmdOf(document *yaml.Node) *yaml.Node {
	if len(document.Content) == 0 || document.Content[0].Kind != yaml.MappingNode {
		return nil
	}
	for pair := range slices.Chunk(document.Content[0].Content, 2) {
		if value := resolveAlias(pair[1]); pair[0].Value == "runcmd" && value.Kind == yaml.SequenceNode {
			return value
		}
	}
	return nil
}

// normalize avoids what the encoder does not write back with the same meaning: comments, folded
// or indented text, the tag of a merge, and an empty value inside braces.
func normalize(node *yaml.Node) {
	node.HeadComment = ""
	node.LineComment = ""
	node.FootComment = ""
	indented := strings.Contains(node.Value, "\n") && strings.TrimLeft(node.Value, " \t\n") != node.Value
	if node.Style&yaml.FoldedStyle != 0 || indented {
		node.Style = node.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	}
	switch node.Tag {
	case "!!merge":
		node.Tag = ""
	case "!!null":
		node.Value = "null"
	}
	for _, child := range node.Content {
		normalize(child)
	}
}
