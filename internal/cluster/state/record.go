// Package state has the values that a command works from: what is stored, what is observed, and
// what the file asks for.
package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"sync"

	"golang.org/x/mod/semver"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll/kubestate"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Format is the version of the store's layout and contents that this drover reads and writes.
const Format = 1

var (
	// ErrNoCluster means that the cluster has not been created.
	ErrNoCluster = errors.New("does not exist")
	// ErrKeysDenied means that the record could be read, but not the keys.
	ErrKeysDenied = errors.New("these credentials may not read the cluster's keys")
)

// Record describes a cluster in its store. It is written last on creation, so a cluster that has
// one has its keys and software too.
type Record struct {
	Format int `json:"format"`
	// Drover is the version that last changed the cluster.
	Drover string          `json:"drover"`
	Name   string          `json:"name"`
	Target spec.TargetName `json:"target"`
	provider.Identity
	Pods          netip.Prefix       `json:"pods"`
	Services      netip.Prefix       `json:"services"`
	DedicatedEtcd bool               `json:"dedicatedEtcd,omitempty"`
	NetworkPlugin spec.NetworkPlugin `json:"networkPlugin,omitempty"`
	Restoring     *Restoring         `json:"restoring,omitempty"`
	// Deleting is set once `down` has begun.
	Deleting bool `json:"deleting,omitempty"`
	// SystemStale is set while the system workloads do not match the settings.
	SystemStale bool `json:"systemStale,omitempty"`

	// Versions are pinned until the file asks for others. Overrides are those that the file set.
	Versions  component.Versions `json:"versions"`
	Overrides spec.Versions      `json:"overrides,omitzero"`
	// Bundles has the checksum of the manifest for Versions, and Images the default machine image,
	// each by architecture.
	Bundles map[string]string     `json:"bundles"`
	Images  map[string]string     `json:"images,omitempty"`
	Pools   map[string]PoolRecord `json:"pools"`
	Keys    pki.Public            `json:"keys"`
	// TagKeys are those of the file, and earlier ones that a resource may still carry.
	TagKeys []string `json:"tagKeys,omitempty"`
	// Addons are as drover last installed them, for a plan that cannot reach the API.
	Addons map[string]addon.Origin `json:"addons,omitempty"`
	// Bastion is its machine type and architecture, if there is one.
	Bastion Revision `json:"bastion,omitzero"`
	// ClusterCA is as in Template, for every pool.
	ClusterCA string `json:"clusterCA,omitempty"`
	// RollingBackFrom is the version that a hosted control plane has, while it is going back to Versions.
	RollingBackFrom string `json:"rollingBackFrom,omitempty"`
	// Rejected are the latest updates that have failed, oldest first.
	Rejected []Rejection `json:"rejected,omitempty"`
}

// PoolRecord is what is stored about one pool.
type PoolRecord struct {
	nodegroup.History
	// Revisions has every revision that the pool uses, or could roll back to.
	Revisions map[string]Revision `json:"revisions"`
	// Roll is the file's last value, for when the pool has been removed from the file.
	Roll *spec.Roll `json:"roll,omitempty"`
	// Awaited is as in roll.Pool.
	Awaited kubestate.Baselines `json:"awaited,omitempty"`
	// Forced are the machines that an unfinished `drover roll` is replacing.
	Forced []string `json:"forced,omitempty"`
	// Image, if the file still follows the same images, overrides the record's Images for this pool.
	Image  ImagePin `json:"image,omitzero"`
	Update Update   `json:"update,omitzero"`
}

// ImagePin is the image that a pool uses, out of a line of images that the file follows.
type ImagePin struct {
	// Follows is the line's key in Record.Images.
	Follows string `json:"follows"`
	ID      string `json:"id"`
}

