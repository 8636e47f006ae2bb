package metalnode

import (
	"net/netip"
	"time"
)

const (
	electionInterval = 500 * time.Millisecond
	// candidateTimeout is how long a keeper may fail to answer before it counts as gone.
	candidateTimeout = 4 * time.Second
	// addressLifetime is how long the kernel keeps the address for a keeper that has stopped renewing it.
	addressLifetime = 8 * time.Second
)

// candidate is another keeper, as it last answered.
type candidate struct {
	address netip.Addr
	// lastSeen is when that was, or when it was first asked. It is zero once it has refused a connection.
	lastSeen   time.Time
	holdsSince int64
}

// shouldHold is the election for the virtual IP. As in VRRP there is no quorum: the address only
// leads to a proxy, so two holders on two sides of a partition do no harm.
//
// A holder is never unseated, but by one that has held it for longer. A vacancy goes to the lowest
// address, and only to a host that can reach an API server, which one that is cut off cannot.
// Each place in that order waits a little longer, in case those before it cannot.
func shouldHold(self candidate, rivals []candidate, serves bool, vacantFor time.Duration, now time.Time) (hold, vacant bool) {
	ahead := 0
	for _, other := range rivals {
		switch {
		case now.Sub(other.lastSeen) > candidateTimeout:
		case other.holdsSince != 0 && (self.holdsSince == 0 || other.holdsSince < self.holdsSince || other.holdsSince == self.holdsSince && other.address.Less(self.address)):
			return false, false
		case other.address.Less(self.address):
			ahead++
		}
	}
	if self.holdsSince != 0 {
		return true, false
	}
	return serves && vacantFor >= time.Duration(ahead)*4*electionInterval, serves
}
