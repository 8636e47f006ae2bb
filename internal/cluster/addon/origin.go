package addon

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/resource"
)

// Origin says what a release was made from, and reveals no secret. It is stored in the release's
// copy of its chart, so that a rollback restores the old one and `helm upgrade` drops it.
type Origin struct {
	// Source is the chart or the manifest, as the file names it.
	Source     string   `json:"source,omitempty"`
	Repository string   `json:"repository,omitempty"`
	Version    string   `json:"version,omitempty"`
	Preset     bool     `json:"preset,omitempty"`
	Namespace  string   `json:"namespace,omitempty"`
	Needs      []string `json:"needs,omitempty"`
	// ReleaseNamespace is where Helm stores the release.
	ReleaseNamespace string `json:"home,omitempty"`
	// Content is a digest of a manifest or a local chart, and Values is a digest of the values in the cluster file.
	Content string `json:"content,omitempty"`
	Values  string `json:"values,omitempty"`

	// Archive is a digest of a repository's chart, and is empty until that is fetched.
	Archive string       `json:"archive,omitempty"`
	Secrets SecretDigest `json:"seal,omitzero"`
	Cluster string       `json:"cluster,omitempty"`
}

// SecretDigest is an HMAC of an add-on's secrets, so that guesses cannot be tested without the key.
type SecretDigest struct {
	// Key identifies the key, and Sum is empty if there are no secrets.
	Key string `json:"key,omitempty"`
	Sum string `json:"sum,omitempty"`
}

// Owner is the cluster that owns releases.
type Owner struct {
	ID string
	// Key is a secret. Unlike ID, it stays the same when the cluster is recreated from a backup.
	Key string
}

func (o Owner) digest(text string) string {
	mac := hmac.New(sha256.New, []byte(o.Key))
	mac.Write([]byte("drover add-ons\n" + text))
	return hex.EncodeToString(mac.Sum(nil)[:8])
}

func (o Owner) keyID() string { return o.digest("") }

// HasSecrets reports whether the add-on has anything whose digest needs a key.
func (a *Addon) HasSecrets() bool { return a.private != "" || a.secrets != "" }

// SetOwner records the cluster in the add-on's Origin, and digests the secrets with the cluster's key.
func (a *Addon) SetOwner(owner Owner) {
	a.Origin.Cluster = owner.ID
	a.Origin.Secrets = SecretDigest{}
	if owner.Key == "" {
		return
	}
	a.Origin.Secrets.Key = owner.keyID()
	if a.HasSecrets() {
		a.Origin.Secrets.Sum = owner.digest(string(a.private) + "\n" + a.secrets)
	}
}

// Goal is the value of resource.Change.Goal. Approves compares two.
func (o Origin) Goal() string {
	public := o
	public.Archive, public.Cluster = "", ""
	public.Secrets = SecretDigest{}
	if o.Secrets.Sum == "" {
		o.Secrets.Key = ""
	}
	return strings.Join([]string{resource.Digest(public), o.Archive, o.Secrets.Key, o.Secrets.Sum}, ".")
}

// Approves reports whether a saved plan's goal covers the current one. It ignores the archive if the plan
// could not reach the repository, and the secrets if the plan used another key.
func Approves(saved, current string) bool {
	const public, archive, key, sum = 0, 1, 2, 3 // the parts of a goal
	was, is := strings.Split(saved, "."), strings.Split(current, ".")
	if len(was) != 4 || len(is) != 4 {
		return saved == current
	}
	otherKey := was[key] != is[key] && was[key] != "" && is[key] != ""
	return was[public] == is[public] && (was[archive] == "" || was[archive] == is[archive]) && (was[sum] == is[sum] || otherKey)
}

func (o Origin) String() string {
	text := strings.TrimSpace(o.Source + " " + o.Version)
	if o.Repository != "" {
		text += " from " + o.Repository
	}
	return text
}

// differences describes, for a plan, what has changed since an earlier Origin.
func (o Origin) differences(earlier Origin) (reasons []string) {
	add := func(differs bool, format string, args ...any) {
		if differs {
			reasons = append(reasons, fmt.Sprintf(format, args...))
		}
	}
	if o.Source != earlier.Source || o.Repository != earlier.Repository || o.Preset != earlier.Preset {
		add(true, "%s → %s", earlier, o)
	} else if o.Version != earlier.Version {
		add(true, "version: %s → %s", earlier.Version, o.Version)
	} else {
		add(o.Content != earlier.Content, "%s changed", o.Source)
	}
	add(o.Namespace != earlier.Namespace, "namespace: %s → %s", earlier.Namespace, o.Namespace)
	add(o.Values != earlier.Values, "values changed")
	// Sums made with different keys are not comparable, unless one is empty.
	if o.Secrets.Key == earlier.Secrets.Key || o.Secrets.Sum == "" || earlier.Secrets.Sum == "" {
		secret := "values from files or the environment"
		if o.Values == "" {
			secret = "a Secret"
		}
		add(o.Secrets.Sum != earlier.Secrets.Sum, "%s changed", secret)
	}
	add(!slices.Equal(o.Needs, earlier.Needs), "needs: %s", cmp.Or(strings.Join(o.Needs, ", "), "nothing"))
	add(o.Cluster != earlier.Cluster, "it was installed before the cluster was recreated")
	return reasons
}
