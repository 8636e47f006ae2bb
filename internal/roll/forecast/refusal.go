package forecast

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// ErrHarmful is a run that was refused before it began.
var ErrHarmful = errors.New("this would harm workloads")

// Refused reports whether the finding stops a run from starting, given what the operator allows.
func (f Finding) Refused(allows func(Harm) bool) bool {
	harmful := f.Effect == Pending || f.Effect == LosesData
	return harmful && f.Certain && !allows(f.Harm)
}

// Check returns an error that lists the refused findings, if there are any.
func Check(findings []Finding, allows func(Harm) bool) error {
	var lines, flags []string
	losesAllPods := false
	for _, finding := range findings {
		if finding.Refused(allows) {
			lines = append(lines, fmt.Sprintf("  %s: %s", finding.Ref, finding.Reason))
			flags = append(flags, string(finding.Harm))
			losesAllPods = losesAllPods || finding.Effect == Pending && finding.AllPods
		}
	}
	if len(lines) == 0 {
		return nil
	}
	advice := "Change the file or those workloads"
	if !losesAllPods {
		slices.Sort(flags)
		advice += ", or accept it with --allow " + strings.Join(slices.Compact(flags), ",")
	}
	return fmt.Errorf("%w, so nothing was done:\n%s\n%s", ErrHarmful, strings.Join(lines, "\n"), advice)
}
