package awsconfig

import (
	"reflect"
	"strings"

	"github.com/invopop/jsonschema"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// CapacityReservation says which reserved capacity a pool's machines use.
type CapacityReservation struct {
	ID               string `json:"id,omitempty" jsonschema_description:"One reservation, whose machine type and zone the pool must have."`
	ResourceGroupARN string `json:"resourceGroupARN,omitempty" jsonschema_description:"A resource group of reservations, in place of id. Machines are on demand once those are full."`
	Preference       string `json:"preference,omitempty" jsonschema:"enum=open,enum=none,enum=capacity-reservations-only" jsonschema_description:"open uses any open reservation that matches, as AWS does by default, and none avoids them. With capacity-reservations-only a launch fails without one."`
}

// DecodeYAML implements yamlpos.Unmarshaler. A string is the id, or the resource group.
func (c *CapacityReservation) DecodeYAML(k *yamlpos.Checker, e yamlpos.Entry) {
	type plainReservation CapacityReservation
	switch {
	case e.Kind != yamlpos.Scalar:
		k.Decode(e, reflect.ValueOf((*plainReservation)(c)).Elem(), yamlpos.Field{})
	case strings.HasPrefix(e.Text, "arn:"):
		c.ResourceGroupARN = e.Text
	default:
		c.ID = e.Text
	}
}

// JSONSchemaExtend also accepts a string.
func (CapacityReservation) JSONSchemaExtend(s *jsonschema.Schema) {
	allowTypes(s, "object", "string", "null")
}

var (
	isReservation   = yamlpos.Pattern(`cr-[0-9a-f]{8,17}`)
	isResourceGroup = yamlpos.Pattern(`arn:aws[-a-z]*:resource-groups:[-a-z0-9]+:\d{12}:group/[-\w./]{1,300}`)
)

// checkReservation checks a pool that has inherited from poolDefaults.
func (k *checker) checkReservation(p Pool, pool yamlpos.Entry) {
	e, c := pool.Get("capacityReservation"), p.CapacityReservation
	if c == (CapacityReservation{}) || !k.FullyValid(e) {
		return
	}
	const forms = "a reservation's id, such as cr-0123456789abcdef0, or the ARN of a resource group"
	if e.Kind == yamlpos.Scalar {
		k.CheckForm(e, func(text string) bool { return isReservation(text) || isResourceGroup(text) }, forms)
	}
	k.CheckForm(e.Get("id"), isReservation, "a reservation's id, such as cr-0123456789abcdef0")
	k.CheckForm(e.Get("resourceGroupARN"), isResourceGroup, "the ARN of a resource group")
	targeted := c.ID != "" || c.ResourceGroupARN != ""
	switch {
	case !k.FullyValid(e):
	case c.ID != "" && c.ResourceGroupARN != "":
		k.Report(e.At, "capacityReservation takes id or resourceGroupARN, and not both")
	case targeted && (c.Preference == "open" || c.Preference == "none"):
		k.Report(e.Get("preference").At, "preference cannot be %s in a pool that names its reservations", c.Preference)
	case p.Spot != nil && (targeted || c.Preference == "capacity-reservations-only"):
		k.Report(e.At, "capacityReservation cannot be used with spot, since spot instances do not run in a reservation: use two pools")
	case c.ID != "" && len(p.Alternatives) > 0:
		k.Report(e.At, "a reservation has one machine type, so the pool cannot have alternatives: use resourceGroupARN")
	case c.ID != "" && len(p.Zones) != 1 && len(p.Subnets) == 0:
		k.Report(e.At, "a reservation is in one zone: name that under the pool's zones")
	}
}
