package agent

import (
	"context"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/etcd"
)

const (
	// rollHolder has the turn for any roll or repair, which take one member at a time by themselves.
	// It is no node's name.
	rollHolder = "a roll"
	// rollTerm covers the time from a member being spared to its machine stopping it.
	rollTerm = 3 * time.Minute
	// turnWait is how long a roll waits for a defragmentation before it reports that.
	turnWait = time.Minute
)

// takeTurnForRoll keeps maintenance from pausing one member while a roll stops another. It returns
// no turn if the node has no member.
func (a *agent) takeTurnForRoll(ctx context.Context, node string) (*etcd.MaintenanceLock, error) {
	hosts, err := a.etcdHosts(ctx)
	if err != nil || !hasHost(hosts, node) {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, turnWait)
	defer cancel()
	var turn *etcd.MaintenanceLock
	err = retryUntilDone(ctx, "etcd's maintenance", time.Second, func() (err error) {
		turn, err = etcd.ReadMaintenanceLock(ctx, a.platform.Store)
		if err != nil {
			return err
		}
		if turn.Holder != "" && turn.Holder != rollHolder && !a.hasHealthyMember(ctx, turn.Holder) {
			// Its machine may be the very one to replace. The quorum check counts it as down.
			turn.Expires = time.Time{}
		}
		return turn.Acquire(ctx, a.platform.Store, rollHolder, rollTerm)
	})
	return turn, err
}

// hasHealthyMember is true if it cannot tell.
func (a *agent) hasHealthyMember(ctx context.Context, node string) bool {
	view, err := a.viewEtcd(ctx)
	return err != nil || slices.ContainsFunc(view.members, func(m etcd.Member) bool { return m.Name == node && m.Healthy })
}

func hasHost(hosts []etcd.Host, node string) bool {
	return slices.ContainsFunc(hosts, func(h etcd.Host) bool { return h.Name == node })
}
