package etcd

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// ReclaimTimeout bounds one compaction, or the defragmentation of one member.
const ReclaimTimeout = 10 * time.Minute

// compact drops all history, and returns once the member that it asks has freed the pages.
func compact(ctx context.Context, client *clientv3.Client) error {
	now, err := client.Get(ctx, "/", clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	_, err = client.Compact(ctx, now.Header.Revision, clientv3.WithCompactPhysical())
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}

// disarm clears the alarms of some kinds, whichever member raised them.
func disarm(ctx context.Context, client *clientv3.Client, kinds ...Alarm) error {
	raised, err := client.AlarmList(ctx)
	if err != nil {
		return err
	}
	for _, alarm := range raised.Alarms {
		if !slices.Contains(kinds, Alarm(alarm.Alarm.String())) {
			continue
		}
		if _, err := client.AlarmDisarm(ctx, &clientv3.AlarmMember{MemberID: alarm.MemberID, Alarm: alarm.Alarm}); err != nil {
			return err
		}
	}
	return nil
}

// ResetRestored prepares the only member of a restored cluster, before anything else uses it. It
// clears the alarms, which a snapshot keeps, checks that writes work, and drops the old history.
func (c *Client) ResetRestored(ctx context.Context, member Member) error {
	return c.with(ctx, member.Address, ReclaimTimeout, func(ctx context.Context, client *clientv3.Client) error {
		if err := disarm(ctx, client, NoSpace, Corrupt); err != nil {
			return err
		}
		// The new revision also makes compact wait for the compaction that the restore began.
		const key = "/drover/restored"
		if _, err := client.Put(ctx, key, ""); err != nil {
			return err
		}
		if _, err := client.Delete(ctx, key); err != nil {
			return err
		}
		return compact(ctx, client)
	})
}

// quotaMetric reads the quota of a member whose status lacks it, as that of etcd 3.5 does. It
// returns 0 if it cannot.
func (c *Client) quotaMetric(ctx context.Context, address netip.Addr) int64 {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, ClientURL(address)+"/metrics", nil)
	if err != nil {
		return 0
	}
	client := http.Client{Transport: &http.Transport{TLSClientConfig: c.tls.Clone(), DisableKeepAlives: true}}
	response, err := client.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		value, found := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes ")
		if found {
			quota, _ := strconv.ParseFloat(value, 64)
			return int64(quota)
		}
	}
	return 0
}