// Revision is a template, and the bundle that its machines install.
type Revision struct {
	Template Template           `json:"template"`
	Versions component.Versions `json:"versions"`
	Arch     string             `json:"arch"`
	Bundle   string             `json:"bundle"`
	// Overrides are the versions that the file set when it last asked for this revision.
	Overrides spec.Versions `json:"overrides,omitzero"`
	// PodsBasis is as in provider.ImageFamily.
	PodsBasis string `json:"podsBasis,omitempty"`
}

// Restoring is a restore that has begun. It blocks `up` until it is finished.
type Restoring struct {
	Snapshot string `json:"snapshot"`
	// Fenced is set once every machine that had the old data is gone.
	Fenced bool `json:"fenced,omitempty"`
}

// ReadRecord returns store.ErrNotFound if there is no cluster.
func ReadRecord(ctx context.Context, from store.Backend) (Record, store.Version, error) {
	raw, version, err := store.Read[json.RawMessage](ctx, from, store.RecordKey)
	if err != nil {
		return Record{}, "", err
	}
	// The format comes first, since a newer one may not decode at all.
	var header struct{ Format int }
	if json.Unmarshal(raw, &header) == nil && header.Format > Format {
		return Record{}, "", fmt.Errorf("the store at %s has format %d, and this drover reads format %d: use a newer drover", from.Location(), header.Format, Format)
	}
	var record Record
	if err := json.Unmarshal(raw, &record); err != nil || record.Format != Format || record.ID == "" {
		return Record{}, "", fmt.Errorf("%s at %s %w", store.RecordKey, from.Location(), store.ErrDamaged)
	}
	return record, version, nil
}

// CheckWritable keeps an older drover from undoing what a newer one has done.
func (r Record) CheckWritable() error {
	if mine := component.DroverVersion(); semver.IsValid(mine) && semver.Compare(mine, r.Drover) < 0 {
		return fmt.Errorf("cluster %s was last changed by drover %s, and this is %s: use that version or a newer one", r.Name, r.Drover, mine)
	}
	return nil
}

// CheckProvider matters where two providers keep their stores in one place.
func (r Record) CheckProvider(file *spec.Cluster) error {
	if file.Target() != r.Target {
		return file.Problem(string(file.Target()), "cluster %s runs on %s, and cannot move", file.Name, r.Target)
	}
	return nil
}

// HasKeys is false where the cloud has the cluster's keys, and until a new cluster gets its own.
func (r Record) HasKeys() bool { return r.Keys != pki.Public{} }

// PublicServer is the API's URL for users.
func (r Record) PublicServer() string { return cmp.Or(r.Alias, r.Server) }

// EtcdGroup names the group whose machines run etcd.
func (r Record) EtcdGroup() string {
	if r.DedicatedEtcd {
		return Etcd
	}
	return ControlPlane
}

// AllRevisions lists those of every pool.
func (r Record) AllRevisions() (revisions []Revision) {
	for _, pool := range r.Pools {
		revisions = slices.AppendSeq(revisions, maps.Values(pool.Revisions))
	}
	return revisions
}

// StoredBundles has the checksum of each manifest that the store holds.
func (r Record) StoredBundles() map[BundleID]string {
	bundles := map[BundleID]string{}
	for _, revision := range r.AllRevisions() {
		bundles[BundleID{revision.Versions, revision.Arch}] = revision.Bundle
	}
	for arch, sum := range r.Bundles {
		bundles[BundleID{r.Versions, arch}] = sum
	}
	return bundles
}

// SetVersions pins the versions that a run has resolved, their bundles, and what goes with them.
func (r *Record) SetVersions(in Inputs, overrides spec.Versions) {
	r.Versions, r.Overrides = in.Versions, overrides
	r.ClusterCA = in.ClusterCA
	r.RollingBackFrom = ""
	if in.RollBackTo != "" {
		r.RollingBackFrom = in.Catalog.Managed.Running
	}
	r.Bundles = map[string]string{}
	for _, arch := range in.Architectures {
		if sum := in.Bundles[BundleID{in.Versions, arch}]; sum != "" {
			r.Bundles[arch] = sum
		}
	}
}

