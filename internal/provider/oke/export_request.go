package oke

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/terraform"
)

// An export is made of the very requests that `up` would send. Oracle's provider is generated from
// the same description of the API as the SDK, so a request's fields are a resource's arguments.

// request is the body of one, or an object within that.
type request map[string]json.RawMessage

type rehearsalKey struct{}

func rehearsalOf(ctx context.Context) *request {
	body, _ := ctx.Value(rehearsalKey{}).(*request)
	return body
}

var errRehearsed = errors.New("the request was only rehearsed")

// rehearse returns the first write that a function makes. None reaches OCI.
func rehearse(ctx context.Context, write func(context.Context) error) (body request, err error) {
	if err = write(context.WithValue(ctx, rehearsalKey{}, &body)); errors.Is(err, errRehearsed) {
		return body, nil
	}
	return nil, cmp.Or(err, errors.New("there was no request to export"))
}

// holdBack sees each request of every client before it is signed.
func holdBack(r *http.Request) error {
	body := rehearsalOf(r.Context())
	if body == nil || r.Method == http.MethodGet {
		return nil
	}
	return cmp.Or(json.NewDecoder(r.Body).Decode(body), errRehearsed)
}

var (
	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	ocid      = regexp.MustCompile(`ocid1\.[-\w.]+`)
)

func argumentName(field string) string {
	if field == "isEnabled" {
		return "enabled"
	}
	return strings.ToLower(wordStart.ReplaceAllString(field, "${1}_$2"))
}

// fill writes a request as arguments and nested blocks.
func (e *export) fill(b *terraform.Block, body request) {
	for _, field := range slices.Sorted(maps.Keys(body)) {
		var (
			name, raw = argumentName(field), body[field]
			text      string
			texts     []string
			entries   tags
			spaces    defined
			object    request
			objects   []request
		)
		is := func(into any) bool { return json.Unmarshal(raw, into) == nil }
		switch {
		case string(raw) == "null":
		case is(&text):
			b.Set(name, terraform.Optional(text, e.text))
		case is(&texts):
			b.Set(name, terraform.ListOf(texts, e.text))
		case name == "defined_tags" && is(&spaces):
			b.Set(name, e.entries(tagsOf(nil, spaces)))
		case (name == "freeform_tags" || strings.HasSuffix(name, "metadata")) && is(&entries):
			b.Set(name, e.entries(entries))
		case is(&object) && len(object) > 0:
			e.fill(b.Block(name), object)
		case object != nil:
		case is(&objects):
			for _, item := range objects {
				e.fill(b.Block(name), item)
			}
		default:
			// A number or a boolean.
			b.Set(name, terraform.Expression(string(raw)))
		}
	}
}

func (e *export) entries(all tags) terraform.Value {
	fields := map[string]terraform.Value{}
	for key, text := range all {
		fields[key] = e.text(text)
	}
	return terraform.If(len(all) > 0, terraform.Object(fields))
}

// text has a reference in place of the id of anything that is in the export.
func (e *export) text(text string) terraform.Value {
	var parts []terraform.Value
	from := 0
	for _, at := range ocid.FindAllStringIndex(text, -1) {
		if reference, known := e.references[text[at[0]:at[1]]]; known {
			parts, from = append(parts, terraform.String(text[from:at[0]]), reference), at[1]
		}
	}
	return terraform.Join(append(parts, terraform.String(text[from:]))...)
}
