package health

import (
	"context"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/cluster/remote"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
)

const etcdSpaceAdvice = "delete objects, or raise controlPlane.etcdQuota and run `drover up`"

// InspectControlPlane asks the control-plane and etcd machines that have begun to boot.
func InspectControlPlane(ctx context.Context, infra provider.Cluster, inventory nodegroup.Inventory) []remote.Inspection {
	machines := remote.Running(inventory, state.ControlPlane, state.Etcd)
	return remote.Inspect(ctx, infra, slices.DeleteFunc(machines, func(m nodegroup.Machine) bool { return m.Boot == nodegroup.BootStatus{} }))
}

// EtcdMembers prefers the report of a machine that sees a quorum.
func EtcdMembers(inspections []remote.Inspection) (members etcd.Members) {
	for _, inspection := range inspections {
		if inspection.Etcd.HasQuorum() || members == nil {
			members = inspection.Etcd
		}
	}
	return members
}

// EtcdProblems says why etcd is not healthy.
func EtcdProblems(inspections []remote.Inspection) (problems []string) {
	members := EtcdMembers(inspections)
	for _, inspection := range inspections {
		if members == nil && inspection.EtcdError != "" {
			return []string{fmt.Sprintf("etcd cannot be reached from %s: %s", inspection.Machine.Node, inspection.EtcdError)}
		}
	}
	for _, member := range members {
		if !member.Healthy {
			problems = append(problems, fmt.Sprintf("etcd member %s is not healthy", member))
		}
	}
	for _, alarm := range members.Alarms() {
		advice := "`drover restore` rebuilds it from a snapshot"
		if alarm == etcd.NoSpace {
			advice = "the agents clear it if compacting makes room; if it stays, " + etcdSpaceAdvice
		}
		problems = append(problems, fmt.Sprintf("etcd has the alarm %s, and refuses writes: %s", alarm, advice))
	}
	return problems
}

// EtcdWarnings lists what needs attention before it makes etcd unhealthy.
func EtcdWarnings(inspections []remote.Inspection, wantedQuota int64) (warnings []string) {
	answered := slices.ContainsFunc(inspections, func(i remote.Inspection) bool { return i.Err == nil })
	if len(inspections) > 0 && !answered {
		return []string{"etcd's state is unknown, because no machine could be asked: " + inspections[0].Err.Error()}
	}
	members := EtcdMembers(inspections)
	fullest, found := members.Fullest()
	if !found || slices.Contains(members.Alarms(), etcd.NoSpace) {
		return nil
	}
	if fullest.NearQuota() {
		warnings = append(warnings, fmt.Sprintf("etcd's database is %s, near its quota of %s: %s",
			etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcdSpaceAdvice))
	}
	if fullest.Quota > wantedQuota && !etcd.FitsQuota(fullest.SizeInUse, wantedQuota) {
		warnings = append(warnings, fmt.Sprintf("etcd keeps a quota of %s, because its %s of data is too much for the file's %s: %s",
			etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), etcd.FormatSize(wantedQuota), etcdSpaceAdvice))
	}
	return warnings
}
