package oke

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
)

// OrphanedClusterIDs also covers a store that these credentials may not see, which OCI says is not there.
func (p *place) OrphanedClusterIDs(ctx context.Context) ([]string, error) {
	ids, err := p.strayNetworks(ctx)
	if err != nil {
		return nil, err
	}
	// A cluster of drover's own has its network for longer than any pool. Pools without one are
	// those of a cluster with the same name, whose home is another compartment.
	if p.file.Attached() {
		pools, err := p.strayPools(ctx)
		if err != nil {
			return nil, err
		}
		maps.Copy(ids, pools)
	}
	if len(ids) == 0 {
		return nil, p.checkOtherRegions(ctx)
	}
	return slices.Sorted(maps.Keys(ids)), nil
}

// idIn returns the id of the cluster that has a resource, if that has the file's name and the resource is in the compartment.
func (p *place) idIn(compartment string, h header) (id string, named bool) {
	if h.gone() || h.CompartmentID != compartment {
		return "", false
	}
	return strings.CutPrefix(h.FreeformTags[clusterTag], p.file.Name+"/")
}

func (p *place) strayNetworks(ctx context.Context) (map[string]bool, error) {
	networks, err := pages(func(page *string) ([]core.Vcn, *string, error) { return p.vcns(p.home).list(ctx, page) })
	ids := map[string]bool{}
	for _, vcn := range networks {
		id, named := p.idIn(*p.home, headerOf(vcn))
		if named {
			ids[id] = true
		}
	}
	return ids, err
}

func (p *place) strayPools(ctx context.Context) (map[string]bool, error) {
	compartments := append(p.newSite(provider.Identity{}).poolsWhere(func(okeconfig.Pool) bool { return true }), *p.home)
	ids, elsewhere := map[string]bool{}, map[string]bool{}
	for _, compartment := range slices.Compact(slices.Sorted(slices.Values(compartments))) {
		machines, err := p.listInstances(ctx, compartment)
		if err != nil {
			return nil, err
		}
		parts, err := p.listParts(ctx, compartment)
		if err != nil {
			return nil, err
		}
		for _, machine := range machines {
			parts = append(parts, part{header: headerOf(machine)})
		}
		for _, found := range parts {
			id, named := p.idIn(compartment, found.header)
			if !named {
				continue
			}
			ids[id] = true
			if p.file.Attached() && found.ClusterID != "" && found.ClusterID != p.file.OKE.Cluster {
				elsewhere[id] = true
			}
		}
	}
	maps.DeleteFunc(ids, func(id string, _ bool) bool { return elsewhere[id] })
	return ids, nil
}
