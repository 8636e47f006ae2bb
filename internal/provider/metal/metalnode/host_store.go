package metalnode

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// hostConfig is where a host's files are, and the port of the daemons.
type hostConfig struct {
	replica                                                quorum.Disk
	credential, bucketAccess, bucketCache, daemonAddresses string
	port                                                   uint16
}

var thisHost = hostConfig{
	replica: boot.StoreDir, credential: CredentialPath, bucketAccess: BucketAccessPath, port: Port,
	bucketCache: "/var/lib/drover/bucket-cache.json", daemonAddresses: "/var/lib/drover/keepers.json",
}

// hostStore is the store as a control-plane host uses it.
type hostStore interface {
	store.Backend
	// local reads this host's disk, and returns the previous state if that fails.
	local(ctx context.Context) localState
	// sync brings this host's disk up to date.
	sync(ctx context.Context) error
}

// localState is what the virtual IP and authentication need of the store. It is on each control-plane
// host's disk, so that they work while the store does not. It may be out of date.
type localState struct {
	JoinCA       pki.CA   `json:"joinCA"`
	KubernetesCA string   `json:"kubernetesCA"`
	Registry     Registry `json:"registry"`
	// Daemons are the control-plane hosts, and SelfID is this host's id among them.
	Daemons []quorum.Member `json:"daemons"`
	SelfID  string          `json:"selfID"`
	// removed is set if the other replicas no longer list this host, although its own does.
	removed bool
}

func readLocalState(ctx context.Context, from store.Reader, selfID string) (localState, error) {
	keys, err := pki.Load(ctx, from)
	if err != nil {
		return localState{}, err
	}
	registry, _, err := ReadRegistry(ctx, from)
	return localState{JoinCA: keys.Join, KubernetesCA: keys.Kubernetes.Certificate, Registry: registry, SelfID: selfID}, err
}

func openHostStore(ctx context.Context, config hostConfig) (hostStore, error) {
	access, err := readJSON[BucketAccess](config.bucketAccess)
	if errors.Is(err, fs.ErrNotExist) {
		return openReplicaStore(ctx, config)
	}
	if err != nil {
		return nil, err
	}
	return newBucketStore(config, access.Bucket), nil
}

// readJSON leaves the decoder's error out, since the file may hold a secret.
func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil && json.Unmarshal(data, &value) != nil {
		err = fmt.Errorf("%s is damaged", path)
	}
	return value, err
}

// replicaStore is the store that the control-plane hosts replicate.
type replicaStore struct {
	quorum.Store
	disk quorum.Disk

	mu       sync.Mutex
	state    localState
	accepted int64
}

// openReplicaStore fails until this host's replica has the cluster's keys.
func openReplicaStore(ctx context.Context, config hostConfig) (*replicaStore, error) {
	r := &replicaStore{disk: config.replica}
	document, err := r.reload(ctx)
	if err != nil {
		return nil, err
	}
	client, err := newPeerClient(r.state.JoinCA, config.port)
	selfID := r.state.SelfID
	r.Cluster = document.Cluster
	r.CompletesWrites.Store(true)
	r.Peers = func(voters []quorum.Member) []quorum.Peer {
		peers := []quorum.Peer{{Host: "this host", Replica: r.disk}}
		for _, voter := range voters {
			if voter.ID != selfID && !slices.ContainsFunc(peers, func(p quorum.Peer) bool { return p.Host == voter.Host }) {
				peers = append(peers, quorum.Peer{Host: voter.Host, Replica: remoteReplica{client, voter.Address}})
			}
		}
		return peers
	}
	return r, err
}

// reload decodes the replica's document, unless it is unchanged.
func (r *replicaStore) reload(ctx context.Context) (document quorum.Document, err error) {
	replica, err := r.disk.Vote(ctx, quorum.Request{Have: r.accepted})
	if err != nil || replica.Accepted != 0 && replica.Accepted == r.accepted {
		return document, err
	}
	if err := json.Unmarshal(replica.Document, &document); err != nil {
		return document, fmt.Errorf("this host's copy of the store cannot be read: %w", err)
	}
	state, err := readLocalState(ctx, document, replica.ID)
	if err != nil {
		return document, err
	}
	state.Daemons = document.Members
	r.state, r.accepted = state, replica.Accepted
	return document, nil
}

func (r *replicaStore) local(ctx context.Context) localState {
	r.mu.Lock()
	defer r.mu.Unlock()
	_, _ = r.reload(ctx) // sync reports the error
	// The replica of a host that was removed while SSH could not reach it never shows that.
	latest := r.Latest()
	r.state.removed = len(latest.Members) > 0 && !latest.HasMember(r.state.SelfID)
	return r.state
}

func (r *replicaStore) sync(ctx context.Context) error { return r.Repair(ctx, r.disk) }

// BucketAccess is how a control-plane host reaches the bucket that the file's store field names.
type BucketAccess struct {
	Bucket          spec.Bucket `json:"bucket"`
	AccessKeyID     string      `json:"accessKeyID"`
	SecretAccessKey string      `json:"secretAccessKey"`
}

// bucketStore is the store in a user's bucket.
type bucketStore struct {
	*s3store.Backend
	config hostConfig

	mu     sync.Mutex
	state  localState
	cached []byte
}

// newBucketStore makes no request, so that the agent starts and can report a bucket that it cannot reach.
func newBucketStore(config hostConfig, bucket spec.Bucket) *bucketStore {
	// Every request reads the file, so that new credentials need no restart.
	credentials := aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
		access, err := readJSON[BucketAccess](config.bucketAccess)
		return aws.Credentials{AccessKeyID: access.AccessKeyID, SecretAccessKey: access.SecretAccessKey}, err
	})
	return &bucketStore{Backend: s3store.Connect(bucket, aws.Config{Credentials: credentials}), config: config}
}

func (b *bucketStore) local(context.Context) localState {
	b.mu.Lock()
	defer b.mu.Unlock()
	var state localState
	data, err := os.ReadFile(b.config.bucketCache)
	if err == nil && !bytes.Equal(data, b.cached) && json.Unmarshal(data, &state) == nil {
		b.state, b.cached = state, data
	}
	return b.state
}

func (b *bucketStore) sync(ctx context.Context) error {
	credential, err := readJSON[Credential](b.config.credential)
	if err != nil {
		return err
	}
	// The CAs never change, so they are read only once.
	state := b.local(ctx)
	if state.SelfID != credential.Machine.ID {
		state, err = readLocalState(ctx, b, credential.Machine.ID)
	} else {
		state.Registry, _, err = store.Read[Registry](ctx, b, RegistryKey)
	}
	if err != nil {
		return err
	}
	state.Daemons = nil
	for _, member := range state.Registry.Members {
		if member.Role == nodegroup.ControlPlane {
			state.Daemons = append(state.Daemons, quorum.Member{ID: member.ID, Address: member.Address})
		}
	}
	data, err := json.Marshal(state)
	if cached, _ := os.ReadFile(b.config.bucketCache); err != nil || bytes.Equal(data, cached) {
		return err
	}
	return atomicwriter.WriteFile(b.config.bucketCache, data, 0o600)
}
