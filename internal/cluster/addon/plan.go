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
	// Home is the release's namespace.
	Home string
	Mark Mark
	// Foreign is set if this cluster's drover did not install it.
	Foreign bool
	// Fault is why it must be installed again whatever the file says, and Trouble why it is not ready.
	Fault, Trouble string
}

// Remembered makes releases of the marks that were last installed, for when the API cannot be asked.
func Remembered(marks map[string]Mark) (releases []Release) {
	for name, mark := range marks {
		release := Release{Name: name, Home: mark.Home, Mark: mark}
		if mark.Source == "" {
			release.Fault = "it may be half installed"
		}
		releases = append(releases, release)
	}
	return releases
}

// Marks has the mark of each release that is drover's.
func Marks(releases []Release) map[string]Mark {
	marks := map[string]Mark{}
	for _, release := range releases {
		if !release.Foreign {
			marks[release.Name] = release.Mark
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

// Before is what to remember of the add-on until the step is done.
func (s Step) Before() Mark {
	mark := s.Release.Mark
	if mark.Home = s.Release.Home; s.Addon != nil {
		mark.Home = s.Addon.home()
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
	mark, had, reasons := s.Addon.Mark, s.Release.Mark, s.reasons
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
		if !release.Foreign {
			owned[release.Name] = release
		} else if at >= 0 && addons[at].home() == release.Home {
			errs = append(errs, foreignError(release.Name, release.Home))
		}
	}
	for _, a := range addons {
		release, exists := owned[a.Name]
		delete(owned, a.Name)
		if exists && release.Home != a.home() {
			errs = append(errs, a.file.Problem("addons."+a.Name+".namespace",
				"add-on %s is in namespace %s, and its volumes could not follow it to %s: take it out of the file and run `drover up` first", a.Name, release.Home, a.home()))
		}
		var reasons []string
		if release.Mark.Source != "" {
			reasons = a.Mark.differences(release.Mark)
		}
		if release.Fault != "" {
			reasons = append(reasons, release.Fault)
		}
		if !exists || len(reasons) > 0 {
			steps = append(steps, Step{a, release, reasons})
		}
	}
	for _, name := range inOrder(slices.Sorted(maps.Keys(owned)), func(name string) []string { return owned[name].Mark.Needs }) {
		steps = slices.Insert(steps, 0, Step{Release: owned[name]})
	}
	return steps, errors.Join(errs...)
}

func foreignError(name, namespace string) error {
	return fmt.Errorf("add-on %s: namespace %s already has a Helm release %[1]s that drover did not install for this cluster; uninstall it, or give the add-on another name", name, namespace)
}
