//go:build linux

package supervisor

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider/local/localnode"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/internal/retry"
)

const (
	// minLifetime limits how often a machine that stops at once is restarted.
	minLifetime         = 5 * time.Second
	consolePollInterval = 200 * time.Millisecond
)

// fillGroups launches the machines that groups lack. The caller holds mu.
func (s *supervisor) fillGroups() {
	for _, g := range s.Groups {
		g.Failure = ""
		for s.members(g) < g.Desired {
			address, free := s.nextAddress()
			if !free {
				g.Failure = fmt.Sprintf("every address of %s is in use", s.config.Subnet)
				break
			}
			id := strings.ToLower(rand.Text()[:10])
			m := &instance{
				Machine: nodegroup.Machine{
					ID: "m-" + id, Node: g.Name + "-" + id[:6], Group: g.Name, Address: address,
					Revision: g.Revision, State: nodegroup.Pending, Started: time.Now(),
				},
				Role: g.Role, UserData: g.UserData, Credential: []byte(rand.Text()),
			}
			s.Machines = append(s.Machines, m)
			s.LastAddress = address
			s.manage(m)
		}
	}
}

func (s *supervisor) nextAddress() (netip.Addr, bool) {
	subnet, address := s.config.Subnet, s.LastAddress
	for range 1 << (32 - subnet.Bits()) {
		// The last address is the broadcast one.
		address = address.Next()
		if !subnet.Contains(address.Next()) {
			address = vnet.Gateway(subnet).Next()
		}
		if !slices.ContainsFunc(s.Machines, func(m *instance) bool { return m.Address == address }) {
			return address, true
		}
	}
	return netip.Addr{}, false
}

// manage runs a machine until it is terminated. The caller holds mu, and stores the state before unlocking.
func (s *supervisor) manage(m *instance) {
	ctx, stop := context.WithCancel(s.ctx)
	m.stop = stop
	if m.State == nodegroup.Terminating {
		stop()
	}
	go func() {
		defer stop()
		crashed := s.keepRunning(ctx, m)
		if s.ctx.Err() == nil {
			s.destroy(m, crashed)
		}
	}()
}

// keepRunning returns when the machine is terminated, or has died and should be replaced.
func (s *supervisor) keepRunning(ctx context.Context, m *instance) (crashed bool) {
	s.mu.Lock()
	state, init := m.State, m.Process
	s.mu.Unlock()
	if state == nodegroup.Dead {
		return true
	}
	if socket, err := listenUnix(filepath.Join(s.host.Machine(m.ID).SocketDir(), localnode.SocketName)); err == nil {
		go serve(ctx, socket, s.nodeRoutes(m)) //nolint:errcheck // the machine's agent reports it
	} else {
		log.Printf("%s: %v", m.Node, err)
	}

	for running := state == nodegroup.Running; ctx.Err() == nil; running = false {
		earliestRestart := time.After(minLifetime)
		var err error
		if !running {
			init, err = s.start(m)
		}
		if err == nil {
			waitForExit(ctx, init)
		}
		if ctx.Err() != nil {
			break
		}
		// Only a worker that is known to have crashed is replaced. Other disks may hold etcd's data.
		restart := !reapCrashed(init) || err != nil || m.Role != nodegroup.Worker
		log.Printf("%s has stopped (restarting: %t, error: %v)", m.Node, restart, err)
		s.edit(m, func() {
			m.State = nodegroup.Dead
			m.Boot = nodegroup.BootStatus{}
			if restart {
				m.State = nodegroup.Pending
			}
			if err != nil {
				m.Boot.Failure = err.Error()
			}
		})
		select {
		case <-earliestRestart:
		case <-ctx.Done():
		}
		if !restart {
			return true
		}
	}
	return false
}

// edit changes a machine, unless it has been terminated meanwhile.
func (s *supervisor) edit(m *instance, edit func()) {
	// A failure to store is logged, and the next change stores everything.
	_ = s.change(func() error {
		if m.State != nodegroup.Terminating {
			edit()
		}
		return nil
	})
}

func (s *supervisor) start(m *instance) (process.ID, error) {
	vm := s.host.Machine(m.ID)
	s.mu.Lock()
	seed := machine.Seed{Hostname: m.Node, Address: m.Address, Resolver: vnet.Gateway(s.config.Subnet), UserData: m.UserData}
	s.mu.Unlock()
	if err := vm.Format(seed); err != nil {
		return process.ID{}, err
	}
	started := time.Now()
	init, err := vm.Start(s.ctx, m.Node, m.Role, func(pid int) error { return s.network.Attach(pid, m.link(), m.Address) })
	if err != nil {
		return init, errors.Join(err, vm.Stop(s.ctx))
	}
	s.edit(m, func() {
		m.resetBoot(nodegroup.Running, started)
		m.Process = init
	})
	return init, nil
}

// waitForExit falls back on polling, since a failure to wait for a process does not mean that it has exited.
func waitForExit(ctx context.Context, init process.ID) {
	for init.Wait(ctx) != nil && ctx.Err() == nil && !init.Ended() {
		retry.Sleep(ctx, time.Second)
	}
}

// reapCrashed reaps a machine's first process, and reports whether it is known not to have
// asked for a reboot, which the kernel shows as SIGHUP. Only its own supervisor can know.
func reapCrashed(init process.ID) bool {
	if !init.InProcessTable() {
		return false
	}
	var status unix.WaitStatus
	pid, _ := unix.Wait4(init.PID, &status, unix.WNOHANG, nil)
	return pid == init.PID && status.Signal() != unix.SIGHUP
}

// destroy removes a machine's processes, link and files, and only then its record.
func (s *supervisor) destroy(m *instance, crashed bool) {
	vm := s.host.Machine(m.ID)
	s.mu.Lock()
	init := m.Process
	s.mu.Unlock()
	remove := func() error {
		if err := vm.Stop(s.ctx); err != nil {
			return err
		}
		if crashed {
			if err := vm.ArchiveDisk(m.Node); err != nil {
				return err
			}
		}
		return errors.Join(s.network.Detach(m.link()), vm.Destroy(s.ctx))
	}
	for err := remove(); err != nil; err = remove() {
		log.Printf("removing %s: %v", m.Node, err)
		if !retry.Sleep(s.ctx, minLifetime) {
			return
		}
	}
	if init.PID != 0 && !crashed {
		waitForExit(s.ctx, init)
		reapCrashed(init)
	}
	_ = s.change(func() error {
		s.Machines = slices.DeleteFunc(s.Machines, func(other *instance) bool { return other == m })
		return nil
	})
}

// followConsoles reads the consoles of machines that are booting, and sleeps while none is.
func (s *supervisor) followConsoles() {
	for {
		var tick <-chan time.Time
		s.mu.Lock()
		for _, m := range s.Machines {
			if m.State != nodegroup.Running || m.Boot.Done {
				continue
			}
			before := m.Boot
			m.Boot = boot.ReadConsole(s.host.Machine(m.ID).Console())
			if m.Boot != before {
				s.notifyWatchers()
			}
			tick = time.After(consolePollInterval)
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-s.ctx.Done():
			return
		case <-tick:
		case <-changed:
		}
	}
}
