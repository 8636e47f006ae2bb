package target

import (
	"context"
	"maps"
	"slices"

	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/spec"
)

// Hosted is a Cloud that also runs the control plane, and has its own way of joining machines to it.
// Its resources include the control plane and its upgrade. Versions are as the cloud offers them:
// minor ones such as 1.34, or with a patch.
type Hosted interface {
	Cloud
	Versions(ctx context.Context) (ManagedVersions, error)
	// RESTConfig is the way to the API, whose credentials renew themselves.
	RESTConfig() *rest.Config
	// TokenCommand is the arguments with which drover gives kubectl such credentials.
	TokenCommand() []string
	// ImageFamily checks that a pool's machines can be made as asked, and says what they run.
	ImageFamily(ctx context.Context, pool spec.Pool, kubernetes string) (ImageFamily, error)
	// ValidateChange refuses, with a *FieldError, a change that a pool which exists cannot take.
	ValidateChange(had, want MachineTemplate) error
	UserData(node ManagedNode) (string, error)
	// OpenReplaced is the group that a pool replaces. It is ErrNotFound once that has been deleted.
	OpenReplaced(ctx context.Context, pool spec.Pool) (Predecessor, error)
}

// ManagedVersions is a control plane that the cloud runs.
type ManagedVersions struct {
	// Running is empty if it does not exist.
	Running string
	// HasPatches is set if its versions have one.
	HasPatches bool
	// Offered are the versions that it can be given, oldest first, and Default is one of them.
	Offered []string
	Default string
}

// Hosting is what nodes must be told of a control plane that the cloud runs.
type Hosting struct {
	// Name is the cloud's for the cluster, and Attached is set if that is someone else's.
	Name     string `json:"name"`
	Attached bool   `json:"attached,omitempty"`
	// CACertificate is a certificate, as PEM. Services is the range for those.
	CACertificate string `json:"authority,omitempty"`
	ServiceCIDR   string `json:"services,omitempty"`
	// Network and PublicSubnets are an attached cluster's.
	Network       string   `json:"network,omitempty"`
	PublicSubnets []string `json:"publicSubnets,omitempty"`
}

// ImageFamily is the images that suit a pool, and what follows from its machine types.
type ImageFamily struct {
	// Name stands for an architecture in Cloud.NewestImage.
	Name, Arch string
	// RunsAgent is set if the machines run drover's agent, to drain themselves.
	RunsAgent bool
	// MaxPods is for every machine, unless PodsByType says otherwise. With neither, each works out its own.
	MaxPods    int
	PodsByType string
	Warning    string
}

// ManagedNode is how a machine of a Hosted cluster is set up.
type ManagedNode struct {
	Pool string
	MachineTemplate
	Labels     map[string]string
	Taints     []spec.Taint
	MaxPods    int
	PodsByType string
	Kubelet    spec.Kubelet
	CloudInit  string
	Agent      bundle.File
}

// Predecessor is one foreign group that is being emptied.
type Predecessor interface {
	Foreign
	// Cap lets the group shrink to nothing, and keeps it from growing.
	Cap(ctx context.Context, group string) error
}

// CheckUnchanged refuses the first of some fields that is not as it was.
func CheckUnchanged(same map[string]bool) error {
	for _, field := range slices.Sorted(maps.Keys(same)) {
		if !same[field] {
			return &FieldError{field, field + " cannot change in this pool, because the cloud does not allow it"}
		}
	}
	return nil
}
