package cluster

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"

	"golang.org/x/mod/semver"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// Format is the version of the store's layout and contents that this drover reads and writes.
const Format = 1

// Record is the store's account of a cluster. It is written last on creation, so a cluster that
// has one has its keys and software too.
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
	// SystemStale is set while the system's workloads are behind the settings.
	SystemStale bool `json:"systemStale,omitempty"`

	// Versions are pinned until the file asks for others. Overrides is what the file said of them.
	Versions  component.Versions `json:"versions"`
	Overrides spec.Versions      `json:"overrides,omitzero"`
	// Bundles has the checksum of the manifest for Versions, and Images the default machine image,
	// each by architecture.
	Bundles map[string]string     `json:"bundles"`
	Images  map[string]string     `json:"images,omitempty"`
	Pools   map[string]PoolRecord `json:"pools"`
	Keys    pki.Public            `json:"keys"`
	// TagKeys are those of the file, and those that it had and that a resource may still carry.
	TagKeys []string `json:"tagKeys,omitempty"`
	// Addons are as drover last left them, for a plan that cannot ask the API.
	Addons map[string]addon.Origin `json:"addons,omitempty"`
	// Bastion is its machine type and architecture, if there is one.
	Bastion Revision `json:"bastion,omitzero"`
}

// PoolRecord is what is remembered of one pool.
type PoolRecord struct {
	roll.History
	// Revisions has every revision that the pool uses, or could go back to.
	Revisions map[string]Revision `json:"revisions"`
	// Roll is as the file last had it, for when the pool has been taken out of the file.
	Roll *spec.Roll `json:"roll,omitempty"`
	// Awaited is as in roll.Pool.
	Awaited roll.Baselines `json:"awaited,omitempty"`
	// Forced are the machines that an unfinished `drover roll` is replacing.
	Forced []string `json:"forced,omitempty"`
}

// Revision is a template, and the bundle that its machines install.
type Revision struct {
	Template Template           `json:"template"`
	Versions component.Versions `json:"versions"`
	Arch     string             `json:"arch"`
	Bundle   string             `json:"bundle"`
	// Overrides is what the file said of Versions when it last asked for this revision.
	Overrides spec.Versions `json:"overrides,omitzero"`
}

func readRecord(ctx context.Context, from store.Backend) (Record, store.Version, error) {
	raw, stored, err := store.Read[json.RawMessage](ctx, from, store.RecordKey)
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
	return record, stored, nil
}

// checkWritable keeps an older drover from undoing what a newer one has done.
func (r Record) checkWritable() error {
	if mine := component.DroverVersion(); semver.IsValid(mine) && semver.Compare(mine, r.Drover) < 0 {
		return fmt.Errorf("cluster %s was last changed by drover %s, and this is %s: use that version or a newer one", r.Name, r.Drover, mine)
	}
	return nil
}

// save writes an edited record, and keeps it only if that worked.
func (s *session) save(ctx context.Context, edit func(*Record)) error {
	record := s.record
	record.Pools = maps.Clone(record.Pools)
	edit(&record)
	stored, err := store.Write(ctx, s.store, store.RecordKey, record, s.recordVersion)
	if err == nil {
		s.record, s.recordVersion = record, stored
	}
	return err
}

func (r *Record) editPool(name string, edit func(*PoolRecord)) {
	pool := r.Pools[name]
	pool.Revisions = maps.Clone(pool.Revisions)
	if pool.Revisions == nil {
		pool.Revisions = map[string]Revision{}
	}
	edit(&pool)
	r.Pools[name] = pool
}
