package metalnode

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/s3test"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// testCluster is three daemons on loopback, and the platform of a host of each role.
type testCluster struct {
	operator store.Backend
	// replicas is the operator's store, unless that is a bucket.
	replicas  *quorum.Store
	hosts     []hostConfig
	platforms map[nodegroup.Role]*Platform
	daemons   []*hostDaemon
	stops     []context.CancelFunc
}

func newTestCluster(t *testing.T) *testCluster { return startCluster(t, nil) }

// onBothStores runs a test on the replicated store, and on a bucket.
func onBothStores(t *testing.T, test func(*testing.T, *testCluster)) {
	t.Run("replicated", func(t *testing.T) { test(t, newTestCluster(t)) })
	t.Run("bucket", func(t *testing.T) { test(t, startCluster(t, s3test.Start(t))) })
}

func writeJSON[T any](t *testing.T, path string, value T) {
	data, err := json.Marshal(value)
	must(t, err)
	must(t, os.WriteFile(path, data, 0o600))
}

func newHostConfig(t *testing.T, port uint16) hostConfig {
	dir := t.TempDir()
	return hostConfig{
		replica: quorum.Disk(dir + "/store"), credential: dir + "/credential", port: port,
		bucketAccess: dir + "/bucket", bucketCache: dir + "/cache", daemonAddresses: dir + "/daemons",
	}
}

var testBucket = spec.Bucket{Name: s3test.Bucket, Prefix: "shop.drover/", Region: awsdouble.Region}

func accessTo(server *s3test.Server, user awsdouble.Credentials) BucketAccess {
	bucket := testBucket
	bucket.Endpoint = server.URL
	return BucketAccess{bucket, user.AccessKeyID, user.SecretAccessKey}
}

// startCluster uses the replicated store if server is nil.
func startCluster(t *testing.T, server *s3test.Server) *testCluster {
	ctx := t.Context()
	r := &testCluster{platforms: map[nodegroup.Role]*Platform{}}
	registry := Registry{VirtualIP: netip.MustParseAddr("192.0.2.10")}
	var members []quorum.Member
	var listeners []net.Listener
	var port uint16
	roles := append(slices.Repeat([]nodegroup.Role{nodegroup.ControlPlane}, 3), nodegroup.Etcd, nodegroup.Worker)
	for i, role := range roles {
		name := string(role)
		address := netip.AddrFrom4([4]byte{127, 0, 0, byte(11 + i)})
		if role == nodegroup.ControlPlane {
			name = fmt.Sprint("cp", i)
			listener, err := net.Listen("tcp", netip.AddrPortFrom(address, port).String())
			must(t, err)
			port = uint16(listener.Addr().(*net.TCPAddr).Port)
			listeners = append(listeners, listener)
			members = append(members, quorum.Member{ID: name, Host: name, Address: address})
		}
		public, private, _ := ed25519.GenerateKey(nil)
		machine := nodegroup.Machine{ID: "h-" + name, Node: name, Address: address, State: nodegroup.Running}
		registry.Members = append(registry.Members, Member{Machine: machine, Role: role, Key: public})
		r.hosts = append(r.hosts, newHostConfig(t, port))
		writeJSON(t, r.hosts[i].credential, Credential{machine, private, []netip.Addr{members[0].Address}})
	}
	if server == nil {
		r.useReplicas(t, members)
	} else {
		r.useBucket(t, server)
	}

	keys, err := pki.NewKeys()
	must(t, err)
	must(t, keys.Save(ctx, r.operator))
	_, err = store.Write(ctx, r.operator, RegistryKey, registry, store.Always)
	must(t, err)
	program := filepath.Join(t.TempDir(), "program")
	must(t, os.WriteFile(program, []byte("program"), 0o600))
	must(t, r.operator.Upload(ctx, store.BlobKey("1"), program))
	for i, listener := range listeners {
		if server == nil {
			// A write need not wait for the last replica.
			must(t, r.replicas.Repair(ctx, r.hosts[i].replica))
		}
		daemon, err := newHostDaemon(ctx, r.hosts[i])
		must(t, err)
		r.serve(t, daemon, listener)
	}
	for i, member := range registry.Members {
		r.platforms[member.Role], err = newPlatform(ctx, boot.Config{Role: member.Role, JoinCA: keys.Join.Certificate}, r.hosts[i])
		must(t, err)
	}
	return r
}

