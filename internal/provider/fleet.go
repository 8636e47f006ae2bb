package target

import (
	"context"
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/spec"
)

// Errors that are part of the seam. Callers treat any other error as passing, and try again.
var (
	// ErrNotFound means that the group or machine does not exist.
	ErrNotFound = errors.New("not found")
	// ErrNoCapacity means that the target cannot supply a machine of that kind now.
	ErrNoCapacity = errors.New("no capacity")
	// ErrDenied means that the credentials have expired or lack the right, so retrying is useless.
	ErrDenied = errors.New("access denied")
)

// Fleet is a cluster's machines, shaped like a cloud: a group launches machines in its own time,
// replaces dead ones, and may be resized by others. No call sets a size, so none can write back
// a stale one. Observe reflects every call that has returned. Package targettest checks all this.
type Fleet interface {
	Machines
	// PutGroup creates a group with spec.Min machines, or updates one and leaves its size and
	// its machines alone.
	PutGroup(ctx context.Context, spec GroupSpec) error
	// DeleteGroup deletes an empty group.
	DeleteGroup(ctx context.Context, name string) error
}

// Machines is the part of a Fleet that a roll needs.
type Machines interface {
	// List changes nothing, and finds nothing before the infrastructure exists.
	List(ctx context.Context) (Inventory, error)
	// Watch returns when the fleet may differ from seen: by a watch where there is one.
	Watch(ctx context.Context, seen Inventory) error

	// Add grows a group by one machine, even past its maximum. An empty zone leaves the
	// choice to the group, and some groups always make it. Repeating a call with the same token adds nothing.
	Add(ctx context.Context, group, zone, token string) error
	// CancelAdd shrinks a group by one machine that it has not launched yet, if there is one.
	CancelAdd(ctx context.Context, group string) error
	// Remove ends a machine, and its group launches another unless shrink is set. Repeating
	// the call does not shrink the group again.
	Remove(ctx context.Context, id string, shrink bool) error

	// SetMarks replaces a machine's marks.
	SetMarks(ctx context.Context, id string, marks Marks) error
	// SetBalanced puts a machine into its balancers, or starts to take it out.
	SetBalanced(ctx context.Context, id string, member bool) error
}

// Foreign is groups that drover did not create. Revisions are their templates in words, and a
// machine's Node is its id.
type Foreign interface {
	Machines
	// Hold keeps a group from ending machines of its own accord.
	Hold(ctx context.Context, group string) error
	// Release undoes Hold, and whatever else a roll has changed in the group's settings.
	Release(ctx context.Context, group string) error
	// Console returns the end of a machine's boot log.
	Console(ctx context.Context, id string) (string, error)
}

// Reconfigurer is a Fleet with groups whose strategy is InPlace.
type Reconfigurer interface {
	// Reconfigure starts to bring a machine to its group's template, keeping its disks.
	Reconfigure(ctx context.Context, id string) error
}

// Role is what a group's machines are for.
type Role string

// The roles.
const (
	ControlPlane Role = "control-plane"
	// Etcd machines run only etcd. Without them, it runs on the control plane.
	Etcd   Role = "etcd"
	Worker Role = "worker"
	// Bastion machines only pass SSH on. They are in no group of the fleet.
	Bastion Role = "bastion"
)

// Strategy is how a group's machines get a new revision.
type Strategy string

// The strategies.
const (
	// Surge launches new machines and terminates old ones.
	Surge Strategy = "surge"
	// InPlace reconfigures the machines that there are.
	InPlace Strategy = "in-place"
	// Delegated leaves it to the cloud, which rolls when the template changes.
	Delegated Strategy = "delegated"
)

// GroupSpec is a group as drover wants it.
type GroupSpec struct {
	Name string            `json:"name"`
	Role Role              `json:"role"`
	Min  int               `json:"min"`
	Max  int               `json:"max"`
	Tags map[string]string `json:"tags,omitempty"`
	// Revision and UserData are the template that new machines start from.
	Revision string `json:"revision"`
	UserData string `json:"userData"`
	// Template is the rest of that template. Revision stands for it, so a fleet does not report it.
	Template MachineTemplate `json:"-"`
}

// MachineTemplate is what a cloud builds a machine from.
type MachineTemplate struct {
	spec.Instance
	// OwnRole is set if the machines do not share the cloud identity of other workers.
	OwnRole bool `json:"policies,omitempty"`
	// FixedTags are the tags of a Delegated group's machines, which only a roll can change.
	FixedTags map[string]string `json:"tags,omitempty"`
	// Version is that of Kubernetes, which a Delegated group is told.
	Version string `json:"-"`
}

