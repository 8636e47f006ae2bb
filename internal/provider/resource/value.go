package resource

import (
	"cmp"
	"slices"
	"strings"
)

// Setting is one value of a resource, as a plan shows it. Several with one name are the items of a list.
type Setting struct {
	Name string `json:"name"`
	Text string `json:"text"`
	// Access is set if it says who can reach or do what.
	Access bool `json:"access,omitempty"`
	// Summary is optional, and stands for Text where a short plan creates or deletes the whole resource.
	Summary string `json:"summary,omitempty"`
}

// Settings returns a setting for each text that is not empty.
func Settings(name string, texts ...string) (settings []Setting) {
	for _, text := range texts {
		if text != "" {
			settings = append(settings, Setting{Name: name, Text: text})
		}
	}
	return settings
}

// Grants is Settings for values that say who can reach or do what.
func Grants(name string, texts ...string) []Setting {
	settings := Settings(name, texts...)
	for i := range settings {
		settings[i].Access = true
	}
	return settings
}

// Value is a setting that a change adds, removes or alters. Old is empty if it is added, and New if it is removed.
// They are the same if what differs cannot be shown.
type Value struct {
	Name   string `json:"name"`
	Old    string `json:"old,omitempty"`
	New    string `json:"new,omitempty"`
	Access bool   `json:"access,omitempty"`
	// Warning says why New deserves a second look.
	Warning string `json:"warning,omitempty"`
	// Summary is as in Setting.
	Summary string `json:"summary,omitempty"`
}

// IsDocument reports whether the value has several lines, as a script does.
func (v Value) IsDocument() bool {
	return strings.Contains(v.Old, "\n") || strings.Contains(v.New, "\n")
}

// valueOf takes the zero Setting for one that is absent.
func valueOf(name string, from, to Setting) Value {
	return Value{
		Name:    name,
		Old:     from.Text,
		New:     to.Text,
		Access:  from.Access || to.Access,
		Warning: warningOf(to),
		Summary: cmp.Or(to.Summary, from.Summary),
	}
}

// Compare lists the settings that differ, in the order in which their names first appear. The order of a list's items is ignored.
func Compare(current, wanted []Setting) (values []Value) {
	var names []string
	before, after := map[string][]Setting{}, map[string][]Setting{}
	collect := func(settings []Setting, into map[string][]Setting) {
		for _, setting := range settings {
			if len(before[setting.Name])+len(after[setting.Name]) == 0 {
				names = append(names, setting.Name)
			}
			into[setting.Name] = append(into[setting.Name], setting)
		}
	}
	collect(wanted, after)
	collect(current, before)
	for _, name := range names {
		removed, added := without(before[name], after[name]), without(after[name], before[name])
		if len(removed) == 1 && len(added) == 1 {
			values = append(values, valueOf(name, removed[0], added[0]))
			continue
		}
		for _, setting := range removed {
			values = append(values, valueOf(name, setting, Setting{}))
		}
		for _, setting := range added {
			values = append(values, valueOf(name, Setting{}, setting))
		}
	}
	return values
}

// without also drops repeats.
func without(settings, others []Setting) []Setting {
	seen := map[string]bool{}
	for _, other := range others {
		seen[other.Text] = true
	}
	return slices.DeleteFunc(slices.Clone(settings), func(setting Setting) bool {
		repeated := seen[setting.Text]
		seen[setting.Text] = true
		return repeated
	})
}
