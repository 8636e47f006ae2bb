// Package importrules converts OKE's Terraform module, or OCI's resources, to a cluster file for oke.
package importrules

import (
	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// Rules convert a call to the module if there is one, and otherwise the resources.
var Rules = importer.Rules{
	Provider: okeconfig.Provider, Priority: 4, Inputs: "OKE cluster, pool or module",
	Schema: source.Schema{
		Providers:          []string{"oci"},
		PlanAttributes:     []string{"id", "name", "cluster_id", "instance_configuration_id", "subnet_id"},
		ComputedAttributes: []string{"id"},
	},
	Matches: func(r *source.Resource) bool { return isOKEModule(r) || belongsToOKE(r) },
	Convert: func(c *importer.Conversion) {
		if modules := c.Filter(isOKEModule); len(modules) > 0 {
			convertModule(c, modules[0])
		} else {
			convertResources(c)
		}
	},
}