func (r *testCluster) useReplicas(t *testing.T, members []quorum.Member) {
	var peers []quorum.Peer
	for i, member := range members {
		dir := string(r.hosts[i].replica)
		must(t, os.MkdirAll(filepath.Join(dir, "files"), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, "id"), []byte(member.ID+" shop\n"), 0o600))
		peers = append(peers, quorum.Peer{Host: member.Host, Replica: r.hosts[i].replica})
	}
	r.replicas = &quorum.Store{
		Cluster: "shop", Peers: func([]quorum.Member) []quorum.Peer { return peers },
		Bootstrap: func(context.Context) ([]quorum.Member, error) { return members, nil },
	}
	r.operator = r.replicas
}

func (r *testCluster) useBucket(t *testing.T, server *s3test.Server) {
	r.operator = server.Open(testBucket.Prefix)
	for _, host := range r.hosts[:3] {
		writeJSON(t, host.bucketAccess, accessTo(server, server.NewUser()))
	}
}

func (r *testCluster) serve(t *testing.T, daemon *hostDaemon, listener net.Listener) {
	ctx, stop := context.WithCancel(t.Context())
	var serving sync.WaitGroup
	serving.Go(func() { _ = daemon.serve(ctx, listener) })
	r.daemons = append(r.daemons, daemon)
	r.stops = append(r.stops, func() {
		stop()
		serving.Wait()
	})
}

func TestEachRoleReachesOnlyItsPartOfTheStore(t *testing.T) { onBothStores(t, testAccessByRole) }

func testAccessByRole(t *testing.T, r *testCluster) {
	ctx := t.Context()
	_, err := r.platforms[nodegroup.ControlPlane].store.Put(ctx, store.EtcdBootstrapKey, []byte("{}"), store.IfAbsent)
	must(t, err)
	for _, c := range []struct {
		key                   string
		worker, etcd, changes bool
	}{
		{store.BlobKey("1"), true, true, false}, {store.EtcdKeysKey, false, true, false}, {store.EtcdBootstrapKey, false, true, true},
		{key: "keys/cluster.json"}, {key: "public/../keys/cluster.json"}, {key: RegistryKey},
	} {
		for role, reads := range map[nodegroup.Role]bool{nodegroup.Worker: c.worker, nodegroup.Etcd: c.etcd} {
			backend := r.platforms[role].store
			data, version, getErr := backend.Get(ctx, c.key)
			stream, openErr := backend.Open(ctx, c.key)
			if openErr == nil {
				must(t, stream.Close())
			}
			_, putErr := backend.Put(ctx, c.key, data, version)
			if (getErr == nil) != reads || (openErr == nil) != reads || (putErr == nil) != (c.changes && role == nodegroup.Etcd) {
				t.Errorf("%s, %s: get %v, open %v, put %v", role, c.key, getErr, openErr, putErr)
			}
		}
	}
	if _, err := r.platforms[nodegroup.Etcd].store.Put(ctx, store.EtcdBootstrapKey, nil, store.IfAbsent); !errors.Is(err, store.ErrConflict) {
		t.Errorf("a second creation returned %v", err)
	}
	worker := r.platforms[nodegroup.Worker].remote
	if _, err := (remoteReplica{worker.daemonClient, worker.fallback[0]}).Vote(ctx, quorum.Request{}); !errors.Is(err, nodegroup.ErrDenied) {
		t.Errorf("a worker that asks for a replica gets %v", err)
	}
	if _, err := worker.machines(ctx); !errors.Is(err, nodegroup.ErrDenied) {
		t.Errorf("a worker that asks for the machines gets %v", err)
	}
}

