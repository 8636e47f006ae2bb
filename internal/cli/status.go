package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll/rollstatus"
	"github.com/drover-project/drover/internal/spec"
)

func (a *app) statusCommand() *cobra.Command {
	var watch, check bool
	cmd := &cobra.Command{Use: "status", Short: "Show the machines, and a roll's progress", Args: cobra.NoArgs}
	output := addFormat(cmd, jsonFormat, prometheusFormat)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing changes, until interrupted")
	cmd.Flags().BoolVar(&check, "check", false, "exit 2 if the cluster is not healthy, and 1 if drover cannot tell")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case !watch:
			return a.printStatus(cmd.Context(), output.chosen, check)
		case check, output.chosen == prometheusFormat:
			return errors.New("--check and -o prometheus read the status once, so they do not go with --watch")
		}
		return a.watchStatus(cmd.Context(), output.chosen)
	}
	return cmd
}

func (a *app) watchStatus(ctx context.Context, format string) error {
	live := &screen{out: os.Stdout}
	var shown string
	var writeErr error
	err := a.followStatus(ctx, func(status cluster.Status) bool {
		switch digest := statusDigest(status); {
		case format == textFormat && isLive(os.Stdout):
			live.draw(statusRows(status))
		case digest == shown:
		case format == jsonFormat:
			shown = digest
			writeErr = writeJSON(os.Stdout, status, true)
		default:
			shown = digest
			writeErr = writeRows(os.Stdout, statusRows(status))
		}
		return writeErr == nil
	})
	return cmp.Or(err, writeErr)
}

// followStatus restarts whenever the file is edited. If the file cannot be read, as in the middle
// of an edit, it keeps using the previous one.
func (a *app) followStatus(ctx context.Context, show func(cluster.Status) (more bool)) error {
	c, err := a.cluster()
	if err != nil {
		return err
	}
	for {
		var edited *spec.Cluster
		err := c.Status(ctx, func(status cluster.Status) bool {
			file, err := a.rereadFile(c.File)
			if err != nil {
				status.Warnings = append(status.Warnings, "this uses the previous version of the file: "+err.Error())
			}
			edited = file
			return edited == nil && show(status)
		})
		if err != nil || edited == nil {
			return err
		}
		c, err = a.clusterOf(edited)
		if err != nil {
			return err
		}
	}
}

// rereadFile returns nil unless the file has changed.
func (a *app) rereadFile(last *spec.Cluster) (*spec.Cluster, error) {
	info, err := os.Stat(a.filePath())
	if a.path == "-" || err == nil && !info.Mode().IsRegular() {
		return nil, nil
	}
	file, err := a.readFile()
	if err != nil || resource.Digest(file) == resource.Digest(last) {
		return nil, err
	}
	return file, nil
}

// statusDigest ignores what changes only with time, so that --watch prints real changes.
func statusDigest(status cluster.Status) string {
	status.Machines = slices.Clone(status.Machines)
	for i := range status.Machines {
		status.Machines[i].Until = time.Time{}
	}
	status.LockedBy = fmt.Sprint(status.LockedBy != "")
	status.PausedBy = fmt.Sprint(status.PausedBy != "")
	status.Etcd = slices.Clone(status.Etcd)
	for i := range status.Etcd {
		status.Etcd[i].Size, status.Etcd[i].SizeInUse = 0, 0
	}
	return resource.Digest(status)
}

func nextStep(status cluster.Status) string {
	outdated := slices.ContainsFunc(status.Pools, func(pool rollstatus.Pool) bool { return pool.Outdated > 0 })
	switch {
	case status.LockedBy != "":
	case status.PausedBy != "":
		return "`drover resume` continues."
	case len(status.Problems) == 0 && len(status.Failed) == 0 && outdated:
		return "No roll is running. `drover up` replaces the outdated machines."
	case !status.Healthy:
		return "`drover plan` shows what `up` would fix; `drover diagnose` gathers the logs."
	}
	return ""
}

func statusRows(status cluster.Status) []row {
	health := "healthy"
	if !status.Healthy {
		health = "not healthy"
	}
	title := fmt.Sprintf("Cluster %s is %s. Kubernetes %s at %s", status.Name, health, status.Kubernetes, status.Server)
	rows := slices.Concat([]row{{text: title, indent: hangingIndent, urgent: true}},
		causeRows("Problem: ", status.Problems), causeRows("Failed: ", status.Failed), causeRows("Warning: ", status.Warnings),
		causeRows("Drift: ", status.Drift))
	for _, line := range statusNotes(status) {
		rows = append(rows, row{text: line, indent: hangingIndent})
	}

	pools := newTable("POOL", "READY", "OUTDATED")
	for _, pool := range status.Pools {
		pools.add(false, pool.Name, fmt.Sprintf("%d/%d", pool.Serving, pool.Size), fmt.Sprint(pool.Outdated))
	}
	machines := newTable("NODE", "ADDRESS", "UP", "STATE")
	for _, m := range status.Machines {
		uptime := duration.ShortHumanDuration(time.Since(m.Started))
		state := describeMachine(m.Machine, status.LockedBy != "" || m.Phase == rollstatus.Kept)
		machines.add(m.Phase == rollstatus.Blocked || m.Phase == rollstatus.NotReady, m.Node, m.Address.String(), uptime, state)
	}
	rows = slices.Concat(rows, pools.rows(), machines.rows())
	if len(status.Addons) == 0 {
		return rows
	}
	addons := newTable("ADD-ON", "NAMESPACE", "INSTALLED", "STATE")
	for _, a := range status.Addons {
		addons.add(a.Problem != "", a.Name, a.Namespace, strings.TrimSpace(a.Source+" "+a.Version), cmp.Or(a.Problem, "ready"))
	}
	return append(rows, addons.rows()...)
}

func causeRows[T any](label string, causes []T) (rows []row) {
	for _, cause := range causes {
		rows = append(rows, row{prefix: label, text: fmt.Sprint(cause), indent: hangingIndent, urgent: true})
	}
	return rows
}

func statusNotes(status cluster.Status) []string {
	notes := describeEtcd(status.Etcd)
	snapshot := "none"
	if status.LastSnapshot != nil {
		snapshot = duration.ShortHumanDuration(time.Since(status.LastSnapshot.Taken)) + " ago"
	}
	if expires := status.NextExpiry.Expires; !expires.IsZero() {
		notes = append(notes, fmt.Sprintf("Last snapshot: %s. Next certificate expiry: %s", snapshot, expires.Format(time.DateOnly)))
	}
	for _, line := range describeMaintenance(status.Maintenance) {
		notes = append(notes, "Maintenance: "+line)
	}
	if status.LockedBy != "" {
		notes = append(notes, "Being changed by "+status.LockedBy)
	}
	if status.PausedBy != "" {
		notes = append(notes, "Paused by "+status.PausedBy)
	}
	if next := nextStep(status); next != "" {
		notes = append(notes, next)
	}
	return notes
}

func describeEtcd(members etcd.Members) (lines []string) {
	for _, member := range members {
		if member.Leader {
			lines = append(lines, fmt.Sprintf("etcd %s, members: %d, leader: %s", member.Version, len(members), member))
		}
	}
	fullest, found := members.Fullest()
	if !found {
		return lines
	}
	var alarms []string
	for _, alarm := range members.Alarms() {
		alarms = append(alarms, string(alarm))
	}
	return append(lines, fmt.Sprintf("etcd's database: %s of its %s quota, %s in use. Alarms: %s",
		etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), cmp.Or(strings.Join(alarms, ", "), "none")))
}
