package boot

import (
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
)

// Order is something that drover asks of a machine's agent, by running `drover agent ORDER
// [ARGUMENT]` there. The agent prints an Out as JSON. Orders need no API server, and no open port.
type Order[Out any] string

// Nothing is the answer to an order that has none.
type Nothing struct{}

// UnknownOrder is in the error of an agent of any release that does not have an order.
const UnknownOrder = "does not know the order"

// The orders.
const (
	// SyncImages imports the images that the node lacks.
	SyncImages Order[Nothing] = "sync-images"
	// ImportImage imports the blob with a checksum, and lists its images.
	ImportImage Order[[]string] = "import-image"
	// Inspect reports on the machine.
	Inspect Order[Report] = "inspect"
	// Renew issues the machine's certificates again, and sees them served.
	Renew Order[Nothing] = "renew"
	// Reregister restarts the kubelet, which registers its node only as it starts.
	Reregister Order[Nothing] = "reregister"
	// FetchAgent downloads the blob with a checksum to StagedAgentPath.
	FetchAgent Order[Nothing] = "fetch-agent"
	// ProbeNetwork tries once what a Probe, in JSON, names.
	ProbeNetwork Order[ProbeResult] = "probe-network"

	// The rest are for control-plane machines.

	// Retire takes the etcd member of a node out, if that is safe.
	Retire Order[Nothing] = "retire"
	// Spare refuses unless etcd has a quorum while a node is down, and moves the leadership off it.
	Spare Order[Nothing] = "spare"
	// TakeSnapshot stores one, for a backup.Reason.
	TakeSnapshot Order[backup.Snapshot] = "snapshot"
	// ReloadKeys returns once the API server uses the store's encryption keys.
	ReloadKeys Order[Nothing] = "reload-keys"
	// Deprecations lists the deprecated APIs that have been called since the API server started.
	Deprecations Order[[]Deprecation] = "deprecations"
)

// Report is how a machine stands.
type Report struct {
	Certificates []Certificate `json:"certificates"`
	// Etcd is all members, as a machine that can reach them sees them.
	Etcd      etcd.Members `json:"etcd,omitempty"`
	EtcdError string       `json:"etcdError,omitempty"`
}

// Certificate is when one certificate expires.
type Certificate struct {
	Name    string    `json:"name"`
	Expires time.Time `json:"expires"`
}

// Deprecation is an API that is in use, and the Kubernetes release that removes it.
type Deprecation struct {
	API     string `json:"api"`
	Removed string `json:"removed"`
}