// Group is a group as it is.
type Group struct {
	GroupSpec
	Strategy Strategy `json:"strategy"`
	// Desired is how many machines the group keeps, not counting terminating ones.
	Desired int `json:"desired"`
	// Failure is why the group cannot launch from its present template, if it cannot.
	Failure string `json:"failure,omitempty"`
	// ProviderPicksMachine is set if the cloud alone says which machine goes, and drains it. Withdraw then takes any.
	ProviderPicksMachine bool `json:"faceless,omitempty"`
	// Updating is set while the cloud is changing a Delegated group.
	Updating bool `json:"updating,omitempty"`
	// Held is set on a Foreign group that has yet to be released.
	Held bool `json:"held,omitempty"`
}

// State is where a machine is in its life.
type State string

// The states.
const (
	// Pending machines are being started, or started again after their host was.
	Pending State = "pending"
	Running State = "running"
	// Dead machines are confirmed by the target to run nothing.
	Dead        State = "dead"
	Terminating State = "terminating"
)

// Balancing is a machine's standing in its balancers, taken together.
type Balancing string

// The standings.
const (
	NoBalancer Balancing = ""
	Unhealthy  Balancing = "unhealthy"
	Healthy    Balancing = "healthy"
	// Draining machines get no new connection, and still have some.
	Draining     Balancing = "draining"
	Deregistered Balancing = "out"
)

// Machine is one machine.
type Machine struct {
	ID string `json:"id"`
	// Node is the name that the machine has, or will have, in Kubernetes.
	Node     string     `json:"node"`
	Group    string     `json:"group"`
	Zone     string     `json:"zone,omitempty"`
	Address  netip.Addr `json:"address"`
	Revision string     `json:"revision"`
	State    State      `json:"state"`
	// Started is when it last booted.
	Started   time.Time  `json:"started"`
	Boot      BootStatus `json:"boot,omitzero"`
	Balancing Balancing  `json:"balancing,omitempty"`
	Marks     Marks      `json:"marks,omitzero"`
	// Unlisted is set on a host that the file has dropped. It is Unwanted, whatever it is marked as.
	Unlisted bool `json:"unlisted,omitempty"`
	// Unreachable is set for a host that does not answer.
	Unreachable bool `json:"-"`
	// Volume holds its etcd data, on a target where that outlives the machine.
	Volume string `json:"volume,omitempty"`
}

// BootStatus is what a machine's console says of its latest boot.
type BootStatus struct {
	Step    string `json:"step,omitempty"`
	Failure string `json:"failure,omitempty"`
	Done    bool   `json:"done,omitempty"`
}

// Marks are a roll's notes on a machine. They are kept with the machine, as tags, so that they
// vanish with it and any later run can carry on from them.
type Marks struct {
	// Replace asks for a replacement although the revision is right.
	Replace bool `json:"replace,omitempty"`
	// Surplus machines do not count towards their pool's size, and shrink the group as they go.
	Surplus Surplus `json:"surplus,omitempty"`
	// LaunchToken is the token of a replacement that may not have been asked for yet.
	LaunchToken string `json:"launch,omitempty"`
	// TakesSurplusFrom is the machine whose Surplus mark this one is taking over.
	TakesSurplusFrom string `json:"relieves,omitempty"`
	// RemovalStarted is when the machine began to be taken out of service.
	RemovalStarted time.Time `json:"leaving,omitzero"`
}

// Surplus is why a machine is one too many.
type Surplus string

// The reasons.
const (
	Replaced Surplus = "replaced"
	Unwanted Surplus = "unwanted"
)

// Inventory is a fleet at one moment.
type Inventory struct {
	Groups   []Group   `json:"groups"`
	Machines []Machine `json:"machines"`
	Bastions []Machine `json:"bastions,omitempty"`
	// Volumes are all of etcd's, whether or not a machine has them.
	Volumes []Volume `json:"volumes,omitempty"`
	// At is when the observation began.
	At time.Time `json:"at"`
	// Cursor is for Await.
	Cursor string `json:"cursor,omitempty"`
}

// Group finds a group by name.
func (inv Inventory) Group(name string) (Group, bool) {
	for _, group := range inv.Groups {
		if group.Name == name {
			return group, true
		}
	}
	return Group{}, false
}

// Members lists a group's machines, without those that are ending.
func (inv Inventory) Members(group string) []Machine {
	return slices.DeleteFunc(slices.Clone(inv.Machines), func(m Machine) bool { return m.Group != group || m.State == Terminating })
}

// Machine finds a machine by its id or its node's name.
func (inv Inventory) Machine(name string) (Machine, bool) {
	for _, machines := range [][]Machine{inv.Machines, inv.Bastions} {
		if i := slices.IndexFunc(machines, func(m Machine) bool { return m.ID == name || m.Node == name }); i >= 0 {
			return machines[i], true
		}
	}
	return Machine{}, false
}
