package metalnode

import (
	"cmp"
	"net/netip"
	"time"
)

const (
	electionInterval = 500 * time.Millisecond
	// candidateTimeout is how long a daemon may fail to answer before it counts as gone.
	candidateTimeout = 4 * time.Second
	// addressLifetime is how long the kernel keeps the address for a daemon that has stopped renewing it.
	addressLifetime = 8 * time.Second
)

// candidate is a daemon, as it last answered.
type candidate struct {
	address netip.Addr
	// lastSeen is when it answered, or when it was first probed. It is zero once it has refused a connection.
	lastSeen time.Time
	// holdsSince is zero unless it holds the virtual IP.
	holdsSince int64
}

// shouldHold is the election for the virtual IP. As in VRRP there is no quorum: the address only
// leads to a proxy, so two holders on two sides of a partition do no harm.
//
// A holder yields only to one that has held the address for longer. A vacancy goes to the lowest
// address, and only to a host that can reach an API server, which rules out one that is partitioned.
// Each later candidate waits a little longer, in case those before it cannot.
func shouldHold(self candidate, others []candidate, reachesAPI bool, vacantFor time.Duration, now time.Time) (hold, vacant bool) {
	ahead := 0
	for _, other := range others {
		switch {
		case now.Sub(other.lastSeen) > candidateTimeout:
		case other.holdsSince != 0 && (self.holdsSince == 0 || other.isOlderHolderThan(self)):
			return false, false
		case other.address.Less(self.address):
			ahead++
		}
	}
	if self.holdsSince != 0 {
		return true, false
	}
	return reachesAPI && vacantFor >= time.Duration(ahead)*4*electionInterval, reachesAPI
}

func (c candidate) isOlderHolderThan(other candidate) bool {
	return cmp.Or(cmp.Compare(c.holdsSince, other.holdsSince), c.address.Compare(other.address)) < 0
}