func TestAWorkerUsesOtherDaemonsWhenTheOneInItsCredentialStops(t *testing.T) {
	onBothStores(t, testDaemonFailover)
}

func testDaemonFailover(t *testing.T, r *testCluster) {
	for range 2 {
		stream, err := r.platforms[nodegroup.Worker].store.Open(t.Context(), store.BlobKey("1"))
		must(t, err)
		if data, err := io.ReadAll(stream); string(data) != "program" || errors.Join(err, stream.Close()) != nil {
			t.Errorf("read %q, %v", data, err)
		}
		r.stops[0]()
	}
}

func TestAProofIsRefusedIfForgedReplayedOrFromARemovedHost(t *testing.T) { onBothStores(t, testProofs) }

func testProofs(t *testing.T, r *testCluster) {
	ctx := t.Context()
	control, worker := r.platforms[nodegroup.ControlPlane], r.platforms[nodegroup.Worker]
	claim := join.Claim{Binding: []byte("session"), Key: []byte("key")}
	proof, err := worker.Prove(ctx, claim)
	must(t, err)
	if machine, err := control.Verify(ctx, claim, proof); err != nil || machine.Node != "worker" {
		t.Errorf("it proves %+v, %v", machine, err)
	}
	forger := *worker
	forger.credential.Machine.ID = "h-etcd"
	forged, _ := forger.Prove(ctx, claim)
	_, forgedErr := control.Verify(ctx, claim, forged)
	_, replayErr := control.Verify(ctx, join.Claim{Binding: []byte("another"), Key: claim.Key}, proof)
	_, err = store.Write(ctx, r.operator, RegistryKey, Registry{}, store.Always)
	must(t, err)
	_, removedErr := control.Verify(ctx, claim, proof)
	for _, err := range []error{forgedErr, replayErr, removedErr} {
		if !errors.Is(err, join.ErrRefused) {
			t.Errorf("got %v, want a refusal", err)
		}
	}
}

func TestADaemonNoticesThatItWasRemovedWhileUnreachable(t *testing.T) {
	r, ctx := newTestCluster(t), t.Context()
	reachable := r.replicas.Peers(nil)[:2]
	operator := &quorum.Store{Cluster: "shop", Peers: func([]quorum.Member) []quorum.Peer { return reachable }}
	must(t, operator.SetMembers(ctx, r.replicas.Latest().Members[:2]))
	for i, k := range r.daemons {
		must(t, k.store.sync(ctx))
		if removed := k.store.local(ctx).removed; removed != (i == 2) {
			t.Errorf("cp%d: removed is %t", i, removed)
		}
	}
}

func TestADaemonStartsFromItsCacheWhileTheBucketIsDown(t *testing.T) {
	server := s3test.Start(t)
	r := startCluster(t, server)
	server.Close()
	daemon, err := newHostDaemon(t.Context(), r.hosts[0])
	must(t, err)
	local := daemon.store.local(t.Context())
	if !local.Registry.VirtualIP.IsValid() || len(local.Daemons) != 3 || local.Daemons[0].ID != local.SelfID {
		t.Errorf("host %s has the virtual IP %s and the daemons %v", local.SelfID, local.Registry.VirtualIP, local.Daemons)
	}
	if info, err := os.Stat(r.hosts[0].bucketCache); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the cache is %v, %v", info, err)
	}
}

