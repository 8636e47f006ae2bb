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

// Release is an add-on as the cluster has it.
type Release struct {
	Name string
	// Namespace is the release's namespace.
	Namespace string
	Origin    Origin
	// Unmanaged is set if this cluster's drover did not install it.
	Unmanaged bool
	// ReinstallReason is why it must be installed again whatever the file says, and Trouble why it is not ready.
	ReinstallReason, UnreadyReason string
}

// ReleasesOf makes releases of the marks that were last installed, for when the API cannot be asked.
func ReleasesOf(marks map[string]Origin) (releases []Release) {
	for name, mark := range marks {
		release := Release{Name: name, Namespace: mark.ReleaseNamespace, Origin: mark}
		if mark.Source == "" {
			release.ReinstallReason = "it may be half installed"
		}
		releases = append(releases, release)
	}
	return releases
}

// Origins has the mark of each release that is drover's.
func Origins(releases []Release) map[string]Origin {
	marks := map[string]Origin{}
	for _, release := range releases {
		if !release.Unmanaged {
			marks[release.Name] = release.Origin
		}
	}
	return marks
}

// Step is the change of one add-on. Addon is nil if it is to be removed.
type Step struct {
	Addon   *Addon
	Release Release
	reasons []string
}

// Name is the add-on's.
func (s Step) Name() string {
	if s.Addon == nil {
		return s.Release.Name
	}
	return s.Addon.Name
}

// PendingOrigin is what to remember of the add-on until the step is done.
func (s Step) PendingOrigin() Origin {
	mark := s.Release.Origin
	if mark.ReleaseNamespace = s.Release.Namespace; s.Addon != nil {
		mark.ReleaseNamespace = s.Addon.releaseNamespace()
	}
	return mark
}

// Change is the step's line in a plan.
func (s Step) Change() resource.Change {
	change := resource.Change{Action: resource.Update, Kind: Kind, Name: s.Name()}
	if s.Addon == nil {
		change.Action, change.Reason = resource.Delete, "its volumes, CRDs and namespace stay"
		return change
	}
	mark, had, reasons := s.Addon.Origin, s.Release.Origin, s.reasons
	if s.Release.Name == "" {
		change.Action, reasons = resource.Create, []string{mark.String()}
	} else if mark.Archive != "" && mark.String() == had.String() && mark.Archive != had.Archive {
		reasons = append(slices.Clone(reasons), "the repository now has another chart under this version")
	}
	change.Reason, change.Goal = strings.Join(reasons, "; "), mark.Goal()
	return change
}

// Compare lists what must change: first the removals, each before what it needed, and then the rest in order.
func Compare(addons []*Addon, releases []Release) (steps []Step, _ error) {
	owned := map[string]Release{}
	var errs []error
	for _, release := range releases {
		at := slices.IndexFunc(addons, func(a *Addon) bool { return a.Name == release.Name })
		if !release.Unmanaged {
			owned[release.Name] = release
		} else if at >= 0 && addons[at].releaseNamespace() == release.Namespace {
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
