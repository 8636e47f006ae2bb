package cluster

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/component"
)

// resolver fills in the versions that a request leaves open.
type resolver func(want component.Versions) (component.Versions, error)

// pin returns the versions for a request such as "", "1.34" or "1.34.3". The first of known that
// fits is kept, but for what the file's overrides change, so resolve is asked only about something new.
func (s *session) pin(kubernetes string, known []component.Versions, resolve resolver) (component.Versions, error) {
	pinned := component.Versions{Kubernetes: kubernetes}
	fits := slices.IndexFunc(known, func(v component.Versions) bool {
		return v.Kubernetes != "" && (kubernetes == "" || strings.HasPrefix(v.Kubernetes+".", kubernetes+"."))
	})
	if fits >= 0 {
		pinned = known[fits]
	}
	pick := func(override, formerOverride, pin string) string {
		if formerOverride == pin {
			pin = ""
		}
		return cmp.Or(override, pin)
	}
	now, then := s.File.Versions, s.record.Overrides
	want := component.Versions{
		Kubernetes: pinned.Kubernetes,
		Etcd:       pick(now.Etcd, then.Etcd, pinned.Etcd),
		Containerd: pick(now.Containerd, then.Containerd, pinned.Containerd),
		Runc:       pick(now.Runc, then.Runc, pinned.Runc),
		CNIPlugins: pick(now.CNIPlugins, then.CNIPlugins, pinned.CNIPlugins),
		CoreDNS:    pick(now.CoreDNS, then.CoreDNS, pinned.CoreDNS),
	}
	if pinned.CloudController = ""; fits >= 0 && want == pinned {
		return want, nil
	}
	return resolve(want)
}

// knownVersions are those of a pool's revisions, the newest first.
func (s *session) knownVersions(pool string) (known []component.Versions) {
	revisions := s.record.Pools[pool].Revisions
	for _, name := range slices.Sorted(maps.Keys(revisions)) {
		known = append(known, revisions[name].Versions)
	}
	slices.SortStableFunc(known, func(a, b component.Versions) int { return component.Compare(b.Kubernetes, a.Kubernetes) })
	return known
}

func (s *session) clusterVersions(resolve resolver) (component.Versions, error) {
	v, err := s.pin(s.File.Kubernetes, append([]component.Versions{s.record.Versions}, s.knownVersions(controlPlane)...), resolve)
	if !s.File.CloudController() {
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
