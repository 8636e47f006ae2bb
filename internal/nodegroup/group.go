package nodegroup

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
