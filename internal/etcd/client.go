package etcd

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/drover-project/drover/internal/pki"
)

// etcd's ports.
const (
	ClientPort = 2379
	PeerPort   = 2380
)

const (
	probeTimeout  = 2 * time.Second
	changeTimeout = 10 * time.Second
)

// ClientURL is where a member serves clients.
func ClientURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, ClientPort).String()
}

// ListenPeerURL is where a member listens for the others.
func ListenPeerURL(address netip.Addr) string {
	return "https://" + netip.AddrPortFrom(address, PeerPort).String()
}

// Client talks to one member at a time, since what matters is how each of them answers.
type Client struct{ tls *tls.Config }

// NewClient issues itself a certificate that is valid for a day.
func NewClient(ca pki.CA) (*Client, error) {
	pair, err := ca.Issue(pki.Leaf{Name: "drover", Lifetime: 24 * time.Hour})
	if err != nil {
		return nil, err
	}
	certificate, err := pair.TLS()
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(ca.Certificate))
	return &Client{&tls.Config{MinVersion: tls.VersionTLS13, RootCAs: roots, Certificates: []tls.Certificate{certificate}}}, err
}

type operation func(context.Context, *clientv3.Client) error

func (c *Client) with(ctx context.Context, address netip.Addr, timeout time.Duration, use operation) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// etcd's client would keep dialling until the deadline, and hide why.
	conn, err := (&tls.Dialer{Config: c.tls}).DialContext(ctx, "tcp", netip.AddrPortFrom(address, ClientPort).String())
	if err != nil {
		return err
	}
	_ = conn.Close()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{ClientURL(address)}, TLS: c.tls, Logger: zap.NewNop(), Context: ctx})
	if err != nil {
		return err
	}
	defer client.Close()
	return use(ctx, client)
}

// probeResult is one host's status and its list of members.
type probeResult struct {
	status  *clientv3.StatusResponse
	members *clientv3.MemberListResponse
	quota   int64
	err     error
}

func (r probeResult) isLeader() bool { return r.status.Leader == r.status.Header.MemberId }

func (r probeResult) supersedes(other probeResult) bool {
	return r.isLeader() && (!other.isLeader() || r.status.RaftTerm > other.status.RaftTerm)
}

func (c *Client) probe(ctx context.Context, host Host) (r probeResult) {
	r.err = c.with(ctx, host.Address, probeTimeout, func(ctx context.Context, client *clientv3.Client) (err error) {
		r.status, err = client.Status(ctx, ClientURL(host.Address))
		if err != nil {
			return err
		}
		if !r.status.IsLearner {
			r.members, err = client.MemberList(ctx, clientv3.WithSerializable())
		}
		r.quota = r.status.DbSizeQuota
		if r.quota == 0 {
			r.quota = c.quotaMetric(ctx, host.Address)
		}
		return err
	})
	return r
}

// Members asks every host, and uses the leader's list where there is a leader.
func (c *Client) Members(ctx context.Context, hosts []Host) (Members, error) {
	results := make([]probeResult, len(hosts))
	var probes sync.WaitGroup
	for i, host := range hosts {
		probes.Go(func() { results[i] = c.probe(ctx, host) })
	}
	probes.Wait()

	var best *probeResult
	cause := errors.New("there are no machines")
	for i, r := range results {
		if r.err != nil {
			cause = r.err
		} else if r.members != nil && (best == nil || r.supersedes(*best)) {
			best = &results[i]
		}
	}
	if best == nil {
		return nil, fmt.Errorf("no member of etcd answers: %w", cause)
	}
	var members Members
	for _, listed := range best.members.Members {
		member := Member{ID: listed.ID, Name: listed.Name, Learner: listed.IsLearner}
		if peer, err := url.Parse(listed.PeerURLs[0]); err == nil {
			member.Address, _ = netip.ParseAddr(peer.Hostname())
			if volume, named := strings.CutSuffix(peer.Hostname(), "."+Domain); named {
				member.Volume = volume
			}
		}
		if i := slices.IndexFunc(hosts, func(h Host) bool { return h.runs(member) }); i >= 0 {
			member.Address = hosts[i].Address
		}
		for _, r := range results {
			if r.err == nil && r.status.Header.MemberId == listed.ID {
				member.Healthy = best.isLeader() && r.status.Leader == best.status.Leader
				member.Leader = member.Healthy && r.isLeader()
				member.Version = r.status.Version
				member.Size, member.SizeInUse = r.status.DbSize, r.status.DbSizeInUse
				member.Quota = r.quota
				member.Alarms = alarmsIn(r.status.Errors)
				member.Revision = r.status.Header.Revision
			}
		}
		members = append(members, member)
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Name, b.Name), a.Address.Compare(b.Address)) })
	return members, nil
}

// Apply runs a step through the leader, or a Defragment on its own member. self is the host
// that an AddLearner is for.
func (c *Client) Apply(ctx context.Context, members Members, step Step, self Host) error {
	i := slices.IndexFunc(members, func(m Member) bool { return m.Leader })
	if i < 0 {
		return errors.New("etcd has no leader")
	}
	address, timeout := members[i].Address, changeTimeout
	switch step.Action {
	case Compact:
		timeout = ReclaimTimeout
	case Defragment:
		address, timeout = step.Member.Address, ReclaimTimeout
	}
	err := c.with(ctx, address, timeout, func(ctx context.Context, client *clientv3.Client) (err error) {
		switch step.Action {
		case AddLearner:
			_, err = client.MemberAddAsLearner(ctx, []string{self.PeerURL()})
		case Promote:
			_, err = client.MemberPromote(ctx, step.Member.ID)
		case MoveLeader:
			_, err = client.MoveLeader(ctx, step.Member.ID)
		case Remove:
			_, err = client.MemberRemove(ctx, step.Member.ID)
		case Compact:
			err = compact(ctx, client)
		case Defragment:
			_, err = client.Defragment(ctx, ClientURL(address))
		case Disarm:
			err = disarm(ctx, client, NoSpace)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("etcd failed to %s: %w", step.Action, err)
	}
	return nil
}

// Snapshot streams a healthy voter's database. Without a quorum it takes any that answers, since
// that may be the last copy there is.
func (c *Client) Snapshot(ctx context.Context, members Members, to io.Writer) (version string, err error) {
	rank := func(m Member) int {
		switch {
		case m.Leader:
			return 0
		case m.healthyVoter():
			return 1
		case m.Version != "" && !m.Learner:
			return 2
		}
		return 3
	}
	source := slices.MinFunc(members, func(a, b Member) int { return rank(a) - rank(b) })
	return source.Version, c.with(ctx, source.Address, time.Hour, func(ctx context.Context, client *clientv3.Client) error {
		stream, err := client.Snapshot(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		_, err = io.Copy(to, stream)
		return err
	})
}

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
		if value, found := strings.CutPrefix(lines.Text(), "etcd_server_quota_backend_bytes "); found {
			quota, _ := strconv.ParseFloat(value, 64)
			return int64(quota)
		}
	}
	return 0
}
