package metalnode

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider/metal/quorum"
	"github.com/drover-project/drover/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rack is three keepers on loopback, and the platform of a host of each role.
type rack struct {
	operator  *quorum.Store
	platforms map[nodegroup.Role]*Platform
	keepers   []*hostDaemon
	stops     []context.CancelFunc
}

func newRack(t *testing.T) *rack {
	ctx, dir := t.Context(), t.TempDir()
	r := &rack{platforms: map[nodegroup.Role]*Platform{}}
	var members []quorum.Member
	var peers []quorum.Peer
	var listeners []net.Listener
	var port uint16
	for i := range 3 {
		name, address := fmt.Sprint("cp", i), netip.AddrFrom4([4]byte{127, 0, 0, byte(11 + i)})
		must(t, errors.Join(os.MkdirAll(filepath.Join(dir, name, "files"), 0o700), os.WriteFile(filepath.Join(dir, name, "id"), []byte(name+" shop\n"), 0o600)))
		listener, err := net.Listen("tcp", netip.AddrPortFrom(address, port).String())
		must(t, err)
		port, listeners = uint16(listener.Addr().(*net.TCPAddr).Port), append(listeners, listener)
		members, peers = append(members, quorum.Member{ID: name, Host: name, Address: address}), append(peers, quorum.Peer{Host: name, Replica: quorum.Disk(filepath.Join(dir, name))})
	}
	r.operator = &quorum.Store{
		Cluster: "shop", Peers: func([]quorum.Member) []quorum.Peer { return peers },
		Bootstrap: func(context.Context) ([]quorum.Member, error) { return members, nil },
	}
	keys, err := pki.NewKeys()
	must(t, errors.Join(err, keys.Save(ctx, r.operator)))
	roster := Registry{VirtualIP: netip.MustParseAddr("192.0.2.10")}
	credentials := map[nodegroup.Role]Credential{}
	for _, role := range []nodegroup.Role{nodegroup.ControlPlane, nodegroup.Etcd, nodegroup.Worker} {
		public, private, _ := ed25519.GenerateKey(nil)
		machine := nodegroup.Machine{ID: "h-" + string(role), Node: string(role), State: nodegroup.Running}
		roster.Members = append(roster.Members, Member{Machine: machine, Role: role, Key: public})
		credentials[role] = Credential{machine, private, []netip.Addr{members[0].Address}}
	}
	_, err = store.Write(ctx, r.operator, RegistryKey, roster, store.Always)
	must(t, err)
	program := filepath.Join(dir, "program")
	must(t, errors.Join(os.WriteFile(program, []byte("program"), 0o600), r.operator.Upload(ctx, store.BlobKey("1"), program)))
	for i, listener := range listeners {
		// A write need not wait for the last replica.
		must(t, r.operator.Repair(ctx, peers[i].Replica.(quorum.Disk)))
		k, err := newHostDaemon(ctx, peers[i].Replica.(quorum.Disk), port)
		must(t, err)
		r.keepers = append(r.keepers, k)
		serving, stop := context.WithCancel(ctx)
		done := make(chan struct{})
		go func() { _ = k.serve(serving, listener); close(done) }()
		r.stops = append(r.stops, func() { stop(); <-done })
	}
	for role, credential := range credentials {
		config := boot.Config{Role: role, JoinCA: keys.Join.Certificate}
		r.platforms[role], err = newPlatform(ctx, config, credential, peers[2].Replica.(quorum.Disk), filepath.Join(dir, string(role)), port)
		must(t, err)
	}
	return r
}

