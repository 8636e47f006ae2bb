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

// Find reads one snapshot's note. The error is a Damaged if the note does not describe it.
func Find(ctx context.Context, from store.Reader, name string) (Snapshot, error) {
	key := Snapshot{Name: name}.noteKey()
	s, _, err := store.Read[Snapshot](ctx, from, key)
	if errors.Is(err, store.ErrDamaged) {
		return Snapshot{}, Damaged{name, key + " in the store cannot be decoded"}
	}
	if err != nil {
		return Snapshot{}, err
	}
	describesIt := s.Name == name && s.storedName() == name && len(s.SHA256) == 2*sha256.Size
	if !describesIt {
		return Snapshot{}, Damaged{name, key + " in the store does not describe it"}
	}
	return s, nil
}

// List returns the snapshots that can be restored, oldest first, and those that cannot. It reads
// their notes, and not their data.
func List(ctx context.Context, from store.Backend) ([]Snapshot, []Damaged, error) {
	keys, err := from.List(ctx, prefix)
	if err != nil {
		return nil, nil, err
	}
	snapshots := []Snapshot{}
	var damaged []Damaged
	for _, key := range keys {
		name, isNote := strings.CutSuffix(strings.TrimPrefix(key, prefix), noteSuffix)
		if !isNote {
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
