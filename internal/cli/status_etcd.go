package cli

import (
	"fmt"
	"io"
	"slices"

	"github.com/drover-project/drover/internal/etcd"
)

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
	alarms := "none"
	for i, alarm := range members.Alarms() {
		if i == 0 {
			alarms = string(alarm)
		} else {
			alarms += ", " + string(alarm)
		}
	}
	fmt.Fprintf(out, "etcd's database: %s of its %s quota, %s in use. Alarms: %s\n",
		etcd.FormatSize(fullest.Size), etcd.FormatSize(fullest.Quota), etcd.FormatSize(fullest.SizeInUse), alarms)
}

// withoutEtcdUsage leaves out what changes with every write.
func withoutEtcdUsage(members etcd.Members) etcd.Members {
	members = slices.Clone(members)
	for i := range members {
		members[i].Size, members[i].SizeInUse = 0, 0
	}
	return members
}
