package importer

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// kubernetesVersion also matches a package's version, such as 1.34.3-1.1.
var kubernetesVersion = regexp.MustCompile(`^v?(1\.(\d+)(\.\d+)?)(-.*)?$`)

// SetVersion carries over a version of Kubernetes, or leaves a placeholder if drover does not support it.
func (s Section) SetVersion(v *source.Value) {
	parts := kubernetesVersion.FindStringSubmatch(v.String())
	if parts == nil {
		s.Set("kubernetes", v)
		return
	}
	minor, _ := strconv.Atoi(parts[2])
	if s.Rules.Provider.Has(spec.ManagedControlPlane) || minor >= component.OldestMinor && minor <= component.NewestMinor {
		s.SetText("kubernetes", parts[1], v)
		return
	}
	supported := fmt.Sprintf("1.%d to 1.%d", component.OldestMinor, component.NewestMinor)
	s.Drop(fmt.Sprintf("is %s, and drover runs %s", parts[1], supported), v)
	s.SetNode(s.FieldPath("kubernetes"), Scalar(spec.Placeholder("a version from "+supported)), v.At)
}

// SetPublicAddress carries over public addresses for a pool, and drops them for other machines.
func (s Section) SetPublicAddress(public *source.Value) {
	if public.Is("true") && !slices.Contains(s.Path, "bastion") {
		s.Hazard(public.At, "the machines have public addresses, so only a firewall rule protects them from the internet")
	}
	switch {
	case s.IsPool():
		s.SetUnlessDefault("publicAddress", public, "false")
	case public.Is("false"):
		public.MarkUsed()
	case slices.Contains(s.Path, "bastion"):
		s.Drop("the bastion is reached through a public load balancer", public)
	default:
		s.Drop("drover keeps these machines in private subnets", public)
	}
}

// WarnOfSizeReset reports that every apply resets a size which an autoscaler manages.
func (s Section) WarnOfSizeReset(desired *source.Value) {
	if !s.FromShowJSON && desired != nil {
		s.Hazard(desired.At, "%s conflicts with the autoscaler: an apply can reset the size, and so terminate machines without a drain", desired.Name)
	}
}

// SetBounds carries over a fixed size, or the range of an autoscaled one. It reports whether it is a range.
func (s Section) SetBounds(minimum, maximum, desired *source.Value) bool {
	if minimum.String() != "" && minimum.String() == maximum.String() {
		s.Set("size", minimum)
		maximum.MarkUsed()
		if desired.String() == minimum.Text {
			desired.MarkUsed()
		}
		s.Drop("the bounds allow only one size", desired.IfUnused())
		return false
	}
	s.Require("autoscale.min", minimum, "the fewest machines")
	s.Require("autoscale.max", maximum, "the most machines")
	if desired.String() != "" {
		s.Drop("is "+desired.Text+", but an autoscaler owns the size of a pool with bounds, which starts at its minimum; for a fixed pool, write size in place of autoscale", desired)
	}
	return true
}

// SetTaints imports a list or a map of {key, value, effect}. In a map, the entry's name is the default key.
func (s Section) SetTaints(all *source.Value) {
	items := all.List()
	if all != nil && all.Kind == source.Map {
		items = all.Entries()
	}
	effects := strings.NewReplacer("PREFER_NO_SCHEDULE", "PreferNoSchedule", "NO_SCHEDULE", "NoSchedule", "NO_EXECUTE", "NoExecute")
	for _, taint := range items {
		if taint.Kind == source.Text {
			s.SetList("taints", taint)
			continue
		}
		pair := strings.TrimSuffix(cmp.Or(taint.MarkUsed().Get("key").String(), taint.Name)+"="+taint.Get("value").String(), "=")
		s.AddUnique("taints", Quoted(pair+":"+effects.Replace(cmp.Or(taint.Get("effect").String(), spec.Placeholder("an effect")))))
	}
}

var isoDuration = regexp.MustCompile(`^PT((\d+[HMS])+)$`)

// SetDuration carries over an ISO 8601 duration.
func (s Section) SetDuration(key string, v *source.Value) {
	if parts := isoDuration.FindStringSubmatch(v.String()); parts != nil {
		s.SetText(key, strings.ToLower(parts[1]), v)
	} else {
		s.Set(key, v)
	}
}

// DecodeUserData returns user data as plain text, with continued lines joined.
func DecodeUserData(data *source.Value) string {
	text := data.String()
	if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
		text = strings.ToValidUTF8(string(decoded), "?")
	}
	return strings.ReplaceAll(text, "\\\n", " ")
}

// StripPlaceholders replaces each placeholder in a text with its name.
func StripPlaceholders(text string) string {
	return strings.NewReplacer(strings.TrimSuffix(spec.Placeholder(""), ")"), "", ")", "").Replace(text)
}
