package oci

import (
	"context"
	"encoding/json"
	"reflect"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Every request and response of the SDK uses the same field names for pages, tags and retry tokens, but
// no interface exposes them. This file sets and reads those fields by name, and panics if one is missing.

// Operation is one of the SDK's operations.
type Operation[Request, Response any] = func(context.Context, Request) (Response, error)

func getField[T any](from any, name string) T {
	return reflect.ValueOf(from).FieldByName(name).Interface().(T)
}

func setField(pointer any, name string, value any) {
	reflect.ValueOf(pointer).Elem().FieldByName(name).Set(reflect.ValueOf(value))
}

func setTags(pointer any, tags cloudkit.Tags) {
	setField(pointer, "FreeformTags", Freeform(tags))
	setField(pointer, "DefinedTags", Defined(tags))
}

// requestFor returns a request about one resource, whose id is the request's only path parameter.
func requestFor[Request any](id string) (request Request) {
	for field := range reflect.TypeFor[Request]().Fields() {
		if field.Tag.Get("contributesTo") == "path" {
			setField(&request, field.Name, &id)
		}
	}
	return request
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
	for {
		response, err := list(ctx, request)
		if err != nil {
			return nil, Explain(err)
		}
		items = append(items, getField[[]Item](response, "Items")...)
		next := getField[*string](response, "OpcNextPage")
		if next == nil {
			return items, nil
		}
		setField(&request, "Page", next)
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
	response, err := call(ctx, requestFor[Request](id))
	return response, Explain(err)
}

// Updater returns a function that makes an Update call with all of a resource's tags.
func Updater[Request, Response any](update Operation[Request, Response]) func(context.Context, string, cloudkit.Tags) error {
	return func(ctx context.Context, id string, tags cloudkit.Tags) error {
		request := requestFor[Request](id)
		setTags(&request, tags)
		return Err(update(ctx, request))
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

// Convert copies a value into another type through its JSON.
func Convert[To any](from any) (to To, err error) {
	data, err := json.Marshal(from)
	if err != nil {
		return to, err
	}
	err = json.Unmarshal(data, &to)
	return to, err
}

// Map converts each item for a request. The result is never nil, because an update leaves a nil list unchanged.
func Map[From, To any](items []From, convert func(From) To) []To {
	return append([]To{}, cloudkit.Map(items, convert)...)
}
