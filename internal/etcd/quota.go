package etcd

import (
	"fmt"
	"slices"
	"strings"
)

// DefaultQuota is etcd's own default for the size of its database, in bytes.
const DefaultQuota int64 = 2 << 30

// Alarm is one of etcd's alarms. While any is raised, etcd refuses writes.
type Alarm string

// The alarms.
const (
	NoSpace Alarm = "NOSPACE"
	Corrupt Alarm = "CORRUPT"
)

// alarmsIn picks the alarms out of the errors in a member's status.
func alarmsIn(statusErrors []string) (alarms []Alarm) {
	for _, alarm := range []Alarm{NoSpace, Corrupt} {
		if strings.Contains(strings.Join(statusErrors, " "), string(alarm)) {
			alarms = append(alarms, alarm)
		}
	}
	return alarms
}

// Alarms lists the alarms that any member reports. An alarm applies to the whole cluster.
func (ms Members) Alarms() (alarms []Alarm) {
	for _, m := range ms {
		alarms = append(alarms, m.Alarms...)
	}
	slices.Sort(alarms)
	return slices.Compact(alarms)
}

// FitsQuota reports whether a database of that size is under 80% of a quota, and so has room to work.
func FitsQuota(size, quota int64) bool { return size < quota/5*4 }

// NearQuota reports whether the member's database has reached 80% of its quota.
func (m Member) NearQuota() bool { return m.Quota > 0 && !FitsQuota(m.Size, m.Quota) }

// Fullest returns the member that uses most of its quota, if any has reported both.
func (ms Members) Fullest() (fullest Member, found bool) {
	used := func(m Member) float64 { return float64(m.Size) / float64(m.Quota) }
	for _, m := range ms {
		if m.Quota > 0 && (!found || used(m) > used(fullest)) {
			fullest, found = m, true
		}
	}
	return fullest, found
}

// FormatSize writes bytes in the units of the cluster file.
func FormatSize(bytes int64) string {
	size, unit := float64(bytes)/(1<<20), "Mi"
	if bytes >= 1<<30 {
		size, unit = float64(bytes)/(1<<30), "Gi"
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + unit
}
