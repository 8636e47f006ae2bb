package addon

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/resource"
)

// Kind is what a plan calls an add-on.
const Kind = "add-on"

// Release is an installed add-on.
type Release struct {
	Name      string
	Namespace string
	Origin    Origin
	// Unmanaged is set if drover did not install it for this cluster.
	Unmanaged bool
	// ReinstallReason is set if it must be installed again even though the file is unchanged.
	ReinstallReason string
	UnreadyReason   string
}

// ReleasesOf returns the releases that the stored origins imply, for when the API is unreachable.
func ReleasesOf(origins map[string]Origin) (releases []Release) {
	for name, origin := range origins {
		release := Release{Name: name, Namespace: origin.ReleaseNamespace, Origin: origin}
		if origin.Source == "" {
			release.ReinstallReason = "it may be half installed"
		}
		releases = append(releases, release)
	}
	return releases
}

// Origins returns the Origin of each release that drover manages.
func Origins(releases []Release) map[string]Origin {
	origins := map[string]Origin{}
	for _, release := range releases {
		if !release.Unmanaged {
			origins[release.Name] = release.Origin
		}
	}
	return origins
}

// Step is the change of one add-on. Addon is nil if it is to be removed.
type Step struct {
	Addon   *Addon
	Release Release
	reasons []string
}

// Name returns the add-on's name.
func (s Step) Name() string {
	if s.Addon == nil {
		return s.Release.Name
	}
	return s.Addon.Name
}

// PendingOrigin is what to store for the add-on until the step is done.
func (s Step) PendingOrigin() Origin {
	origin := s.Release.Origin
	origin.ReleaseNamespace = s.Release.Namespace
	if s.Addon != nil {
		origin.ReleaseNamespace = s.Addon.releaseNamespace()
	}
	return origin
}

// Change is the step's line in a plan.
func (s Step) Change() resource.Change {
	change := resource.Change{Action: resource.Update, Kind: Kind, Name: s.Name()}
	if s.Addon == nil {
		change.Action, change.Reason = resource.Delete, "its volumes, CRDs and namespace stay"
		return change
	}
	origin, installed := s.Addon.Origin, s.Release.Origin
	reasons := s.reasons
	if s.Release.Name == "" {
		change.Action, reasons = resource.Create, []string{origin.String()}
	} else if origin.Archive != "" && origin.String() == installed.String() && origin.Archive != installed.Archive {
		reasons = append(slices.Clone(reasons), "the repository now has another chart under this version")
	}
	change.Reason, change.Goal = strings.Join(reasons, "; "), origin.Goal()
	return change
}

// Compare lists the steps: first the removals, dependents first, and then the rest in dependency order.
func Compare(addons []*Addon, releases []Release) (steps []Step, _ error) {
	owned := map[string]Release{}
	var errs []error
	for _, release := range releases {
		i := slices.IndexFunc(addons, func(a *Addon) bool { return a.Name == release.Name })
		if !release.Unmanaged {
			owned[release.Name] = release
		} else if i >= 0 && addons[i].releaseNamespace() == release.Namespace {
			errs = append(errs, unmanagedError(release.Name, release.Namespace))
		}
	}
	for _, a := range addons {
		release, exists := owned[a.Name]
		delete(owned, a.Name)
		if exists && release.Namespace != a.releaseNamespace() {
			errs = append(errs, a.file.Problem("addons."+a.Name+".namespace",
				"add-on %s is in namespace %s, and its volumes could not follow it to %s: take it out of the file and run `drover up` first", a.Name, release.Namespace, a.releaseNamespace()))
		}
		var reasons []string
		if release.Origin.Source != "" {
			reasons = a.Origin.differences(release.Origin)
		}
		if release.ReinstallReason != "" {
			reasons = append(reasons, release.ReinstallReason)
		}
		if !exists || len(reasons) > 0 {
			steps = append(steps, Step{a, release, reasons})
		}
	}
	for _, name := range sortByNeeds(slices.Sorted(maps.Keys(owned)), func(name string) []string { return owned[name].Origin.Needs }) {
		steps = slices.Insert(steps, 0, Step{Release: owned[name]})
	}
	return steps, errors.Join(errs...)
}

func unmanagedError(name, namespace string) error {
	return fmt.Errorf("add-on %s: namespace %s already has a Helm release %[1]s that drover did not install for this cluster; uninstall it, or give the add-on another name", name, namespace)
}
