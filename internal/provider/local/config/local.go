// Package localconfig is the part of the cluster file that belongs to the local provider.
package localconfig

import (
	"encoding/json"
	"strconv"

	"github.com/invopop/jsonschema"

	"github.com/drover-project/drover/internal/spec"
)

// ReservedAddresses is how many addresses of the node range go to no machine: the first, the gateway and the last.
const ReservedAddresses = 3

// The range in which Kubernetes assigns node ports.
const firstNodePort, lastNodePort = 30000, 32767

// Provider describes local to package spec.
var Provider = &spec.Provider{
	Name:        "local",
	Description: "Run the cluster on this Linux host.",
	Features:    []spec.Feature{spec.OwnControlPlane, spec.MachineGroups, spec.PodRange, spec.Repair, spec.SelfRepair, spec.FreeAddresses},
	NewSection:  func() spec.Section { return new(Local) },
	SetDefaults: func(c *spec.Cluster) {
		c.Protect = false
		c.ControlPlane.Size = 1
		c.PoolDefaults.Roll.Soak = 0
	},
	ReservedAddresses: ReservedAddresses,
	Starter: `# Real nodes on this Linux host.
local:
  egress: true  # false cuts the machines off from everything beyond the host
  # Balances 127.0.0.1:18080 over node port 30080 on the workers.
  # ports: {18080: 30080}
`,
}

// Local holds the settings of a cluster on this host.
type Local struct {
	Egress bool  `json:"egress" jsonschema_description:"Whether machines can reach anything beyond the host. The default is true."`
	Ports  Ports `json:"ports,omitempty" jsonschema_description:"Ports on 127.0.0.1, each balanced over a node port (30000 to 32767) on the workers."`
}

// Ports maps ports of the host to node ports.
type Ports map[uint16]uint16

// JSONSchema describes the ports to an editor.
func (Ports) JSONSchema() *jsonschema.Schema {
	nodePort := &jsonschema.Schema{Type: "integer", Minimum: json.Number(strconv.Itoa(firstNodePort)), Maximum: json.Number(strconv.Itoa(lastNodePort))}
	return &jsonschema.Schema{Type: "object", PropertyNames: &jsonschema.Schema{Pattern: `^[1-9][0-9]{0,4}$`}, AdditionalProperties: nodePort}
}

// SetDefaults implements yamlpos.Defaulter.
func (l *Local) SetDefaults() { l.Egress = true }

// Facts implements spec.Section.
func (*Local) Facts() spec.Facts { return spec.Facts{} }

// Check implements spec.Section.
func (*Local) Check(k *spec.Checker) {
	for _, port := range k.GivenFields(k.Section().Get("ports")) {
		if number, err := strconv.Atoi(port.Text); err == nil && (number < firstNodePort || number > lastNodePort) {
			k.Refuse(port, "%d is not a node port: those are %d to %d, and ports maps a host port to one", number, firstNodePort, lastNodePort)
		}
	}
}
