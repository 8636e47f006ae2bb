package iampolicy

import (
	"bytes"
	"encoding/json"
	"strings"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// oneOrMany is a list that IAM may write as its only item.
type oneOrMany[T any] []T

func (l *oneOrMany[T]) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte("[")) {
		data = []byte("[" + string(data) + "]")
	}
	return json.Unmarshal(data, (*[]T)(l))
}

// values are strings, or the numbers and booleans that a condition may have.
type values = oneOrMany[json.RawMessage]

func list(items values) string {
	texts := cloudkit.Map(items, func(item json.RawMessage) string {
		text := string(item)
		_ = json.Unmarshal(item, &text) // anything but a string stays as it is written
		return text
	})
	return strings.Join(cloudkit.SortedSet(texts), ", ")
}

// principals are keyed by their kind.
type principals map[string]values

func (p *principals) UnmarshalJSON(data []byte) error {
	if string(data) == `"*"` {
		data = []byte(`{"AWS": "*"}`)
	}
	return json.Unmarshal(data, (*map[string]values)(p))
}

func (p principals) String() string {
	return strings.Join(cloudkit.Map(cloudkit.SortedKeys(p), func(kind string) string { return list(p[kind]) }), ", ")
}

// anyStatement is a statement as anyone may have written it.
type anyStatement struct {
	Effect                                   string
	Action, NotAction, Resource, NotResource values
	Principal, NotPrincipal                  principals
	Condition                                map[string]map[string]values
}

func (s anyStatement) String() string {
	sentence := strings.ToLower(s.Effect)
	add := func(words, text string) {
		if text != "" {
			sentence += words + text
		}
	}
	add(" ", list(s.Action))
	add(" all but ", list(s.NotAction))
	add(" on ", list(s.Resource))
	add(" on all but ", list(s.NotResource))
	add(" to ", s.Principal.String())
	add(" to all but ", s.NotPrincipal.String())
	var conditions []string
	for _, operator := range cloudkit.SortedKeys(s.Condition) {
		for _, key := range cloudkit.SortedKeys(s.Condition[operator]) {
			conditions = append(conditions, key+" "+operator+" "+list(s.Condition[operator][key]))
		}
	}
	add(" if ", strings.Join(conditions, " and "))
	return sentence
}

// Sentences describes each statement of a policy in JSON. Two ways of writing one policy give the same result.
func Sentences(policy string) []string {
	var parsed struct{ Statement oneOrMany[anyStatement] }
	if policy != "" && json.Unmarshal([]byte(policy), &parsed) != nil {
		return []string{"a document that drover cannot read"}
	}
	return cloudkit.SortedSet(cloudkit.Map(parsed.Statement, anyStatement.String))
}

// Equivalent reports whether two policies in JSON have the same statements. IAM rewrites some that it stores.
func Equivalent(a, b string) bool { return cloudkit.SameItems(Sentences(a), Sentences(b)) }
