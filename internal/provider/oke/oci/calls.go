package oci

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// The SDK's types use the same field names for ids, pages, tags and retry tokens, but no interface exposes
// them. This file sets and reads those fields by name. It panics if one is missing, and does so even when
// the field is not needed yet, so that any test of a call finds the mistake.

// Operation is one of the SDK's operations.
type Operation[Request, Response any] = func(context.Context, Request) (Response, error)

// field takes a struct, or a pointer to one.
func field(of any, name string) reflect.Value {
	found := reflect.Indirect(reflect.ValueOf(of)).FieldByName(name)
	if !found.IsValid() {
		panic(fmt.Sprintf("%T has no field %s", of, name))
	}
	return found
}

func getField[T any](from any, name string) T { return field(from, name).Interface().(T) }

func setField(pointer any, name string, value any) { field(pointer, name).Set(reflect.ValueOf(value)) }

func setTags(pointer any, tags cloudkit.Tags) {
	setField(pointer, "FreeformTags", Freeform(tags))
	setField(pointer, "DefinedTags", Defined(tags))
}

// idField names the field for a resource's id, which must be the request's only path parameter.
func idField[Request any]() string {
	request := reflect.TypeFor[Request]()
	inPath := cloudkit.Filter(slices.Collect(request.Fields()), func(f reflect.StructField) bool { return f.Tag.Get("contributesTo") == "path" })
	if len(inPath) != 1 {
		panic(fmt.Sprintf("%s has %d path parameters", request, len(inPath)))
	}
	return inPath[0].Name
}

// With returns a call that edits each request first.
func With[Request, Response any](call Operation[Request, Response], edit func(*Request)) Operation[Request, Response] {
	return func(ctx context.Context, request Request) (Response, error) {
		edit(&request)
		return call(ctx, request)
	}
}

// List returns the items of every page. A page may be empty although more follow.
func List[Item, Request, Response any](ctx context.Context, list Operation[Request, Response], request Request) (items []Item, _ error) {
	var page *string
	for {
		setField(&request, "Page", page)
		response, err := list(ctx, request)
		if err != nil {
			return nil, Explain(err)
		}
		items = append(items, getField[[]Item](response, "Items")...)
		page = getField[*string](response, "OpcNextPage")
		if page == nil {
			return items, nil
		}
	}
}

// ListIn is List for a request that has only a compartment.
func ListIn[Item, Request, Response any](ctx context.Context, list Operation[Request, Response], compartment string) ([]Item, error) {
	var request Request
	setField(&request, "CompartmentId", &compartment)
	return List[Item](ctx, list, request)
}

// ByID makes a call, such as a Get or a Delete, whose request has only a resource's id.
func ByID[Request, Response any](ctx context.Context, call Operation[Request, Response], id string) (Response, error) {
	var request Request
	setField(&request, idField[Request](), &id)
	response, err := call(ctx, request)
	return response, Explain(err)
}

// Updater returns a function that makes an Update call with all of a resource's tags.
func Updater[Request, Response any](update Operation[Request, Response]) func(context.Context, string, cloudkit.Tags) error {
	// Updates are rare, so the request's fields are checked now.
	idField[Request]()
	setTags(new(Request), nil)
	return func(ctx context.Context, id string, tags cloudkit.Tags) error {
		return Err(ByID(ctx, With(update, func(request *Request) { setTags(request, tags) }), id))
	}
}

// Create is a Create call that has not been sent yet.
type Create struct {
	// Details is the request's body.
	Details any
	Send    func(ctx context.Context, retryToken *string) error
}

// NewCreate prepares a Create call, and adds the tags to its details.
func NewCreate[Request, Response, Details any](create Operation[Request, Response], details Details, tags cloudkit.Tags) Create {
	setTags(&details, tags)
	var request Request
	setField(&request, reflect.TypeFor[Details]().Name(), details)
	return Create{Details: details, Send: func(ctx context.Context, retryToken *string) error {
		setField(&request, "OpcRetryToken", retryToken)
		return Err(create(ctx, request))
	}}
}

// WorkRequestID returns the id of the work request that a call has started, if any.
func WorkRequestID(response any) string {
	return cloudkit.Deref(getField[*string](response, "OpcWorkRequestId"))
}

// Convert copies a value into another type through its JSON. It panics if the types do not match.
func Convert[To any](from any) (to To) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	if err != nil {
		panic(fmt.Sprintf("converting %T to %T: %v", from, to, err))
	}
	return to
}

// Map converts each item for a request. The result is never nil, because an update leaves a nil list unchanged.
func Map[From, To any](items []From, convert func(From) To) []To {
	return append([]To{}, cloudkit.Map(items, convert)...)
}
