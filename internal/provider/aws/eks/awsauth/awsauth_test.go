package awsauth

import (
	"encoding/json"
	"strings"
	"testing"
)

const (
	role       = "arn:aws:iam::123456789012:role/drover/shop/web"
	roleInAuth = "arn:aws:iam::123456789012:role/web"
)

func must(t *testing.T) func(Roles, error) Roles {
	return func(roles Roles, err error) Roles {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return roles
	}
}

func TestAddingAndRemovingARowLeavesEveryOtherByte(t *testing.T) {
	for _, text := range []string{
		"", "# nobody yet\n", "[]", "[]  # nobody\n", "---\n",
		"# Admins\n- username: 'zoë'   # on call\n  rolearn: \"arn:a\"\n\n  groups: [ system:masters ]\n\n# - rolearn: old\n",
		"    - rolearn: arn:a\n      groups:\n      - a\n",
		"---\n-\n  rolearn: arn:a\n...\n",
		"- rolearn: arn:a\r\n  groups: [a]\r\n",
		"- &base {rolearn: a, groups: [a]}\n- <<: *base\n  note: |\n    # not a comment\n    - not a row\n",
		"[\n  {\"rolearn\": \"arn:a\", \"username\": \"{{SessionName}}\"}\n]\n",
		"# é\n[ {rolearn: a},  # first\n  {rolearn: b} ]",
	} {
		added := must(t)(must(t)(Parse(text)).WithNodes(role))
		if again := must(t)(added.WithNodes(role)); !again.HasNodes(role) || strings.Count(again.String(), roleInAuth) != 1 {
			t.Errorf("%q became %q", text, again)
		}
		if json.Valid([]byte(text)) && !json.Valid([]byte(added.String())) {
			t.Errorf("%q is no longer JSON", added)
		}
		if removed := must(t)(added.WithoutNodes(role)); removed.String() != text {
			t.Errorf("%q became %q, and then %q", text, added, removed)
		}
	}
}

func TestARowIsAddedAfterNullAndAfterAnUnfinishedLine(t *testing.T) {
	for _, text := range []string{"null", "~ # none\n", "- rolearn: arn:a"} {
		if added := must(t)(must(t)(Parse(text)).WithNodes(role)); !added.HasNodes(role) {
			t.Errorf("%q became %q", text, added)
		}
	}
}

func TestARowIsRemovedHoweverItHasBeenRewritten(t *testing.T) {
	row := `{"groups": ["system:nodes"], "username": "{{EC2PrivateDNSName}}", "rolearn": "` + roleInAuth + `"}`
	for text, want := range map[string]string{
		"- a: 1 # one\n# ours\n- groups:\n  - system:nodes\n  rolearn: " + roleInAuth + "\n# two\n- b: 2\n": "- a: 1 # one\n# ours\n# two\n- b: 2\n",
		"- " + row + "\n- rolearn: " + roleInAuth + "\n  groups: [admins]\n- " + row:                        "- rolearn: " + roleInAuth + "\n  groups: [admins]\n",
		`[{"a": 1}, ` + row + "]": `[{"a": 1}]`,
	} {
		if removed := must(t)(must(t)(Parse(text)).WithoutNodes(role)); removed.String() != want {
			t.Errorf("%q became %q", text, removed)
		}
	}
}

func TestAnEditThatWouldChangeOtherRowsIsRefused(t *testing.T) {
	shared := must(t)(Parse("- rolearn: " + roleInAuth + "\n  groups: &nodes [system:nodes]\n- rolearn: theirs\n  groups: *nodes\n"))
	if _, err := shared.WithoutNodes(role); err == nil {
		t.Error("a row whose anchor another uses was removed")
	}
	if _, err := Parse("rolearn: a"); err == nil {
		t.Error("a map was taken for a list")
	}
}
