//go:build linux

package podnet

import (
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// StaleSandboxes lists the ids of the pod sandboxes whose addresses are outside the node's subnet.
func StaleSandboxes() ([]string, error) { return staleSandboxes(cniConfigPath, allocationsDir) }

func staleSandboxes(config, allocations string) (ids []string, err error) {
	subnet, _, err := readCNIConfig(config)
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	entries, _ := os.ReadDir(allocations) // there is no folder before the first pod
	for _, entry := range entries {
		address, err := netip.ParseAddr(entry.Name())
		if err != nil || subnet.Contains(address) {
			continue
		}
		// The file has the sandbox's id and then its interface, unless the pod has just ended.
		text, _ := os.ReadFile(filepath.Join(allocations, entry.Name()))
		if fields := strings.Fields(string(text)); len(fields) > 0 {
			ids = append(ids, fields[0])
		}
	}
	return ids, nil
}
