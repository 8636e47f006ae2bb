package oci

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"strings"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// DefinedTags is the SDK's form of defined tags. In a cloudkit.Tags, a defined tag has the key namespace.key.
type DefinedTags = map[string]map[string]any

// JoinTags puts free-form and defined tags in one map.
func JoinTags(freeform map[string]string, defined DefinedTags) cloudkit.Tags {
	all := cloudkit.Tags{}.With(freeform)
	for namespace, values := range defined {
		for key, value := range values {
			all[namespace+"."+key] = fmt.Sprint(value)
		}
	}
	return all
}

// Freeform returns the free-form tags.
func Freeform(tags cloudkit.Tags) map[string]string {
	freeform := tags.With(nil)
	maps.DeleteFunc(freeform, func(key, _ string) bool { return strings.Contains(key, ".") })
	return freeform
}

// Defined returns the defined tags.
func Defined(tags cloudkit.Tags) DefinedTags {
	defined := DefinedTags{}
	for name, value := range tags {
		if namespace, key, ok := strings.Cut(name, "."); ok {
			if defined[namespace] == nil {
				defined[namespace] = map[string]any{}
			}
			defined[namespace][key] = value
		}
	}
	return defined
}

// Header has the fields that most of the SDK's resource types share.
type Header struct {
	// Name is the display name, if the resource has one.
	ID, Name                         string
	CompartmentID, ClusterID         string
	LifecycleState, LifecycleDetails string
	Tags                             cloudkit.Tags
}

// HeaderOf reads the header of a resource, or of a response that has one. It panics if the type has no id,
// compartment or tags, since ownership depends on those.
func HeaderOf[S any](resource S) Header {
	optional := func(name string) string {
		if value := reflect.Indirect(reflect.ValueOf(resource).FieldByName(name)); value.IsValid() {
			return value.String()
		}
		return ""
	}
	return Header{
		ID: cloudkit.Deref(getField[*string](resource, "Id")), Name: cmp.Or(optional("DisplayName"), optional("Name")),
		CompartmentID: cloudkit.Deref(getField[*string](resource, "CompartmentId")), ClusterID: optional("ClusterId"),
		LifecycleState: optional("LifecycleState"), LifecycleDetails: optional("LifecycleDetails"),
		Tags: JoinTags(getField[map[string]string](resource, "FreeformTags"), getField[DefinedTags](resource, "DefinedTags")),
	}
}

// Creating reports whether the resource is still being created.
func (h Header) Creating() bool {
	return h.LifecycleState == "PROVISIONING" || h.LifecycleState == "CREATING"
}

// Deleted reports whether the resource is gone, although OCI still lists it.
func (h Header) Deleted() bool {
	return h.LifecycleState == "TERMINATED" || h.LifecycleState == "DELETED"
}

// DeletionStarted reports whether the resource is deleted or is being deleted.
func (h Header) DeletionStarted() bool {
	return h.Deleted() || h.LifecycleState == "TERMINATING" || h.LifecycleState == "DELETING"
}
