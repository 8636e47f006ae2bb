package oke

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// drover's free-form tags. What users have stored is found by these, so they never change.
const (
	// clusterTag holds the cluster's name and id, and is the one proof of ownership.
	clusterTag = "drover-cluster"
	// resourceTag tells a cluster's resources of one kind apart. On a machine it has the pool.
	resourceTag = "drover-resource"
	// grownTag has digests of the last launches' tokens, written in the same call as their effect.
	grownTag = "drover-grown"
)

// tags are free-form, or with a key of the form namespace.key defined.
type tags map[string]string

// defined is the SDK's form for the latter.
type defined = map[string]map[string]any

func tagsOf(free map[string]string, namespaces defined) tags {
	all := tags(free).with(nil)
	for namespace, keys := range namespaces {
		for key, text := range keys {
			all[namespace+"."+key] = fmt.Sprint(text)
		}
	}
	return all
}

func (t tags) with(more tags) tags {
	all := tags{}
	maps.Copy(all, t)
	maps.Copy(all, more)
	return all
}

func (t tags) free() map[string]string {
	free := t.with(nil)
	maps.DeleteFunc(free, func(key, _ string) bool { return strings.Contains(key, ".") })
	return free
}

func (t tags) defined() defined {
	namespaces := defined{}
	for name, text := range t {
		if namespace, key, is := strings.Cut(name, "."); is {
			if namespaces[namespace] == nil {
				namespaces[namespace] = map[string]any{}
			}
			namespaces[namespace][key] = text
		}
	}
	return namespaces
}

// over returns all that a resource should have, as OCI wants them. Of the rest it leaves out only
// what has been the file's, so that tags set by hand survive.
func (t tags) over(had tags, former []string) tags {
	kept := had.with(nil)
	maps.DeleteFunc(kept, func(key, _ string) bool { return slices.Contains(former, key) })
	return kept.with(t)
}

func digest(text string, length int) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])[:length]
}

// header is what every resource has, though the SDK has no type for that.
type header struct {
	ID               string
	CompartmentID    string
	LifecycleState   string
	LifecycleDetails string
	FreeformTags     map[string]string
	DefinedTags      defined
}

func headerOf[S any](resource S) (h header) {
	text, _ := json.Marshal(resource) // it was decoded from JSON
	_ = json.Unmarshal(text, &h)
	return h
}

func (h header) tags() tags { return tagsOf(h.FreeformTags, h.DefinedTags) }
func (h header) gone() bool { return h.LifecycleState == "TERMINATED" || h.LifecycleState == "DELETED" }
func (h header) going() bool {
	return h.gone() || h.LifecycleState == "TERMINATING" || h.LifecycleState == "DELETING"
}
func (h header) coming() bool {
	return h.LifecycleState == "PROVISIONING" || h.LifecycleState == "CREATING"
}
