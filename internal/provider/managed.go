package provider

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/spec"
)

// ManagedControlPlane is a control plane that the cloud runs, with the cloud's own way of joining
// machines to it. The cluster's Resources include the control plane and its upgrade.
type ManagedControlPlane interface {
	Versions(ctx context.Context) (ManagedVersions, error)
	// RESTConfig reaches the API with credentials that renew themselves.
	RESTConfig() *rest.Config
	// TokenCommand is the arguments with which drover gives kubectl such credentials.
	TokenCommand() []string
	// ImageFamily checks that a pool's machines can be made as asked, and says what they run.
	ImageFamily(ctx context.Context, pool spec.Pool, kubernetes string) (ImageFamily, error)
	UserData(node ManagedNode) (string, error)
}

// ManagedVersions are the Kubernetes versions of a managed control plane.
type ManagedVersions struct {
	// Running is empty if the control plane does not exist.
	Running string
	// HasPatches is set if the cloud lets users choose the patch release.
	HasPatches bool
	// Offered are the versions that it can be given, oldest first, and Default is one of them.
	Offered []string
	Default string
	// Rollback is looked up only if the file asks for an older version than runs.
	Rollback Rollback
	// CACertificate is the CAs that clients must trust now, in PEM. It is set if the cloud can rotate them.
	CACertificate string
}

// Rollback says whether a managed control plane can go back a minor version. Its zero value is a cloud that has no such thing.
type Rollback struct {
	// Until is when it can no longer start, and is zero if it cannot now.
	Until time.Time
	// Obstacle is why it cannot.
	Obstacle string
}

// ImageFamily is the images that suit a pool, and what follows from its machine types.
type ImageFamily struct {
	// Name is the pool's default line of images.
	Name, Arch string
	// ExcludesID is set if the pool chooses its family with a field that cannot stand beside an image's id.
	ExcludesID bool
	// RunsAgent is set if the machines run drover's agent, to drain themselves.
	RunsAgent bool
	// FixedTags is set if only a roll can change the machines' tags.
	FixedTags bool
	// MaxPods is for every machine, unless PodsByType says otherwise. With neither, each machine computes its own.
	MaxPods    int
	PodsByType string
	// PodsBasis names the settings that those two were derived from, and is empty if the file sets them. They are
	// pinned until it changes.
	PodsBasis string
	Warning   string
}

// ManagedNode is how a machine of a cluster with a managed control plane is set up.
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
	// CACertificate is as in ManagedVersions, or else the recorded one.
	CACertificate string
}
