package target

import (
	"context"
	"net"
	"time"

	"github.com/drover-project/drover/internal/spec"
)

// Cloud is a Site whose machines are chosen from a catalogue, and whose addresses are not drover's
// to choose.
type Cloud interface {
	Site
	// Architecture checks that machines can be made as asked, and says what they run.
	Architecture(ctx context.Context, instance spec.Instance) (string, error)
	// NewestImage is the latest image of the same line as another, which is that one itself if
	// drover knows no line for it. With none given it is the latest default image.
	NewestImage(ctx context.Context, arch, like string) (string, error)
	// Validate refuses what the file asks of this cluster and the cloud cannot do. It calls nobody.
	Validate(groups []GroupSpec) error
	// PlacementChanged reports whether the placement that the site was opened with is behind the file.
	PlacementChanged() bool
	// Locate returns the cluster's placement as its resources now have it.
	Locate(ctx context.Context) (Placement, error)
	Outputs(ctx context.Context) (Outputs, error)
	Tunnel
}

// Tunnel reaches the API of a cluster whose placement is private.
type Tunnel interface {
	DialAPI(ctx context.Context) (net.Conn, error)
}

// Outputs are the ids that other tools may need.
type Outputs struct {
	Store string `json:"store"`
	// Cluster is the cloud's id for one that it runs, if that is not its name.
	Cluster        string   `json:"cluster,omitempty"`
	Network        string   `json:"network"`
	PrivateSubnets []string `json:"privateSubnets"`
	PublicSubnets  []string `json:"publicSubnets"`
	// The next three are by pool, by role, and by role or service account.
	Groups         []NamedID `json:"groups"`
	SecurityGroups []NamedID `json:"securityGroups"`
	Roles          []NamedID `json:"roles"`
	Endpoint       string    `json:"endpoint"`
	Ingress        string    `json:"ingress,omitempty"`
	Bastion        string    `json:"bastion,omitempty"`
	Issuer         string    `json:"issuer,omitempty"`
}

// NamedID is the cloud's id for something that the file knows by a name.
type NamedID struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}

// Volume is a disk for one member of etcd.
type Volume struct {
	ID   string `json:"id"`
	Zone string `json:"zone"`
	// Machine has it attached, if any has.
	Machine string `json:"machine,omitempty"`
}

// NodeInfo are what a kubelet registers with on a cloud.
type NodeInfo struct {
	ProviderID, Region, Zone, MachineType string
	// Registries match the images for which the cloud gives the machine credentials.
	Registries []string
	// Settings is a configuration file for the cloud's SDK, for the controllers that run on the machine.
	Settings string
}

// Notice is a cloud's warning that it will end a machine.
type Notice int

// The notices.
const (
	NoNotice Notice = iota
	// LifecycleHook machines are kept until they say that they are drained.
	LifecycleHook
	// SpotInterruption machines have minutes, whatever they say.
	SpotInterruption
)

// RegistryLogin is a credential for pulling images.
type RegistryLogin struct {
	User, Password string
	Expires        time.Time
}

// FieldError is a cloud's refusal of one field of a machine's settings.
type FieldError struct{ Field, Message string }

func (e *FieldError) Error() string { return e.Field + ": " + e.Message }
