//go:build linux

// Package supervisor emulates a cloud for one local cluster. It is a process that keeps groups at
// their size, balances traffic, and serves the store to machines by role. Machines outlive it.
package supervisor

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider/local/balancer"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/vnet"
)

// RunRoot has a directory for each local cluster that has run since the host booted.
const RunRoot = "/run/drover"

// HostOf returns where a cluster's files are.
func HostOf(cluster, dir string) machine.Host {
	return machine.Host{Cluster: cluster, Dir: dir, RunDir: filepath.Join(RunRoot, cluster)}
}

// NetworkPin holds a cluster's network namespace.
func NetworkPin(host machine.Host) string { return filepath.Join(host.RunDir, "net") }

// Socket is where drover calls the supervisor.
func Socket(host machine.Host) string { return filepath.Join(host.RunDir, "supervisor.sock") }

type supervisor struct {
	// ctx lasts as long as the process.
	ctx       context.Context
	host      machine.Host
	network   *vnet.Network
	balancers map[nodegroup.Role]*balancer.Balancer

	// services guards what Configure changes.
	services   sync.Mutex
	ports      map[uint16]openPort
	stopEgress func()

	mu     sync.Mutex
	config Config
	state
	// changed is closed, and replaced, whenever Observe would give another answer.
	changed    chan struct{}
	generation int64
}

// Run is the supervisor's process, which Start launches.
func Run(ctx context.Context, dir string) error {
	unix.CloseOnExec(lockFD)
	unix.CloseOnExec(readyFD)
	log.SetFlags(log.Ldate | log.Lmicroseconds)
	ready := os.NewFile(readyFD, "ready")
	s, listener, err := open(ctx, dir)
	if err != nil {
		fmt.Fprint(ready, err)
		return err
	}
	fmt.Fprint(ready, readyWord)
	if err := ready.Close(); err != nil {
		return err
	}
	go s.followConsoles()
	return serve(ctx, listener, s.operatorRoutes())
}

func open(ctx context.Context, dir string) (*supervisor, net.Listener, error) {
	config, err := ReadConfig(dir)
	if err != nil {
		return nil, nil, err
	}
	s := &supervisor{
		ctx: ctx, host: HostOf(config.Cluster, dir), config: config, ports: map[uint16]openPort{},
		changed: make(chan struct{}), generation: time.Now().UnixNano(),
	}
	self, err := process.Find(os.Getpid())
	if err != nil {
		return nil, nil, err
	}
	err = errors.Join(writeJSON(processPath(s.host), self), os.Chdir(dir),
		// Mounts made here do not propagate to the host, but the host's unmounts propagate here.
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""),
		// A machine's exit status tells a reboot from a crash.
		unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0))
	if err != nil {
		return nil, nil, err
	}
	unix.Umask(0o022)
	s.state, err = readJSON[state](statePath(s.host))
	if err != nil {
		return nil, nil, err
	}
	s.network, err = vnet.Open(NetworkPin(s.host))
	if err != nil {
		return nil, nil, err
	}
	if err := s.network.RestrictPorts(trustedLinkPrefix, etcd.ClientPort, etcd.PeerPort); err != nil {
		return nil, nil, err
	}
	if err := s.startBalancers(); err != nil {
		return nil, nil, err
	}
	if err := s.configure(config); err != nil {
		return nil, nil, err
	}
	listener, err := listenUnix(Socket(s.host))
	if err != nil {
		return nil, nil, err
	}
	err = s.change(func() error {
		for _, m := range s.Machines {
			// It stopped while no supervisor ran, as in a reboot of the host, so it restarts with its disk.
			if m.State == nodegroup.Running && m.Process.Ended() {
				m.resetBoot(nodegroup.Pending, time.Now())
			}
			s.manage(m)
		}
		return nil
	})
	return s, listener, err
}

// change edits the state, applies it to machines and load balancers, and stores it.
func (s *supervisor) change(edit func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := edit(); err != nil {
		return err
	}
	s.fillGroups()
	s.updateBalancers()
	s.notifyWatchers()
	if err := writeJSON(statePath(s.host), s.state); err != nil {
		log.Printf("storing the state: %v", err)
		return err
	}
	return nil
}

// notifyWatchers wakes the Watch calls. The caller holds mu.
func (s *supervisor) notifyWatchers() {
	s.generation++
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *supervisor) cursor() string { return strconv.FormatInt(s.generation, 36) }

func listenUnix(path string) (net.Listener, error) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.RemoveAll(path)); err != nil {
		return nil, err
	}
	return net.Listen("unix", path)
}

func serve(ctx context.Context, listener net.Listener, routes http.Handler) error {
	server := &http.Server{Handler: routes, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
