package sim

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/nodegroup"
)

// Flaw is what is wrong with a change.
type Flaw struct {
	Kind FlawKind
	// HealthyFirst is how many machines work before it shows.
	HealthyFirst int
	// After is how long a machine that BecomesNotReady or Crashes works first.
	After time.Duration
}

// FlawKind is a way in which machines fail.
type FlawKind string

// The flaws.
const (
	// Refused launches fail at once, and those with NoCapacity show in the group's Failure.
	Refused          FlawKind = "refused"
	NoCapacity       FlawKind = "no capacity"
	NeverLaunches    FlawKind = "never launches"
	BootFails        FlawKind = "boot fails"
	NeverJoins       FlawKind = "never joins"
	BreaksDaemons    FlawKind = "breaks daemons"
	FailsHealthCheck FlawKind = "fails the balancer"
	BreaksAPIServer  FlawKind = "breaks the API server"
	BreaksPods       FlawKind = "breaks pods"
	BreaksDNS        FlawKind = "breaks DNS"
	// NoAllocatable machines are healthy, and have nothing left for pods.
	NoAllocatable   FlawKind = "no room"
	BecomesNotReady FlawKind = "lapses"
	Crashes         FlawKind = "crashes"
)

// What the world says of its failures.
const (
	NoSpot      = "there is no spot capacity"
	NoDNS       = "no answer from DNS"
	BootFailure = "cloudInit exited with status 1"
)

// group keeps Desired machines: its members, and the orders for those that it has yet to launch.
type group struct {
	nodegroup.Group
	w        *World
	members  []*machine
	orders   []*order
	balanced bool
	// quorum is set if its machines run etcd.
	quorum bool
	cloud  cloudRoll
	expectedSize
}

type order struct {
	zone string
	// stuck orders wait for another template.
	stuck bool
}

func (w *World) putGroup(spec nodegroup.GroupSpec) *group {
	g := w.group(spec.Name)
	if g == nil {
		g = &group{w: w, Group: nodegroup.Group{GroupSpec: spec, Strategy: nodegroup.Surge}, balanced: true}
		g.expectedSize = expectedSize{least: spec.Min, most: spec.Min}
		if p := w.pool(spec.Name); p != nil {
			g.Strategy = p.Strategy
			g.balanced = !p.Unbalanced
			g.quorum = p.Quorum
		}
		w.groups = append(w.groups, g)
		for range spec.Min {
			g.add("")
		}
	}
	if g.Revision != spec.Revision {
		g.Failure = ""
		for _, o := range g.orders {
			if o.stuck {
				g.fill(o)
			}
		}
	}
	g.GroupSpec = spec
	g.most, g.least = max(g.most, spec.Min), min(g.least, spec.Max)
	if g.Strategy == nodegroup.Delegated {
		g.rollByCloud()
	}
	return g
}

// flaw is what will be wrong with the next machine.
func (g *group) flaw() Flaw {
	for change := range strings.SplitSeq(g.Revision, ",") {
		if flaw := g.w.Flaws[change]; flaw.Kind != "" && flaw.HealthyFirst == 0 {
			return flaw
		}
	}
	return Flaw{}
}

// nextFlaw is flaw, for a machine that does boot.
func (g *group) nextFlaw() Flaw {
	next := g.flaw()
	for change := range strings.SplitSeq(g.Revision, ",") {
		if flaw := g.w.Flaws[change]; flaw.HealthyFirst > 0 {
			flaw.HealthyFirst--
			g.w.Flaws[change] = flaw
		}
	}
	return next
}

func (g *group) add(zone string) {
	g.Desired++
	g.order(zone)
}

func (g *group) order(zone string) {
	o := &order{zone: zone}
	g.orders = append(g.orders, o)
	g.fill(o)
}

func (g *group) cancelLaunch() bool {
	if len(g.orders) == 0 {
		return false
	}
	g.Desired--
	g.orders = g.orders[:len(g.orders)-1]
	if len(g.orders) == 0 && g.Strategy != nodegroup.Delegated {
		g.Failure = ""
	}
	return true
}

func (g *group) fill(o *order) {
	o.stuck = false
	g.w.afterJittered(g.w.Timing.Launch, func() {
		switch kind := g.flaw().Kind; {
		case !slices.Contains(g.orders, o):
		case kind == NoCapacity || kind == Refused:
			o.stuck, g.Failure = true, NoSpot
		case kind == NeverLaunches:
			o.stuck = true
		default:
			g.orders = without(g.orders, o)
			g.launch(cmp.Or(o.zone, g.emptiestZone()))
		}
	})
}

func (g *group) emptiestZone() string {
	load := func(zone string) int {
		return count(g.members, func(m *machine) bool { return m.Zone == zone })
	}
	return slices.MinFunc(g.w.Zones, func(a, b string) int { return cmp.Compare(load(a), load(b)) })
}

func (g *group) launch(zone string) {
	w := g.w
	id := w.name(g.Name)
	address := netip.AddrFrom4([4]byte{10, byte(w.serial >> 16), byte(w.serial >> 8), byte(w.serial)})
	m := &machine{w: w, group: g, Machine: nodegroup.Machine{ID: id, Node: id, Group: g.Name, Zone: zone, Address: address}}
	if g.balanced {
		m.LoadBalancer = nodegroup.Unhealthy
	}
	g.members, w.machines = append(g.members, m), append(w.machines, m)
	m.boot()
}
