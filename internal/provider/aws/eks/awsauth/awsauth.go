// Package awsauth adds the roles of nodes to EKS's aws-auth ConfigMap, and removes them. It edits the text, so that
// other people's rows keep their comments, order and formatting.
package awsauth

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	nodeUser   = "system:node:{{EC2PrivateDNSName}}"
	nodesGroup = "system:nodes"
)

// Edit returns a call that writes mapRoles only if edit changes it, and only if nobody else has written it since it was read.
func Edit(edit func(Roles) (Roles, error)) func(context.Context, kubernetes.Interface) error {
	return func(ctx context.Context, client kubernetes.Interface) error {
		configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
		auth, err := configMaps.Get(ctx, "aws-auth", metav1.GetOptions{})
		missing := apierrors.IsNotFound(err)
		if missing {
			auth = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "aws-auth"}}
		} else if err != nil {
			return fmt.Errorf("reading the aws-auth ConfigMap: %w", err)
		}
		roles, err := Parse(auth.Data["mapRoles"])
		if err != nil {
			return err
		}
		edited, err := edit(roles)
		if err != nil || edited.text == roles.text {
			return err
		}
		auth.Data = cloudkit.Tags(auth.Data).With(cloudkit.Tags{"mapRoles": edited.text})
		if missing {
			_, err = configMaps.Create(ctx, auth, metav1.CreateOptions{})
		} else {
			_, err = configMaps.Update(ctx, auth, metav1.UpdateOptions{})
		}
		if err != nil {
			return fmt.Errorf("writing the aws-auth ConfigMap: %w", err)
		}
		return nil
	}
}

// Roles is the value of mapRoles.
type Roles struct {
	text string
	// list is a sequence, or else null or zero.
	list *yaml.Node
}

// Parse accepts a list, and text that has no value.
func Parse(text string) (Roles, error) {
	var document yaml.Node
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return Roles{}, fmt.Errorf("the aws-auth ConfigMap: mapRoles is not YAML: %w", err)
	}
	if len(document.Content) == 0 {
		return Roles{text, &yaml.Node{}}, nil
	}
	list := document.Content[0]
	if list.Kind != yaml.SequenceNode && list.ShortTag() != "!!null" {
		return Roles{}, errors.New("the aws-auth ConfigMap: mapRoles is not a list")
	}
	return Roles{text, list}, nil
}

func (r Roles) String() string { return r.text }

// withoutPath is a role's ARN as aws-auth must have it.
func withoutPath(arn string) string {
	account, _, _ := strings.Cut(arn, "/")
	return account + "/" + path.Base(arn)
}

func isRowOf(arn string) func(*yaml.Node) bool {
	return func(node *yaml.Node) bool {
		var row struct {
			Role   string   `yaml:"rolearn"`
			Groups []string `yaml:"groups"`
		}
		return node.Decode(&row) == nil && row.Role == withoutPath(arn) && slices.Contains(row.Groups, nodesGroup)
	}
}

// HasNodes reports whether a role's machines may join.
func (r Roles) HasNodes(arn string) bool { return slices.ContainsFunc(r.list.Content, isRowOf(arn)) }

// WithNodes lets a role's machines join.
func (r Roles) WithNodes(arn string) (Roles, error) {
	if r.HasNodes(arn) {
		return r, nil
	}
	edited, err := Parse(r.insert(withoutPath(arn)))
	if err == nil {
		others := slices.DeleteFunc(slices.Clone(edited.list.Content), isRowOf(arn))
		if edited.HasNodes(arn) && slices.EqualFunc(others, r.list.Content, sameValue) {
			return edited, nil
		}
	}
	return r, fmt.Errorf("the aws-auth ConfigMap: drover cannot add %s without changing other rows of mapRoles; add it by hand", arn)
}