// EditPool edits a copy of a pool's record, and puts that in its place.
func (r *Record) EditPool(name string, edit func(*PoolRecord)) {
	pool := r.Pools[name]
	pool.Revisions = map[string]Revision{}
	maps.Copy(pool.Revisions, r.Pools[name].Revisions)
	edit(&pool)
	r.Pools[name] = pool
}

// Stored is a cluster's record and keys.
type Stored struct {
	Record Record
	// Version is the record's, or store.IfAbsent for a cluster that is yet to be created.
	Version store.Version
	Keys    pki.Keys
	// KeysDenied is set, and Keys is zero, if these credentials may not read them.
	KeysDenied bool
}

// Exists reports whether the cluster has been created.
func (s Stored) Exists() bool { return s.Version != store.IfAbsent }

// Read reads the record and the keys in parallel. With ErrKeysDenied, it still returns the record.
func Read(ctx context.Context, from store.Backend, file *spec.Cluster) (stored Stored, err error) {
	var keysErr error
	var reads sync.WaitGroup
	reads.Go(func() { stored.Keys, keysErr = pki.Load(ctx, from) })
	stored.Record, stored.Version, err = ReadRecord(ctx, from)
	reads.Wait()
	if errors.Is(err, store.ErrNotFound) {
		return Stored{Version: store.IfAbsent}, ErrNoCluster
	}
	if err != nil {
		return Stored{}, err
	}
	for _, revision := range stored.Record.AllRevisions() {
		if stored.Record.Target == file.Target() && file.Provider().CheckStored(revision.Template.Instance) != nil {
			return Stored{}, fmt.Errorf("%s at %s %w", store.RecordKey, from.Location(), store.ErrDamaged)
		}
	}
	if err := stored.Record.CheckProvider(file); err != nil || !stored.Record.HasKeys() {
		return stored, err
	}
	if public, _ := stored.Keys.Public(); public != stored.Record.Keys && !errors.Is(keysErr, nodegroup.ErrDenied) {
		// They were read in the moment before the cluster was created.
		stored.Keys, keysErr = pki.Load(ctx, from)
	}
	if errors.Is(keysErr, nodegroup.ErrDenied) {
		stored.KeysDenied = true
		return stored, fmt.Errorf("%w: %w", ErrKeysDenied, keysErr)
	}
	if keysErr != nil {
		return Stored{}, fmt.Errorf("the keys of cluster %s cannot be read from %s: %w", file.Name, from.Location(), keysErr)
	}
	return stored, nil
}

// Writer writes the record and the agents' settings, and keeps the last of each that it stored.
type Writer struct {
	Backend store.Backend
	Stored
	Settings boot.Settings
	// OnlySoftware keeps every stored setting but the agents and the images that they load, and adds bounds that a pool lacks.
	OnlySoftware bool
}

// Save writes an edited copy of the record.
func (w *Writer) Save(ctx context.Context, edit func(*Record)) error {
	record := w.Record
	record.Pools = maps.Clone(record.Pools)
	edit(&record)
	version, err := store.Write(ctx, w.Backend, store.RecordKey, record, w.Version)
	if err == nil {
		w.Record, w.Version = record, version
	}
	return err
}

// SaveSettings writes the settings if they have changed.
func (w *Writer) SaveSettings(ctx context.Context, settings boot.Settings) error {
	if w.OnlySoftware {
		kept := w.Settings
		kept.Software, kept.AgentVersion = settings.Software, settings.AgentVersion
		kept.Pools = maps.Clone(kept.Pools)
		for name, pool := range kept.Pools {
			pool.Bounds = cmp.Or(pool.Bounds, settings.Pools[name].Bounds)
			kept.Pools[name] = pool
		}
		settings = kept
	}
	if len(Differences(w.Settings, settings)) == 0 && len(w.Settings.Pools) == len(settings.Pools) {
		return nil
	}
	_, err := store.Write(ctx, w.Backend, store.SettingsKey, settings, store.Always)
	if err == nil {
		w.Settings = settings
	}
	return err
}
