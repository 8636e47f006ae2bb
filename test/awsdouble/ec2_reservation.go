package awsdouble

// Reservation is an On-Demand Capacity Reservation that only the instances which target it use.
type Reservation struct {
	Type, Zone string
	Count      int
	// Group is the ARN of a resource group that it is in, if any.
	Group string
}

type reservation struct {
	entity
	Reservation
	cancelled bool
}

var reservationKind = kind{"capacity-reservation", "cr", "InvalidCapacityReservationId.NotFound"}

// Reserve makes a reservation, which Remains leaves out.
func (c *Cloud) Reserve(wanted Reservation) (id string) {
	c.read(func() {
		made := c.reservations.add(&reservation{Reservation: wanted}, nil, wanted.Type)
		made.builtIn = true
		id = made.id
	})
	return id
}

// CancelReservation leaves its instances running.
func (c *Cloud) CancelReservation(id string) {
	c.read(func() { c.reservations.byID[id].cancelled = true })
}

func (c *Cloud) roomIn(res *reservation) int {
	if res.cancelled {
		return 0
	}
	uses := func(i *instance) bool { return i.reservation == res && !oneOf(i.state, shuttingDown, terminated) }
	return res.Count - len(c.instances.where(uses))
}

func describeReservations(r *request) doc {
	return describe(r, &r.reservations, listing{"CapacityReservationId", "capacityReservationSet", 1, 1000, nil}, func(res *reservation) doc {
		state := "active"
		if res.cancelled {
			state = "cancelled"
		}
		return doc{
			"capacityReservationId": res.id, "instanceType": res.Type, "availabilityZone": res.Zone, "state": state,
			"totalInstanceCount": res.Count, "availableInstanceCount": r.roomIn(res), "instanceMatchCriteria": "targeted",
		}
	})
}

func checkReservationData(in *params) {
	in.only("CapacityReservationPreference CapacityReservationTarget")
	in.at("CapacityReservationTarget").only("CapacityReservationId CapacityReservationResourceGroupArn")
	in.choice("CapacityReservationPreference", "open", "open", "none", "capacity-reservations-only")
	contradicts := in.has("CapacityReservationTarget") && oneOf(in.str("CapacityReservationPreference"), "open", "none")
	if contradicts || len(in.at("CapacityReservationTarget").names()) > 1 {
		refuse("InvalidParameterCombination", "A capacity reservation specification has one target, or a preference")
	}
}

// reservationFor returns the reservation that an instance launches in, if any, or why it cannot launch.
func (c *Cloud) reservationFor(b launchSpec, model string, s *subnet) (found *reservation, refusal string) {
	in := b.version.data.at("CapacityReservationSpecification")
	id, group := in.str("CapacityReservationTarget.CapacityReservationId"), in.str("CapacityReservationTarget.CapacityReservationResourceGroupArn")
	found = first(c.reservations.rows, func(res *reservation) bool {
		targeted := res.id == id || group != "" && res.Group == group
		return targeted && res.Type == model && res.Zone == s.zone && c.roomIn(res) > 0
	})
	if found == nil && (id != "" || in.str("CapacityReservationPreference") == "capacity-reservations-only") {
		return nil, "ReservationCapacityExceeded - The requested reservation does not have sufficient compatible and available capacity for this request."
	}
	return found, ""
}
