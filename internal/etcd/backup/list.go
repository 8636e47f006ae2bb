package backup

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/store"
)

// Damaged is a stored snapshot that cannot be restored.
type Damaged struct {
	Name  string
	Cause string
}

func (d Damaged) Error() string { return fmt.Sprintf("snapshot %s is damaged: %s", d.Name, d.Cause) }

// Find reads one snapshot's metadata. The error is a Damaged if that does not describe it.
func Find(ctx context.Context, from store.Reader, name string) (Snapshot, error) {
	key := Snapshot{Name: name}.metadataKey()
	s, _, err := store.Read[Snapshot](ctx, from, key)
	if errors.Is(err, store.ErrDamaged) {
		return Snapshot{}, Damaged{name, key + " in the store cannot be decoded"}
	}
	if err != nil {
		return Snapshot{}, err
	}
	if s.Name != name || s.storedName() != name || len(s.SHA256) != 2*sha256.Size {
		return Snapshot{}, Damaged{name, key + " in the store does not describe it"}
	}
	return s, nil
}

// List returns the snapshots that can be restored, oldest first, and those that cannot. It reads
// their metadata, and not their data.
func List(ctx context.Context, from store.Backend) ([]Snapshot, []Damaged, error) {
	keys, err := from.List(ctx, prefix)
	if err != nil {
		return nil, nil, err
	}
	snapshots := []Snapshot{}
	var damaged []Damaged
	for _, key := range keys {
		name, isMetadata := strings.CutSuffix(strings.TrimPrefix(key, prefix), metadataSuffix)
		if !isMetadata {
			continue
		}
		s, err := Find(ctx, from, name)
		damage, isDamaged := errors.AsType[Damaged](err)
		switch {
		case isDamaged:
			damaged = append(damaged, damage)
		case errors.Is(err, store.ErrNotFound):
			// It was pruned just now.
		case err != nil:
			return nil, nil, err
		case !slices.Contains(keys, s.dataKey()):
			damaged = append(damaged, Damaged{name, s.dataKey() + " is missing from the store"})
		default:
			snapshots = append(snapshots, s)
		}
	}
	slices.SortFunc(snapshots, func(a, b Snapshot) int { return a.Taken.Compare(b.Taken) })
	return snapshots, damaged, nil
}

// Prune keeps the newest good snapshots of the same reason as latest. A damaged one does not count
// towards keep. It stays until that many good ones are newer, since its data may be worth saving.
func Prune(ctx context.Context, in store.Backend, latest Snapshot, keep int) error {
	snapshots, damaged, err := List(ctx, in)
	if err != nil {
		return err
	}
	snapshots = slices.DeleteFunc(snapshots, func(s Snapshot) bool { return s.Reason != latest.Reason })
	var names []string
	for _, s := range snapshots {
		names = append(names, s.Name)
	}
	for _, d := range damaged {
		if strings.HasSuffix(d.Name, "-"+string(latest.Reason)) {
			names = append(names, d.Name)
		}
	}
	// Names begin with the time in fixed width, so they sort by it.
	oldestKept := ""
	if keep > 0 && len(snapshots) >= keep {
		oldestKept = snapshots[len(snapshots)-keep].Name
	}
	kept := map[string]bool{}
	for _, name := range names {
		s := Snapshot{Name: name}
		if name >= oldestKept || name == latest.Name {
			kept[s.dataKey()] = true
			continue
		}
		if err := in.Delete(ctx, s.metadataKey(), store.Always); err != nil {
			return err
		}
	}
	return pruneData(ctx, in, latest, kept)
}

// pruneData also deletes the data of interrupted saves. A later name may be a save in progress.
func pruneData(ctx context.Context, in store.Backend, latest Snapshot, kept map[string]bool) error {
	keys, err := in.List(ctx, prefix)
	if err != nil {
		return err
	}
	for _, key := range keys {
		sameReason := strings.HasSuffix(key, "-"+string(latest.Reason)+dataSuffix)
		if !sameReason || kept[key] || key >= latest.dataKey() {
			continue
		}
		if err := in.Delete(ctx, key, store.Always); err != nil {
			return err
		}
	}
	return nil
}
