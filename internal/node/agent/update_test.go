package agent

import (
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
)

func TestAnAgentUpdatesItselfOnlyToAFullyRolledOutAgent(t *testing.T) {
	for _, c := range []struct {
		stored, next, running, rejected string
		want                            bool
	}{
		{stored: "a", running: "a"},
		{running: "a"},
		{stored: "a", next: "b", running: "a"},
		{stored: "a", next: "b", running: "b"},
		{stored: "b", running: "a", rejected: "b"},
		{stored: "b", running: "a", want: true},
		{stored: "c", running: "a", rejected: "b", want: true},
		{stored: "a", next: "c", running: "b", want: true},
	} {
		software := boot.Software{Agent: bundle.File{SHA256: c.stored}, NextAgent: bundle.File{SHA256: c.next}}
		if needsUpdate(software, c.running, c.rejected) != c.want {
			t.Errorf("wrong for %+v", c)
		}
	}
}
