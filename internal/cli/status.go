package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

func (a *app) statusCommand() *cobra.Command {
	var watch bool
	cmd := &cobra.Command{Use: "status", Short: "Show the machines, and a roll's progress", Args: cobra.NoArgs}
	output := addFormat(cmd, jsonFormat)
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep showing changes, until interrupted")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		live := &screen{out: os.Stdout}
		var shown string
		var writeErr error
		err := a.followStatus(cmd.Context(), func(status cluster.Status) bool {
			switch digest := statusDigest(status); {
			case watch && output.chosen == textFormat && isLive(os.Stdout):
				live.draw(statusLines(status))
			case digest == shown:
			case output.chosen == jsonFormat:
				shown = digest
				writeErr = writeJSON(os.Stdout, status, watch)
			default:
				shown = digest
				_, writeErr = fmt.Println(strings.Join(statusLines(status), "\n"))
			}
			return watch && writeErr == nil
		})
		return cmp.Or(err, writeErr)
	}
	return cmd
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
	outdated := slices.ContainsFunc(status.Pools, func(pool roll.PoolStatus) bool { return pool.Outdated > 0 })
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

func statusLines(status cluster.Status) []string {
	var text strings.Builder
	health := "healthy"
	if !status.Healthy {
		health = "not healthy"
	}
	fmt.Fprintf(&text, "Cluster %s is %s. Kubernetes %s at %s\n", status.Name, health, status.Kubernetes, status.Server)
	writeEach(&text, "Problem:", status.Problems)
	writeEach(&text, "Failed:", status.Failed)
	writeEach(&text, "Warning:", status.Warnings)
	writeEtcd(&text, status.Etcd)
	snapshot := "none"
	if status.LastSnapshot != nil {
		snapshot = duration.ShortHumanDuration(time.Since(status.LastSnapshot.Taken)) + " ago"
	}
	if expires := status.NextExpiry.Expires; !expires.IsZero() {
		fmt.Fprintf(&text, "Last snapshot: %s. Next certificate expiry: %s\n", snapshot, expires.Format(time.DateOnly))
	}
	if status.LockedBy != "" {
		fmt.Fprintln(&text, "Being changed by", status.LockedBy)
	}
	if status.PausedBy != "" {
		fmt.Fprintln(&text, "Paused by", status.PausedBy)
	}
	if next := nextStep(status); next != "" {
		fmt.Fprintln(&text, next)
	}

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPOOL\tREADY\tOUTDATED")
	for _, pool := range status.Pools {
		fmt.Fprintf(table, "%s\t%d/%d\t%d\n", pool.Name, pool.Serving, pool.Size, pool.Outdated)
	}
	fmt.Fprintln(table, "\nNODE\tADDRESS\tUP\tSTATE")
	for _, m := range status.Machines {
		uptime := duration.ShortHumanDuration(time.Since(m.Started))
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", m.Node, m.Address, uptime, describeMachine(m.MachineStatus, status.LockedBy != ""))
	}
	if len(status.Addons) > 0 {
		fmt.Fprintln(table, "\nADD-ON\tNAMESPACE\tINSTALLED\tSTATE")
	}
	for _, a := range status.Addons {
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", a.Name, a.Namespace, strings.TrimSpace(a.Source+" "+a.Version), cmp.Or(a.Problem, "ready"))
	}
	_ = table.Flush() // writing to a strings.Builder cannot fail
	return strings.Split(strings.TrimSpace(text.String()), "\n")
}

func writeEtcd(out io.Writer, members etcd.Members) {
	for _, member := range members {
		if member.Leader {
			fmt.Fprintf(out, "etcd %s, members: %d, leader: %s\n", member.Version, len(members), member)
		}
	}
	fullest, found := members.Fullest()
	if !found {
		return
	}
	var alarms []string
	for _, alarm := range members.Alarms() {
		alarms = append(alarms, string(alarm))
	}
	fmt.Fprintf(out, "etcd's database: %s of its %s quota, %s in use. Alarms: %s\n",
		etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), cmp.Or(strings.Join(alarms, ", "), "none"))
}
