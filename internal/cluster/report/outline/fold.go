package outline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/provider/resource"
)

const (
	// Fewer machines than these each have their own line.
	minNewMachines, minMachines = 3, 6
	// maxReasons is how many reasons are shown for one pool's machines, since each machine may have its own.
	maxReasons = 5
	// maxNames is how many names a folded entry lists.
	maxNames = 8
	// maxHeading is the longest kind and list of names that stay in a heading.
	maxHeading = 28
)

// group is entries that are alike.
type group []Entry

// groupsOf keeps the order in which each group's first entry appears.
func groupsOf(entries []Entry) []group {
	type likeness struct {
		action                     resource.Action
		kind, pool, reason, values string
	}
	var groups []group
	index, reasons := map[likeness]int{}, map[likeness]int{}
	for _, entry := range entries {
		key := likeness{entry.Action, entry.Kind, entry.pool, entry.Reason, resource.Digest(entry.values)}
		if entry.Action == resource.Update && len(entry.values) > 0 && entry.Kind != SettingsKind {
			key.kind = ""
		}
		if _, known := index[key]; !known && entry.Kind == report.MachineKind {
			whatever := key
			whatever.reason = ""
			reasons[whatever]++
			if reasons[whatever] > maxReasons {
				key = whatever
			}
		}
		if _, known := index[key]; !known {
			index[key] = len(groups)
			groups = append(groups, nil)
		}
		groups[index[key]] = append(groups[index[key]], entry)
	}
	return groups
}

func (g group) folds() bool {
	switch {
	case g[0].Kind != report.MachineKind:
		return len(g) > 1
	case g[0].Action == resource.Create:
		return len(g) >= minNewMachines
	}
	return len(g) >= minMachines
}

// fold returns one entry for a group, whose Lines say what it stands for.
func (w *writer) fold(g group) Entry {
	folded := g[0]
	var kinds, names []string
	byKind := map[string][]string{}
	for _, entry := range g {
		if len(byKind[entry.Kind]) == 0 {
			kinds = append(kinds, entry.Kind)
		}
		byKind[entry.Kind] = append(byKind[entry.Kind], entry.Name)
		names = append(names, entry.Name)
	}
	var members string
	switch {
	case folded.Kind == report.MachineKind:
		folded.Kind, folded.Name = fmt.Sprint(len(g), " machines"), ""
		if folded.pool != "" {
			folded.Name = "of " + folded.pool
		}
		if slices.ContainsFunc(g, func(entry Entry) bool { return entry.Reason != folded.Reason }) {
			folded.Reason = "for several reasons, such as: " + folded.Reason
			w.shortened = true
		}
		// A machine that is yet to be created has only a number.
		if folded.Action != resource.Create {
			members = w.some(names)
		}
	case len(kinds) > 1:
		folded.Kind, folded.Name = fmt.Sprint(len(g), " resources"), ""
		for i, kind := range kinds {
			kinds[i] = kind + " " + byKind[kind][0]
			if count := len(byKind[kind]); count > 1 {
				kinds[i] = fmt.Sprintf("%s ×%d", kind, count)
				w.shortened = true
			}
		}
		members = strings.Join(kinds, ", ")
	case len(folded.Kind+" "+strings.Join(names, ", ")) <= maxHeading:
		folded.Name = strings.Join(names, ", ")
	default:
		// Who gets a permission matters as much as the permission, so every name stays.
		folded.Name, members = fmt.Sprint("×", len(g)), strings.Join(names, ", ")
	}
	if members != "" {
		folded.Lines = []Line{{Sign: " ", Text: members}}
	}
	return folded
}

func (w *writer) some(names []string) string {
	if len(names) <= maxNames {
		return strings.Join(names, ", ")
	}
	w.shortened = true
	const shown = 3
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}

// minObjects is the fewest objects of an add-on whose identical change is folded.
const minObjects = 3

// foldObjects folds a change that many objects have, such as that of the label with their chart's version.
func (w *writer) foldObjects(values []resource.Value) (folded []resource.Value) {
	unnamed := func(value resource.Value) resource.Value {
		// An object's name is its kind, a space and its own name.
		if strings.Contains(value.Name, " ") {
			value.Name = ""
		}
		return value
	}
	counts := map[resource.Value]int{}
	for _, value := range values {
		counts[unnamed(value)]++
	}
	for _, value := range values {
		switch count := counts[unnamed(value)]; {
		case count >= minObjects:
			counts[unnamed(value)] = 0
			w.shortened = true
			value.Name = fmt.Sprint(count, " objects")
			folded = append(folded, value)
		case count > 0:
			folded = append(folded, value)
		}
	}
	return folded
}