func (r Roles) insert(role string) string {
	if r.list.Style&yaml.FlowStyle != 0 {
		// It is JSON too, in case the list is.
		row := fmt.Sprintf(`{"rolearn": %q, "username": %q, "groups": ["system:bootstrappers", %q]}`, role, nodeUser, nodesGroup)
		if len(r.list.Content) > 0 {
			row += ","
		}
		start := r.offset(r.list)
		start += strings.Index(r.text[start:], "[") + 1
		return r.text[:start] + row + r.text[start:]
	}
	text := r.text
	indent, newline := "", "\n"
	if strings.Contains(text, "\r\n") {
		newline = "\r\n"
	}
	if r.list.Kind == yaml.SequenceNode {
		dash := r.lines()[r.dashLine(r.list.Content[0])]
		indent = dash[:len(dash)-len(strings.TrimLeft(dash, " "))]
	} else if r.list.Value != "" {
		start := r.offset(r.list)
		text = text[:start] + text[start+len(r.list.Value):]
	}
	text, end, hasEnd := strings.Cut(text, "\n...")
	if hasEnd {
		text, end = text+"\n", "..."+end
	}
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += newline
	}
	for _, line := range []string{"- rolearn: " + role, "  username: " + nodeUser, "  groups:", "    - system:bootstrappers", "    - " + nodesGroup} {
		text += indent + line + newline
	}
	return text + end
}

// WithoutNodes removes every row that lets a role's machines join. Comments on lines of their own stay.
func (r Roles) WithoutNodes(arn string) (Roles, error) {
	i := slices.IndexFunc(r.list.Content, isRowOf(arn))
	if i < 0 {
		return r, nil
	}
	others := slices.Delete(slices.Clone(r.list.Content), i, i+1)
	edited, err := Parse(r.remove(i))
	if err != nil || !slices.EqualFunc(edited.list.Content, others, sameValue) {
		return r, fmt.Errorf("the aws-auth ConfigMap: drover cannot remove %s without changing other rows of mapRoles; remove it by hand", arn)
	}
	return edited.WithoutNodes(arn)
}

func (r Roles) remove(i int) string {
	row := r.list.Content[i]
	if r.list.Style&yaml.FlowStyle != 0 {
		return r.removeBraces(row)
	}
	lines := r.lines()
	first, end := r.dashLine(row), len(lines)
	if i+1 < len(r.list.Content) {
		end = r.dashLine(r.list.Content[i+1])
	}
	kept := cloudkit.Filter(lines[first:end], func(line string) bool {
		content := strings.TrimSpace(line)
		return content == "" || content[0] == '#' || strings.HasPrefix(line, "...")
	})
	return strings.Join(slices.Concat(lines[:first], kept, lines[end:]), "")
}

// removeBraces removes a row of a list in brackets, and the comma after it or else the one before.
func (r Roles) removeBraces(row *yaml.Node) string {
	start := r.offset(row)
	end := start + 1
	// The row ends at the first brace up to which it can be parsed.
	for end < len(r.text) && (r.text[end-1] != '}' || yaml.Unmarshal([]byte(r.text[start:end]), new(yaml.Node)) != nil) {
		end++
	}
	const space = " \t\r\n"
	before, after := r.text[:start], r.text[end:]
	if rest, followed := strings.CutPrefix(strings.TrimLeft(after, space), ","); followed {
		return before + rest
	}
	if rest, follows := strings.CutSuffix(strings.TrimRight(before, space), ","); follows {
		return rest + after
	}
	return before + after
}

func (r Roles) lines() []string { return strings.SplitAfter(r.text, "\n") }

// offset is where a node starts in the text. The parser counts columns in characters.
func (r Roles) offset(node *yaml.Node) int {
	lines := r.lines()
	number := min(node.Line, len(lines)) - 1
	line := []rune(lines[number])
	return len(strings.Join(lines[:number], "")) + len(string(line[:min(node.Column-1, len(line))]))
}

// dashLine is the index of the line that starts a row, whose first key may be on a later one.
func (r Roles) dashLine(row *yaml.Node) int {
	lines := r.lines()
	number := min(row.Line, len(lines)) - 1
	for number > 0 && !strings.HasPrefix(strings.TrimSpace(lines[number]), "-") {
		number--
	}
	return number
}

func sameValue(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameValue)
}