func TestEachRoleReachesOnlyItsPartOfTheStore(t *testing.T) {
	r, ctx := newRack(t), t.Context()
	_, err := r.platforms[nodegroup.ControlPlane].Store().Put(ctx, store.EtcdBootstrapKey, []byte("{}"), store.IfAbsent)
	must(t, err)
	for _, c := range []struct {
		key                   string
		worker, etcd, changes bool
	}{
		{store.BlobKey("1"), true, true, false}, {store.EtcdKeysKey, false, true, false}, {store.EtcdBootstrapKey, false, true, true},
		{key: "keys/cluster.json"}, {key: "public/../keys/cluster.json"}, {key: RegistryKey},
	} {
		for role, reads := range map[nodegroup.Role]bool{nodegroup.Worker: c.worker, nodegroup.Etcd: c.etcd} {
			backend := r.platforms[role].Store()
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
	if _, err := r.platforms[nodegroup.Etcd].Store().Put(ctx, store.EtcdBootstrapKey, nil, store.IfAbsent); !errors.Is(err, store.ErrConflict) {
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

func TestAWorkerOutlivesTheOnlyKeeperThatItWasToldOf(t *testing.T) {
	r := newRack(t)
	for range 2 {
		stream, err := r.platforms[nodegroup.Worker].Store().Open(t.Context(), store.BlobKey("1"))
		must(t, err)
		if data, err := io.ReadAll(stream); string(data) != "program" || errors.Join(err, stream.Close()) != nil {
			t.Errorf("read %q, %v", data, err)
		}
		r.stops[0]()
	}
}

func TestAProofIsForOneClaimAndEndsWithItsMembership(t *testing.T) {
	r, ctx := newRack(t), t.Context()
	control, worker, claim := r.platforms[nodegroup.ControlPlane], r.platforms[nodegroup.Worker], join.Claim{Binding: []byte("session"), Key: []byte("key")}
	proof, err := worker.Prove(ctx, claim)
	must(t, err)
	if machine, err := control.Verify(ctx, claim, proof); err != nil || machine.Node != "worker" {
		t.Errorf("it proves %+v, %v", machine, err)
	}
	posing := *worker
	posing.credential.Machine.ID = "h-etcd"
	forged, _ := posing.Prove(ctx, claim)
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

func TestAKeeperLearnsThatItWasDroppedInItsAbsence(t *testing.T) {
	r, ctx := newRack(t), t.Context()
	reachable := r.operator.Peers(nil)[:2]
	operator := &quorum.Store{Cluster: "shop", Peers: func([]quorum.Member) []quorum.Peer { return reachable }}
	must(t, operator.SetMembers(ctx, r.operator.Latest().Members[:2]))
	for i, k := range r.keepers {
		if must(t, k.store.Repair(ctx, k.local.Load().disk)); k.removedFromCluster() != (i == 2) {
			t.Errorf("cp%d: dropped is %t", i, k.removedFromCluster())
		}
	}
}

func TestElection(t *testing.T) {
	now := time.Now()
	low, self, high := netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
	for name, c := range map[string]struct {
		holding   int64
		other     candidate
		cutOff    bool
		vacantFor time.Duration
		hold      bool
	}{
		"the lowest takes a vacancy at once":     {other: candidate{high, now, 0}, hold: true},
		"the next waits for it":                  {other: candidate{low, now, 0}},
		"but not for ever":                       {other: candidate{low, now, 0}, vacantFor: 2 * time.Second, hold: true},
		"a holder is not unseated":               {other: candidate{high, now, 5}, vacantFor: time.Hour},
		"nor by a lower address":                 {holding: 5, other: candidate{low, now, 0}, hold: true},
		"a slow holder keeps it":                 {other: candidate{high, now.Add(-3 * time.Second), 5}},
		"a silent holder loses it":               {other: candidate{low, now.Add(-5 * time.Second), 5}, hold: true},
		"a stopped holder loses it at once":      {other: candidate{address: low}, hold: true},
		"a host that is cut off takes nothing":   {other: candidate{address: low}, cutOff: true},
		"a holder outlasts an outage of the API": {holding: 5, other: candidate{low, now, 0}, cutOff: true, hold: true},
		"of two holders the newer yields":        {holding: 6, other: candidate{high, now, 5}},
		"and the older stays":                    {holding: 5, other: candidate{low, now, 6}, hold: true},
	} {
		if hold, _ := shouldHold(candidate{address: self, holdsSince: c.holding}, []candidate{c.other}, !c.cutOff, c.vacantFor, now); hold != c.hold {
			t.Errorf("%s: hold is %t", name, hold)
		}
	}
}

func TestAHushReachesEveryKeeper(t *testing.T) {
	r := newRack(t)
	resume := r.platforms[nodegroup.ControlPlane].Hush(t.Context())
	for _, on := range []bool{true, false} {
		// On a busy machine a call can outlast its caller's patience.
		for tries := 0; slices.ContainsFunc(r.keepers, func(k *hostDaemon) bool { return (k.pause.Load() != 0) != on }); tries++ {
			if tries == 10 {
				t.Fatalf("the hush is not %t everywhere", on)
			} else if on {
				r.platforms[nodegroup.ControlPlane].Hush(t.Context())
			} else {
				resume()
			}
		}
	}
}

func TestAHushHoldsRequestsUntilItIsLiftedOrRunsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var h trafficPause
		for _, want := range []time.Duration{time.Second, maxPause} {
			h.set(true)
			if want < maxPause {
				time.AfterFunc(want, func() { h.set(false) })
			}
			began := time.Now()
			if data, _ := io.ReadAll(pausableReader{strings.NewReader("request"), &h}); string(data) != "request" || time.Since(began).Round(time.Second) != want {
				t.Errorf("read %q after %s, want it after %s", data, time.Since(began), want)
			}
		}
	})
}
