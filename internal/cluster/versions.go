package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec"
)

// resolver fills in the versions that a request leaves open.
type resolver func(want component.Versions) (component.Versions, error)

// pin returns the versions for a request such as "", "1.34" or "1.34.3". The first of known that
// fits is kept, but for what the file's overrides change, so resolve is asked only about something new.
func (s *session) pin(kubernetes string, known []Revision, resolve resolver) (component.Versions, error) {
	pinned, now, then := component.Versions{Kubernetes: kubernetes}, s.File.Versions, spec.Versions{}
	fits := slices.IndexFunc(known, func(r Revision) bool { return satisfies(r.Versions.Kubernetes, kubernetes) })
	if fits >= 0 {
		pinned, then = known[fits].Versions, known[fits].Overrides
	}
	pick := func(override, pin string, formerOverrides ...string) string {
		if slices.Contains(formerOverrides, pin) {
			pin = ""
		}
		return cmp.Or(override, pin)
	}
	last := s.record.Overrides
	want := component.Versions{
		Kubernetes: pinned.Kubernetes,
		Etcd:       pick(now.Etcd, pinned.Etcd, then.Etcd, last.Etcd),
		Containerd: pick(now.Containerd, pinned.Containerd, then.Containerd, last.Containerd),
		Runc:       pick(now.Runc, pinned.Runc, then.Runc, last.Runc),
		CNIPlugins: pick(now.CNIPlugins, pinned.CNIPlugins, then.CNIPlugins, last.CNIPlugins),
		CoreDNS:    pick(now.CoreDNS, pinned.CoreDNS, then.CoreDNS, last.CoreDNS),
	}
	if pinned.CloudController = ""; fits >= 0 && want == pinned {
		return want, nil
	}
	return resolve(want)
}

func satisfies(version, request string) bool {
	return version != "" && (request == "" || strings.HasPrefix(version+".", request+"."))
}

// knownRevisions are a pool's, in the order to pin from. What it has settled on comes before what
// was only asked for, so that taking an edit back takes its versions back too.
func (s *session) knownRevisions(pool string) (known []Revision) {
	stored := s.record.Pools[pool]
	names := slices.SortedFunc(maps.Keys(stored.Revisions), func(a, b string) int {
		return cmp.Or(component.Compare(stored.Revisions[b].Versions.Kubernetes, stored.Revisions[a].Versions.Kubernetes), cmp.Compare(a, b))
	})
	for _, name := range append([]string{stored.Joined, stored.Good}, names...) {
		if revision, exists := stored.Revisions[name]; exists {
			known = append(known, revision)
		}
	}
	return known
}

// clusterPins lists what the cluster's versions may be pinned from, in order.
func (s *session) clusterPins() []Revision {
	known, last := s.knownRevisions(controlPlane), Revision{Versions: s.record.Versions, Overrides: s.record.Overrides}
	if history := s.record.Pools[controlPlane].History; history.Good == "" && history.Joined == "" {
		return append([]Revision{last}, known...)
	}
	// CoreDNS, and etcd on machines of its own, change with no new revision of the control plane.
	for i := range known {
		if r := &known[i]; r.Versions.Kubernetes == last.Versions.Kubernetes {
			r.Versions.CoreDNS, r.Overrides.CoreDNS = last.Versions.CoreDNS, last.Overrides.CoreDNS
		}
	}
	if etcd := s.knownRevisions(etcdPool); len(etcd) > 0 && len(known) > 0 {
		known[0].Versions.Etcd, known[0].Overrides.Etcd = etcd[0].Versions.Etcd, etcd[0].Overrides.Etcd
	}
	return append(known, last)
}

// clusterVersions prefers a known version of Kubernetes, if one is given: that of a snapshot being restored.
func (s *session) clusterVersions(preferred string, resolve resolver) (component.Versions, error) {
	known := s.clusterPins()
	if i := slices.IndexFunc(known, func(r Revision) bool { return r.Versions.Kubernetes == preferred }); i >= 0 {
		known = slices.Insert(known, 0, known[i])
	}
	v, err := s.pin(s.File.Kubernetes, known, resolve)
	if !s.File.Facts().CloudController {
		v.CloudController = ""
		return v, err
	}
	if had := s.record.Versions; had.Kubernetes == v.Kubernetes {
		v.CloudController = cmp.Or(had.CloudController, v.CloudController)
	}
	return v.WithCloudController(), err
}

// offline is a resolver for looking, which must work with no source.
func (s *session) offline(want component.Versions) (component.Versions, error) {
	had := s.record.Versions
	return component.Versions{
		Kubernetes: want.Kubernetes, Etcd: cmp.Or(want.Etcd, had.Etcd), Containerd: cmp.Or(want.Containerd, had.Containerd),
		Runc: cmp.Or(want.Runc, had.Runc), CNIPlugins: cmp.Or(want.CNIPlugins, had.CNIPlugins), CoreDNS: cmp.Or(want.CoreDNS, had.CoreDNS),
	}, nil
}

// bundles has the checksum of each manifest that the store holds.
func (r Record) bundles() map[flavour]string {
	bundles := map[flavour]string{}
	for _, pool := range r.Pools {
		for _, revision := range pool.Revisions {
			bundles[flavour{revision.Versions, revision.Arch}] = revision.Bundle
		}
	}
	for arch, sum := range r.Bundles {
		bundles[flavour{r.Versions, arch}] = sum
	}
	return bundles
}
