package backup

import (
	"context"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/store"
)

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
		err := in.Delete(ctx, s.noteKey(), store.Always)
		if err != nil {
			return err
		}
	}
	return pruneData(ctx, in, latest, kept)
}

// pruneData also clears what an interrupted save left. A later name may be one that is under way.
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
		err := in.Delete(ctx, key, store.Always)
		if err != nil {
			return err
		}
	}
	return nil
}
