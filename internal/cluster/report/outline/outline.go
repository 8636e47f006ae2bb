// Package outline arranges a plan's changes for a person to read: those of access first, and repeats folded.
package outline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Outline is a plan's changes. All its text is printable.
type Outline struct {
	// Access is who can reach or do what, and Other is the rest. A change may have an entry in both.
	Access, Other []Entry
	// Shortened is set if a name or a value is left out.
	Shortened bool
}

// Entry is one change, or several that are alike.
type Entry struct {
	Action resource.Action
	// Kind and Name are the heading. In a folded entry they have a count, or several names.
	Kind, Name string
	// Reason leaves out what Lines say.
	Reason string
	Lines  []Line

	pool   string
	values []resource.Value
}

// Subject is the entry's kind and name.
func (e Entry) Subject() string { return strings.TrimSpace(e.Kind + " " + e.Name) }

// Line is a line below an entry's heading.
type Line struct {
	// Sign is "+", "-", " ", or "~" for a change whose values are not shown.
	Sign, Text, Warning string
}

// SettingsKind is the kind of the entry that has the plan's Settings.
const SettingsKind = "settings"

// New arranges a plan. With full, nothing is folded or left out.
func New(plan *report.Plan, full bool) Outline {
	changes := plan.Changes
	if len(plan.Settings) > 0 {
		settings := resource.Change{Action: resource.Update, Kind: SettingsKind, Name: "of the file", Values: plan.Settings}
		if plan.ID == "" {
			settings.Action = resource.Create
		}
		changes = slices.Concat([]resource.Change{settings}, changes)
	}
	var access, other []Entry
	for _, change := range changes {
		entry := Entry{Action: change.Action, Kind: change.Kind, Name: change.Name, Reason: change.Reason, pool: change.Pool}
		if change.Kind == report.MachineKind {
			// Its reason has the values, and so has its pool.
			other = append(other, entry)
			continue
		}
		entry.Reason = unsaid(change)
		granted, rest := entry, entry
		for _, value := range change.Values {
			if value.Access {
				granted.values = append(granted.values, value)
			} else {
				rest.values = append(rest.values, value)
			}
		}
		switch {
		case !change.Access && len(granted.values) == 0:
			other = append(other, rest)
		case len(rest.values) == 0:
			access = append(access, granted)
		case len(granted.values) == 0:
			access = append(access, rest)
		default:
			if slices.ContainsFunc(rest.values, func(value resource.Value) bool { return firstKey(value.Name) != "tags" }) {
				granted.Reason = ""
			} else {
				rest.Reason = ""
			}
			access = append(access, granted)
			other = append(other, rest)
		}
	}
	// A plan lists these elsewhere, but without their values.
	for _, change := range plan.Behind {
		if granted := slices.DeleteFunc(slices.Clone(change.Values), func(v resource.Value) bool { return !v.Access }); len(granted) > 0 {
			access = append(access, Entry{Action: change.Action, Kind: change.Kind, Name: change.Name, Reason: "by Terraform", values: granted})
		}
	}
	w := &writer{full: full, newCluster: plan.ID == "", documents: map[resource.Value]string{}}
	return Outline{Access: w.entries(access), Other: w.entries(other), Shortened: w.shortened}
}

// unsaid drops the parts of a change's reason that its values repeat.
func unsaid(change resource.Change) string {
	if len(change.Values) == 0 || change.Action != resource.Update {
		return change.Reason
	}
	shown := map[string]bool{}
	for _, value := range change.Values {
		shown[firstKey(value.Name)] = true
	}
	parts := slices.DeleteFunc(strings.Split(change.Reason, "; "), func(part string) bool {
		name, rest, _ := strings.Cut(strings.TrimPrefix(part, "no longer "), " ")
		// What "changed" may be a secret, which has no value to show, and an upgrade's reason also has its order.
		explains := rest == "changed" || strings.Contains(rest, ", before ")
		return shown[firstKey(strings.TrimSuffix(name, ":"))] && !explains
	})
	return strings.Join(parts, "; ")
}

func firstKey(name string) string {
	key, _, _ := strings.Cut(strings.TrimPrefix(name, "controlPlane."), ".")
	return key
}

// Warnings counts the values that deserve a second look.
func (o Outline) Warnings() (count int) {
	for _, entry := range o.Access {
		for _, line := range entry.Lines {
			if line.Warning != "" {
				count++
			}
		}
	}
	return count
}

// String is the outline without alignment or wrapping.
func (o Outline) String() string {
	var text strings.Builder
	for _, entry := range slices.Concat(o.Access, o.Other) {
		fmt.Fprintf(&text, "%s %s: %s\n", entry.Action, entry.Subject(), entry.Reason)
		for _, line := range entry.Lines {
			fmt.Fprintf(&text, "  %s\n", strings.TrimSpace(line.Sign+" "+line.Text+" "+line.Alert()))
		}
	}
	return text.String()
}

// Alert is the line's warning as it is shown, or empty.
func (l Line) Alert() string {
	if l.Warning == "" {
		return ""
	}
	return "(! " + Printable(l.Warning) + ")"
}
