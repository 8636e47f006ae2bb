package cluster

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/etcd/backup"
	"github.com/drover-project/drover/internal/nodegroup"
)

// controlPlaneProblems says why etcd is not healthy, in the words of `status`.
func (s *session) controlPlaneProblems(ctx context.Context, fleet nodegroup.Inventory) []string {
	if s.isHosted() || !s.exists() {
		return nil
	}
	return etcdProblems(s.inspectControlPlane(ctx, fleet))
}

// inspectControlPlane asks the control-plane and etcd machines that have begun to boot.
func (s *session) inspectControlPlane(ctx context.Context, fleet nodegroup.Inventory) []inspection {
	booted := slices.DeleteFunc(liveMachines(fleet, controlPlane, etcdPool), func(m nodegroup.Machine) bool { return m.Boot == nodegroup.BootStatus{} })
	return s.inspect(ctx, booted)
}

// etcdMembers prefers the report of a machine that sees a quorum.
func etcdMembers(inspections []inspection) (members etcd.Members) {
	for _, inspection := range inspections {
		if inspection.Etcd.HasQuorum() || members == nil {
			members = inspection.Etcd
		}
	}
	return members
}

func etcdProblems(inspections []inspection) (problems []string) {
	members := etcdMembers(inspections)
	if members == nil {
		for _, inspection := range inspections {
			if inspection.EtcdError != "" {
				return []string{fmt.Sprintf("etcd cannot be reached from %s: %s", inspection.machine.Node, inspection.EtcdError)}
			}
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

const etcdSpaceAdvice = "delete objects, or raise controlPlane.etcdQuota and run `drover up`"

func (s *session) etcdWarnings(inspections []inspection) (warnings []string) {
	members := etcdMembers(inspections)
	answered := slices.ContainsFunc(inspections, func(i inspection) bool { return i.err == nil })
	if len(inspections) > 0 && !answered {
		return []string{"etcd's state is unknown, because no machine could be asked: " + inspections[0].err.Error()}
	}
	fullest, found := members.Fullest()
	if !found || slices.Contains(members.Alarms(), etcd.NoSpace) {
		return nil
	}
	if fullest.NearQuota() {
		warnings = append(warnings, fmt.Sprintf("etcd's database is %s, near its quota of %s: %s",
			etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcdSpaceAdvice))
	}
	wanted := s.wantedEtcdQuota()
	if fullest.Quota > wanted && !etcd.FitsQuota(fullest.SizeInUse, wanted) {
		warnings = append(warnings, fmt.Sprintf("etcd keeps a quota of %s, because its %s of data is too much for the file's %s: %s",
			etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), etcd.FormatSize(wanted), etcdSpaceAdvice))
	}
	return warnings
}

// addControlPlane adds what only the machines and the store know.
func (s *session) addControlPlane(ctx context.Context, status *Status, inspections []inspection) error {
	status.Etcd = etcdMembers(inspections)
	problems := etcdProblems(inspections)
	status.Problems = append(status.Problems, problems...)
	status.Healthy = status.Healthy && len(problems) == 0
	status.Warnings = append(status.Warnings, s.etcdWarnings(inspections)...)

	next := slices.MinFunc(s.certificatesOf(inspections), func(a, b Certificate) int { return a.Expires.Compare(b.Expires) })
	status.NextExpiry = next
	if time.Until(next.Expires) < ExpiryWarning {
		status.Warnings = append(status.Warnings, fmt.Sprintf("certificate %s expires on %s; see `drover certs`, and `drover certs renew`",
			path.Join(next.Node, next.Name), next.Expires.Format(time.DateOnly)))
	}
	return s.addSnapshots(ctx, status)
}

func (s *session) addSnapshots(ctx context.Context, status *Status) error {
	snapshots, damaged, err := backup.List(ctx, s.store)
	status.Warnings = append(status.Warnings, damageWarnings(damaged)...)
	if len(snapshots) == 0 {
		return err
	}
	status.LastSnapshot = &snapshots[len(snapshots)-1]
	every := s.File.Backup.Every
	if every > 0 && time.Since(status.LastSnapshot.Taken) > 2*every+time.Minute {
		status.Warnings = append(status.Warnings, "scheduled snapshots are overdue; `drover backup` takes one, or says why it cannot")
	}
	return nil
}
