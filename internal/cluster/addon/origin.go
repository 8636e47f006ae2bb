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

// Origin says what a release was made from, and gives no secret away. It is kept in the release's
// copy of its chart, so that a rollback brings the old one back and `helm upgrade` drops it.
type Origin struct {
	// Source is the chart or the manifest, as the file names it.
	Source     string   `json:"source,omitempty"`
	Repository string   `json:"repository,omitempty"`
	Version    string   `json:"version,omitempty"`
	Preset     bool     `json:"preset,omitempty"`
	Namespace  string   `json:"namespace,omitempty"`
	Needs      []string `json:"needs,omitempty"`
	// ReleaseNamespace is the namespace of the release.
	ReleaseNamespace string `json:"home,omitempty"`
	// Content is a digest of a manifest or of a chart at a path, and Values of those in the file itself.
	Content string `json:"content,omitempty"`
	Values  string `json:"values,omitempty"`

	// Archive is a digest of a repository's chart, and is empty until that is fetched.
	Archive string       `json:"archive,omitempty"`
	Secrets SecretDigest `json:"seal,omitzero"`
	Cluster string       `json:"cluster,omitempty"`
}

// SecretDigest is a keyed digest of what is secret. Without the key, no guess can be tried against it.
type SecretDigest struct {
	// Key tells one key from another, and Sum is empty if nothing is secret.
	Key string `json:"key,omitempty"`
	Sum string `json:"sum,omitempty"`
}

// Owner is a cluster.
type Owner struct {
	ID string
	// Key is a secret that outlives the id, when the cluster is made anew from a backup.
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

// SetOwner makes the add-on's mark that of a cluster.
func (a *Addon) SetOwner(owner Owner) {
	if a.Origin.Cluster, a.Origin.Secrets = owner.ID, (SecretDigest{}); owner.Key == "" {
		return
	}
	if a.Origin.Secrets.Key = owner.keyID(); a.HasSecrets() {
		a.Origin.Secrets.Sum = owner.digest(string(a.private) + "\n" + a.secrets)
	}
}

// Goal is for resource.Change. Approves compares two.
func (m Origin) Goal() string {
	archive, seal := m.Archive, m.Secrets
	m.Archive, m.Secrets, m.Cluster = "", SecretDigest{}, ""
	if seal.Sum == "" {
		seal.Key = ""
	}
	return strings.Join([]string{resource.Digest(m), archive, seal.Key, seal.Sum}, ".")
}

// Approves reports whether a saved plan's goal covers the present one. What that plan could not
// know, for want of the repository or of the same key, is not held against it.
func Approves(saved, present string) bool {
	was, is := strings.Split(saved, "."), strings.Split(present, ".")
	if len(was) != 4 || len(is) != 4 {
		return saved == present
	}
	otherKey := was[2] != is[2] && was[2] != "" && is[2] != ""
	return was[0] == is[0] && (was[1] == "" || was[1] == is[1]) && (was[3] == is[3] || otherKey)
}

func (m Origin) String() string {
	text := strings.TrimSpace(m.Source + " " + m.Version)
	if m.Repository != "" {
		text += " from " + m.Repository
	}
	return text
}

// differences describes, for a plan, how the file has moved on from an earlier mark.
func (m Origin) differences(earlier Origin) (reasons []string) {
	add := func(differs bool, format string, args ...any) {
		if differs {
			reasons = append(reasons, fmt.Sprintf(format, args...))
		}
	}
	if m.Source != earlier.Source || m.Repository != earlier.Repository || m.Preset != earlier.Preset {
		add(true, "%s → %s", earlier, m)
	} else if m.Version != earlier.Version {
		add(true, "version: %s → %s", earlier.Version, m.Version)
	} else {
		add(m.Content != earlier.Content, "%s changed", m.Source)
	}
	add(m.Namespace != earlier.Namespace, "namespace: %s → %s", earlier.Namespace, m.Namespace)
	add(m.Values != earlier.Values, "values changed")
	// Sums of two keys say nothing, except where one is missing.
	if m.Secrets.Key == earlier.Secrets.Key || m.Secrets.Sum == "" || earlier.Secrets.Sum == "" {
		secret := "values from files or the environment"
		if m.Values == "" {
			secret = "a Secret"
		}
		add(m.Secrets.Sum != earlier.Secrets.Sum, "%s changed", secret)
	}
	add(!slices.Equal(m.Needs, earlier.Needs), "needs: %s", cmp.Or(strings.Join(m.Needs, ", "), "nothing"))
	add(m.Cluster != earlier.Cluster, "it was installed before the cluster was made anew")
	return reasons
}