func TestADaemonFollowsTheRegistryAndNewCredentialsWithoutARestart(t *testing.T) {
	server := s3test.Start(t)
	r, ctx := startCluster(t, server), t.Context()
	writeJSON(t, r.hosts[0].bucketAccess, accessTo(server, awsdouble.Credentials{AccessKeyID: "revoked", SecretAccessKey: "revoked"}))
	if err := r.daemons[0].store.sync(ctx); !errors.Is(err, nodegroup.ErrDenied) {
		t.Errorf("with revoked credentials, sync returned %v", err)
	}
	writeJSON(t, r.hosts[0].bucketAccess, accessTo(server, server.NewUser()))
	_, err := store.Write(ctx, r.operator, RegistryKey, Registry{}, store.Always)
	must(t, err)
	must(t, r.daemons[0].store.sync(ctx))
	if _, _, err := r.platforms[nodegroup.Worker].store.Get(ctx, store.BlobKey("1")); !errors.Is(err, nodegroup.ErrDenied) {
		t.Errorf("a removed worker gets %v", err)
	}
}

func TestElection(t *testing.T) {
	now := time.Now()
	low := netip.MustParseAddr("192.0.2.1")
	self := netip.MustParseAddr("192.0.2.2")
	high := netip.MustParseAddr("192.0.2.3")
	for name, c := range map[string]struct {
		holding     int64
		other       candidate
		partitioned bool
		vacantFor   time.Duration
		hold        bool
	}{
		"the lowest takes a vacancy at once":     {other: candidate{high, now, 0}, hold: true},
		"the next waits for the lowest":          {other: candidate{low, now, 0}},
		"the next takes it after a delay":        {other: candidate{low, now, 0}, vacantFor: 2 * time.Second, hold: true},
		"a held address is not taken":            {other: candidate{high, now, 5}, vacantFor: time.Hour},
		"a holder ignores a lower address":       {holding: 5, other: candidate{low, now, 0}, hold: true},
		"a slow holder keeps it":                 {other: candidate{high, now.Add(-3 * time.Second), 5}},
		"a silent holder loses it":               {other: candidate{low, now.Add(-5 * time.Second), 5}, hold: true},
		"a stopped holder loses it at once":      {other: candidate{address: low}, hold: true},
		"a partitioned host takes nothing":       {other: candidate{address: low}, partitioned: true},
		"a holder outlasts an outage of the API": {holding: 5, other: candidate{low, now, 0}, partitioned: true, hold: true},
		"of two holders the newer yields":        {holding: 6, other: candidate{high, now, 5}},
		"of two holders the older stays":         {holding: 5, other: candidate{low, now, 6}, hold: true},
	} {
		hold, _ := shouldHold(candidate{address: self, holdsSince: c.holding}, []candidate{c.other}, !c.partitioned, c.vacantFor, now)
		if hold != c.hold {
			t.Errorf("%s: hold is %t", name, hold)
		}
	}
}

func TestAPauseReachesEveryDaemon(t *testing.T) { onBothStores(t, testPause) }

func testPause(t *testing.T, r *testCluster) {
	resume := r.platforms[nodegroup.ControlPlane].pauseAPITraffic(t.Context())
	for _, on := range []bool{true, false} {
		// On a busy machine a call can time out.
		for tries := 0; slices.ContainsFunc(r.daemons, func(k *hostDaemon) bool { return (k.pause.Load() != 0) != on }); tries++ {
			if tries == 10 {
				t.Fatalf("the pause is not %t everywhere", on)
			}
			if on {
				r.platforms[nodegroup.ControlPlane].pauseAPITraffic(t.Context())
			} else {
				resume()
			}
		}
	}
}

func TestAPauseDelaysRequestsUntilItIsEndedOrExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h trafficPause
		for _, want := range []time.Duration{time.Second, maxPause} {
			h.set(true)
			if want < maxPause {
				time.AfterFunc(want, func() { h.set(false) })
			}
			began := time.Now()
			data, _ := io.ReadAll(pausableReader{strings.NewReader("request"), &h})
			if string(data) != "request" || time.Since(began).Round(time.Second) != want {
				t.Errorf("read %q after %s, want it after %s", data, time.Since(began), want)
			}
		}
	})
}
