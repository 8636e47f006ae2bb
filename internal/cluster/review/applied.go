package review

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/history"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// appliedKey is apart from the record, so that a plan with no changes does not read it.
const appliedKey = store.HistoryPrefix + "applied.json"

// The parts of the file, which a run may apply separately, are named by their paths.
const (
	clusterPart = ""
	poolPrefix  = "pools."
	addonPrefix = "addons."
)

// parts are the settings of a file, without its secrets.
type parts map[string][]resource.Setting

func poolPart(name string) string {
	switch name {
	case state.ControlPlane:
		return "controlPlane"
	case state.Etcd:
		return "etcd"
	}
	return poolPrefix + name
}

// secretsOf has the secrets that a value's own name and form may not give away. It leaves out the words of
// hidden commands, such as a region, which would then be hidden in every value.
func secretsOf(file *spec.Cluster) redact.Secrets {
	redacted, _ := redact.ClusterFile(file.Source()) // it was read, so it parses
	redacted.Anchored.AddEnvironment()
	return redacted.Anchored
}

func partsOf(file *spec.Cluster, secrets redact.Secrets) parts {
	rest := *file
	rest.ControlPlane, rest.Etcd = spec.ControlPlane{}, nil
	rest.PoolDefaults, rest.Pools = spec.Pool{}, nil
	rest.Addons = nil
	all := parts{clusterPart: without(settingsOf(file, rest), "apiVersion", "kind", "name")}
	if !file.Hosted() {
		all[poolPart(state.ControlPlane)] = settingsOf(file, file.ControlPlane)
	}
	if file.Etcd != nil {
		all[poolPart(state.Etcd)] = settingsOf(file, file.Etcd)
	}
	for name, pool := range file.Pools {
		all[poolPart(name)] = without(settingsOf(file, pool), "enabled")
	}
	for name, addon := range file.Addons {
		all[addonPrefix+name] = settingsOf(file, addon)
	}
	for _, settings := range all {
		for i := range settings {
			settings[i].Text = secrets.Hide(settings[i].Text)
		}
	}
	return all
}

func without(settings []resource.Setting, names ...string) []resource.Setting {
	return slices.DeleteFunc(slices.Clone(settings), func(s resource.Setting) bool { return slices.Contains(names, s.Name) })
}

// readApplied returns each part as it was last applied. It has none of those that are not known.
func readApplied(ctx context.Context, from store.Backend, file *spec.Cluster) (applied parts, stored bool, _ error) {
	applied, _, err := store.Read[parts](ctx, from, appliedKey)
	isEmpty := err == nil && applied == nil
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) || isEmpty {
		applied, err = lastInHistory(ctx, from, file)
		return applied, false, err
	}
	return applied, true, err
}

// lastInHistory serves a cluster that an earlier release applied.
func lastInHistory(ctx context.Context, from store.Backend, file *spec.Cluster) (parts, error) {
	entries, _, err := history.List(ctx, from)
	last, found := history.LastApplied(entries)
	if err != nil || !found {
		return parts{}, err
	}
	details, err := history.ReadDetails(ctx, from, last.ID)
	if errors.Is(err, store.ErrNotFound) || errors.Is(err, store.ErrDamaged) {
		return parts{}, nil
	}
	if err != nil {
		return nil, err
	}
	earlier, readable := parseRedacted(file, details.File)
	if !readable {
		return parts{}, nil
	}
	applied := partsOf(earlier, secretsOf(file))
	for _, settings := range applied {
		for i := range settings {
			settings[i].Text = strings.ReplaceAll(settings[i].Text, standIn, redact.Hidden)
		}
	}
	return applied, nil
}

// standIn replaces the history's placeholder, which the parser refuses, and YAML would read redact.Hidden as a list.
const standIn = "hidden-by-drover"

func parseRedacted(like *spec.Cluster, source []byte) (*spec.Cluster, bool) {
	source = bytes.ReplaceAll(source, []byte(redact.Placeholder), []byte(standIn))
	file, err := spec.Providers{like.Provider()}.Read(like.Path(), bytes.NewReader(source))
	return file, err == nil
}

// Recorder is RecordResources or RecordRemovals.
type Recorder func(context.Context, store.Backend, *spec.Cluster, state.Inputs) error

// RecordResources stores the settings of the cluster and of the pools of a run, once its resources are applied.
// A pool's machines and labels may come later: a plan takes their old values from the cluster.
func RecordResources(ctx context.Context, to store.Backend, file *spec.Cluster, in state.Inputs) error {
	names := []string{clusterPart}
	for _, pool := range in.Pools {
		// A deleted pool's settings stay until it is gone, for the plan of a run that resumes its deletion.
		if !pool.Deleted {
			names = append(names, poolPart(pool.Name))
		}
	}
	return record(ctx, to, file, names)
}

// RecordRemovals drops the settings of the pools that a run has deleted.
func RecordRemovals(ctx context.Context, to store.Backend, file *spec.Cluster, in state.Inputs) error {
	var names []string
	for _, pool := range in.Pools {
		if _, stays := in.Record.Pools[pool.Name]; pool.Deleted && !stays {
			names = append(names, poolPart(pool.Name))
		}
	}
	return record(ctx, to, file, names)
}

// RecordAddons stores the settings of the add-ons that a run has installed or removed.
func RecordAddons(ctx context.Context, to store.Backend, file *spec.Cluster, addons []string) error {
	var names []string
	for _, name := range addons {
		names = append(names, addonPrefix+name)
	}
	return record(ctx, to, file, names)
}

func record(ctx context.Context, to store.Backend, file *spec.Cluster, names []string) error {
	if len(names) == 0 {
		return nil
	}
	before, stored, err := readApplied(ctx, to, file)
	if err != nil {
		return err
	}
	after, wanted := maps.Clone(before), partsOf(file, secretsOf(file))
	for _, name := range names {
		delete(after, name)
		if settings, inFile := wanted[name]; inFile {
			after[name] = settings
		}
	}
	if stored && maps.EqualFunc(before, after, slices.Equal) {
		return nil
	}
	_, err = store.Write(ctx, to, appliedKey, after, store.Always)
	return err
}
