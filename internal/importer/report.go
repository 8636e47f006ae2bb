package importer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/drover-project/drover/internal/importer/source"
)

// Topic is a part of the report.
type Topic int

// The topics, in the report's order.
const (
	Carried Topic = iota
	Changed
	NotUnderstood
	Hazard
	ToFix
)

func (t Topic) String() string {
	return [...]string{"Carried over", "Changed", "Not understood, and left out", "Hazards in the source", "To fix before `drover up`"}[t]
}

// Reasons to drop a value that several providers' rules share.
const (
	KeptByOwner    = "stays with the cluster's present owner, since drover only adds pools to it"
	ReplacesModule = "drover does the module's work itself"
	OwnOrdering    = "drover orders its own changes"
	AlwaysRolls    = "drover rolls after any change to the machines, with a canary and a drain"
	OwnUserData    = "not copied, since drover joins machines itself and user data may hold secrets; put your own steps in cloudInit"
)

// Note is a line of the report.
type Note struct {
	Topic Topic
	At    source.Position
	Text  string
}

// Note adds a line to the report, once.
func (c *Conversion) Note(topic Topic, at source.Position, format string, args ...any) {
	// The text comes in part from the input, and goes to a terminal.
	text := strings.Map(func(char rune) rune {
		if unicode.IsPrint(char) {
			return char
		}
		return '?'
	}, fmt.Sprintf(format, args...))
	if n := (Note{topic, at, text}); c.notes[n] == 0 {
		c.notes[n] = len(c.notes) + 1
	}
}

func (c *Conversion) sortedNotes() []Note {
	return slices.SortedFunc(maps.Keys(c.notes), func(a, b Note) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.At.File, b.At.File), a.At.Line-b.At.Line, c.notes[a]-c.notes[b])
	})
}

func (c *Conversion) reportRemaining() {
	for _, skipped := range c.Skipped {
		c.Note(NotUnderstood, skipped.At, "%s", skipped.Text)
	}
	for _, r := range c.Resources {
		if !r.AnyUsed() {
			c.Note(NotUnderstood, r.At, "%s", describe(r))
			continue
		}
		if r.UnresolvedCount != nil {
			c.Note(Changed, r.UnresolvedCount.At, "%s is read as a single resource, since its count or condition is unresolved", r.Address)
		}
		if c.FromShowJSON {
			r.MarkEachUsed(c.Rules.ComputedAttributes...)
		}
		r.VisitUnused(r.Address, func(path string, part *source.Value) { c.Note(NotUnderstood, part.At, "%s", path) })
	}
	for _, fields := range c.carried {
		keys := strings.TrimPrefix(fields.to+": "+strings.Join(fields.keys, ", "), ": ")
		c.Note(Carried, fields.from.At, "%s → %s", fields.from.Address, keys)
	}
}

func describe(r *source.Resource) string {
	if strings.Contains(r.Address, r.Type) {
		return r.Address
	}
	return r.Address + " (" + r.Type + ")"
}

// Report returns the notes under their topics, and then the outcome.
func (r *Result) Report() string {
	var text strings.Builder
	for i, n := range r.Notes {
		if i == 0 || n.Topic != r.Notes[i-1].Topic {
			fmt.Fprintf(&text, "\n%s:\n", n.Topic)
		}
		fmt.Fprintf(&text, "  %s: %s\n", n.At, n.Text)
	}
	return strings.TrimPrefix(text.String()+"\n"+r.Outcome+"\n", "\n")
}
