package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
)

// AddonStatus is one add-on of the file or the cluster.
type AddonStatus struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	// Source is the chart or the manifest that is installed.
	Source  string `json:"source,omitempty"`
	Version string `json:"version,omitempty"`
	Ready   bool   `json:"ready"`
	Trouble string `json:"trouble,omitempty"`
}

// addonStatuses has none while the API does not answer, which is a problem of its own.
func (s *session) addonStatuses(ctx context.Context) (statuses []AddonStatus, _ error) {
	if !s.hasAddons() || s.kubernetes().APIError != nil {
		return nil, nil //nolint:nilerr // as above
	}
	key, err := s.addonKey(ctx)
	if err != nil {
		return nil, err
	}
	releases, err := s.observeAddons(ctx, key)
	if err != nil {
		return nil, err
	}
	absent := maps.Clone(s.File.Addons)
	for _, r := range releases {
		if !r.Unmanaged {
			trouble := cmp.Or(r.UnreadyReason, r.ReinstallReason)
			statuses = append(statuses, AddonStatus{r.Name, r.Origin.Namespace, r.Origin.Source, r.Origin.Version, trouble == "", trouble})
			delete(absent, r.Name)
		}
	}
	for name := range absent {
		statuses = append(statuses, AddonStatus{Name: name, Trouble: "it is not installed"})
	}
	slices.SortFunc(statuses, func(a, b AddonStatus) int { return strings.Compare(a.Name, b.Name) })
	return statuses, nil
}

func (status *Status) addAddons(addons []AddonStatus, err error) {
	if status.Addons = addons; err != nil {
		status.Problems, status.Healthy = append(status.Problems, "add-ons cannot be read: "+err.Error()), false
	}
	for _, a := range addons {
		status.Healthy = status.Healthy && a.Ready
	}
}

// NewerCharts lists the add-ons whose repository has a later version.
func (c *Cluster) NewerCharts(ctx context.Context) (updates []Update, _ error) {
	if len(c.File.Addons) == 0 {
		return nil, nil
	}
	s, err := c.open(ctx)
	if err != nil && !errors.Is(err, ErrNoCluster) && !errors.Is(err, errKeysDenied) {
		return nil, err
	}
	newer, err := c.downloads.Upgrades(ctx, c.File, s.record.Addons)
	for _, chart := range newer {
		updates = append(updates, Update{"addons." + chart.Name + ".version", chart.From, chart.To})
	}
	return updates, err
}
