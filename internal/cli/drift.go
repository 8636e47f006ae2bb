package cli

import (
	"fmt"

	"github.com/drover-project/drover/internal/provider/resource"
)

// summariseDrift ends a plan's summary, so that "no changes" is never all that it says of a cluster that was edited by hand.
func summariseDrift(drift []resource.Drift) string {
	resources := map[string]bool{}
	for _, one := range drift {
		resources[one.Kind+" "+one.Name] = true
	}
	switch len(resources) {
	case 0:
		return ""
	case 1:
		return "; 1 resource has drifted"
	}
	return fmt.Sprintf("; %d resources have drifted", len(resources))
}
