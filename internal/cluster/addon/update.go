package addon

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/mod/semver"
	"helm.sh/helm/v4/pkg/registry"

	"github.com/drover-project/drover/internal/spec"
)

// Upgrade is a newer version of an add-on's chart.
type Upgrade struct{ Name, From, To string }

func canonical(version string) string { return "v" + strings.TrimPrefix(version, "v") }

// Upgrades lists the charts whose repository has a newer release than the file or the cluster. A
// preset's values were written for one minor version, so a preset gets only patch releases.
func (d *Downloads) Upgrades(ctx context.Context, file *spec.Cluster, installed map[string]Origin) (newer []Upgrade, _ error) {
	for _, name := range slices.Sorted(maps.Keys(file.Addons)) {
		a := resolve(file, name, LoadOptions{Installed: installed})
		if a.Repository == "" {
			continue
		}
		versions, err := d.versions(ctx, a)
		if err != nil {
			return nil, fmt.Errorf("add-on %s: %s: %w", name, a.Origin, err)
		}
		best := a.Version
		for _, version := range versions {
			series := semver.MajorMinor(canonical(version))
			fits := a.preset == nil || series == semver.MajorMinor(canonical(a.preset.version)) || series == semver.MajorMinor(canonical(a.Version))
			if fits && semver.Prerelease(canonical(version)) == "" && semver.Compare(canonical(version), canonical(best)) > 0 {
				best = version
			}
		}
		if best != a.Version {
			newer = append(newer, Upgrade{name, a.Version, best})
		}
	}
	return newer, nil
}

func (d *Downloads) versions(ctx context.Context, a *Addon) (versions []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	if registry.IsOCI(a.Repository) {
		return tagsOf(ctx, a)
	}
	entries, err := d.index(ctx, a)
	for _, entry := range entries {
		versions = append(versions, entry.Version)
	}
	return versions, err
}
