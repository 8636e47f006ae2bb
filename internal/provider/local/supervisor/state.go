//go:build linux

package supervisor

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/atomicwriter"

	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider/local/machine"
)

// Config is what a supervisor is told to provide.
type Config struct {
	Cluster string       `json:"cluster"`
	Subnet  netip.Prefix `json:"subnet"`
	// APIPort is where the API answers on the host's loopback.
	APIPort uint16            `json:"apiPort"`
	Egress  bool              `json:"egress"`
	Ports   map[uint16]uint16 `json:"ports,omitempty"`
	// Store is the directory that machines are served from.
	Store string `json:"store"`
	// Program is the checksum of the supervisor's executable.
	Program string `json:"program"`
}

// state is everything that a cloud would store. Only the supervisor writes it.
type state struct {
	Groups   []*group    `json:"groups"`
	Machines []*instance `json:"machines"`
	// LastAddress makes allocation round-robin, so that none is reused soon.
	LastAddress netip.Addr `json:"lastAddress,omitzero"`
}

type group struct {
	nodegroup.Group
	// Tokens are those of the latest launches.
	Tokens []string `json:"tokens,omitempty"`
}

type instance struct {
	nodegroup.Machine
	Role         nodegroup.Role `json:"role"`
	UserData     string         `json:"userData"`
	Process      process.ID     `json:"process"`
	Deregistered bool           `json:"deregistered,omitempty"`
	// Credential proves the machine's identity, and CertifiedKey is the one key that it has been used for.
	Credential   []byte `json:"credential"`
	CertifiedKey []byte `json:"spentOn,omitempty"`

	stop func()
}

func (m *instance) resetBoot(state nodegroup.State, started time.Time) {
	m.State = state
	m.Started = started
	m.Boot = nodegroup.BootStatus{}
}

// trustedLinkPrefix marks the links of the machines that may reach etcd.
const trustedLinkPrefix = "c"

// link is the name of the machine's port on the bridge, which it cannot change.
func (m *instance) link() string {
	if m.Role == nodegroup.Worker {
		return m.ID
	}
	return trustedLinkPrefix + m.ID
}

func (s *state) group(name string) (*group, error) {
	if i := slices.IndexFunc(s.Groups, func(g *group) bool { return g.Name == name }); i >= 0 {
		return s.Groups[i], nil
	}
	return nil, fmt.Errorf("group %s: %w", name, nodegroup.ErrNotFound)
}

func (s *state) machine(id string) (*instance, error) {
	if i := slices.IndexFunc(s.Machines, func(m *instance) bool { return m.ID == id }); i >= 0 {
		return s.Machines[i], nil
	}
	return nil, fmt.Errorf("machine %s: %w", id, nodegroup.ErrNotFound)
}

func (s *state) members(g *group) int {
	count := 0
	for _, m := range s.Machines {
		if m.Group == g.Name && m.State != nodegroup.Terminating {
			count++
		}
	}
	return count
}

func (s *state) inventory() nodegroup.Inventory {
	inventory := nodegroup.Inventory{At: time.Now()}
	for _, g := range s.Groups {
		inventory.Groups = append(inventory.Groups, g.Group)
	}
	for _, m := range s.Machines {
		inventory.Machines = append(inventory.Machines, m.Machine)
	}
	return inventory
}

// ReadInventory reads the groups and machines from disk, for when no supervisor is running.
func ReadInventory(host machine.Host) (nodegroup.Inventory, error) {
	s, err := readJSON[state](statePath(host))
	for _, m := range s.Machines {
		m.Boot = nodegroup.BootStatus{}
		m.LoadBalancer = nodegroup.Unhealthy
		if m.State == nodegroup.Running && m.Process.Ended() {
			m.State = nodegroup.Pending
		}
	}
	return s.inventory(), err
}

// ReadConfig returns the zero Config if there is none.
func ReadConfig(dir string) (Config, error) { return readJSON[Config](configPath(dir)) }

func configPath(dir string) string       { return filepath.Join(dir, "config.json") }
func statePath(host machine.Host) string { return filepath.Join(host.Dir, "state.json") }

// readJSON returns the zero value if there is no file.
func readJSON[T any](path string) (value T, err error) {
	if err := hostos.ReadJSON(path, &value); !errors.Is(err, os.ErrNotExist) {
		return value, err
	}
	return value, nil
}

func writeJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return atomicwriter.WriteFile(path, data, 0o600)
}
