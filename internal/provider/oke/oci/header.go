package oci

import (
	"fmt"
	"maps"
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
	ID, CompartmentID, ClusterID     string
	Name, DisplayName                string
	LifecycleState, LifecycleDetails string
	FreeformTags                     map[string]string
	DefinedTags                      DefinedTags
}

// HeaderOf reads the header of one of the SDK's resources.
func HeaderOf[S any](resource S) Header {
	header, _ := Convert[Header](resource) // it was decoded from JSON
	return header
}

// Tags returns the free-form and the defined tags.
func (h Header) Tags() cloudkit.Tags { return JoinTags(h.FreeformTags, h.DefinedTags) }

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
