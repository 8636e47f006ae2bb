//go:build e2e && linux

package aws

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/test/awsdouble"
)

// instance is a machine that is running.
type instance struct {
	pid int
	// rules are those last written for its security groups.
	rules string
}

func link(id string) string { return "v" + id[len(id)-12:] }

// Start boots a machine from the instance's own user data.
func (r *region) Start(i awsdouble.Instance) {
	vm := r.host.Machine(i.ID)
	err := vm.Format(machine.Seed{Hostname: i.ID, Address: i.Address, Resolver: gateway, UserData: string(i.UserData)})
	if err == nil {
		_, err = vm.Start(context.Background(), i.ID, nodegroup.Role(i.Tags["drover/role"]), func(pid int) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.running[i.ID] = &instance{pid: pid}
			r.nft(pid, firewall)
			return r.network.Attach(pid, link(i.ID), i.Address)
		})
	}
	if err != nil {
		r.t.Errorf("starting %s: %v", i.ID, err)
	}
}

func (r *region) Stop(id string) {
	r.mu.Lock()
	if i := r.running[id]; i != nil {
		if counter := r.nft(i.pid, "list counter inet aws linklocal"); !strings.Contains(counter, "packets 0 ") {
			r.t.Errorf("%s tried to reach a link-local address: %s", id, counter)
		}
		// The consoles of machines that booted would only hide the failure.
		if console := r.Console(id); r.t.Failed() && !strings.Contains(console, "drover booted") {
			r.t.Logf("%s:\n%s", id, console[max(0, len(console)-3500):])
		}
	}
	delete(r.running, id)
	r.mu.Unlock()
	if err := errors.Join(r.host.Machine(id).Destroy(context.Background()), r.network.Detach(link(id))); err != nil {
		r.t.Errorf("stopping %s: %v", id, err)
	}
}

func (r *region) Console(id string) string { return r.host.Machine(id).Console() }

func (r *region) Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
	return r.network.Dial(ctx, to)
}

func (r *region) DNSName(_ string, internal bool) string {
	if internal {
		return gateway.String()
	}
	return "127.0.0.1"
}

// Attach gives a machine a block device, under the name that Debian has for an EBS volume.
func (r *region) Attach(id, volume string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	if r.loops[volume] == "" {
		file := filepath.Join(r.host.Dir, volume)
		err = errors.Join(os.WriteFile(file, nil, 0o600), os.Truncate(file, 2<<30))
		r.loops[volume] = r.run("", "losetup", "--find", "--show", file)
	}
	var device unix.Stat_t
	if i := r.running[id]; i != nil {
		path := fmt.Sprintf("/proc/%d/root/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_%s", i.pid, strings.Replace(volume, "-", "", 1))
		err = errors.Join(err, unix.Stat(r.loops[volume], &device), os.MkdirAll(filepath.Dir(path), 0o755),
			unix.Mknod(path, unix.S_IFBLK|0o600, int(device.Rdev)))
	}
	if err != nil {
		r.t.Errorf("attaching %s to %s: %v", volume, id, err)
	}
}

// Detach has nothing to do: a volume leaves only a terminated machine.
func (r *region) Detach(string, string) {}

// firewall drops what no security group admits, before the machine's own rules see it. What comes
// from the gateway has been filtered there, as a load balancer's or a tunnel's traffic.
var firewall = fmt.Sprintf(`table inet aws {
	counter linklocal {}
	chain groups {}
	chain in {
		type filter hook prerouting priority -150;
		iifname != "eth0" accept
		ct state established,related accept
		ip saddr %s accept
		jump groups
		drop
	}
	chain out {
		type filter hook postrouting priority 0;
		ip daddr 169.254.0.0/16 counter name linklocal drop
	}
}`, gateway)

// nft runs the machine's own, since an older one crashes on kube-proxy's rules.
func (r *region) nft(pid int, script string) string {
	return r.run(script+"\n", "nsenter", "--net", "--mount", "--pid", fmt.Sprint("--target=", pid), "nft", "--file", "-")
}

func (r *region) enforceSecurityGroups() {
	for _, described := range r.Instances() {
		rules := "flush chain inet aws groups"
		for _, rule := range r.Ingress(described.ID) {
			ports := ""
			if rule.Protocol != "-1" {
				ports = fmt.Sprintf("%s dport %d-%d", rule.Protocol, rule.From, rule.To)
			}
			for _, source := range rule.Sources {
				rules += fmt.Sprintf("\nadd rule inet aws groups ip saddr %s %s accept", source, ports)
			}
		}
		r.mu.Lock()
		if i := r.running[described.ID]; i != nil && i.rules != rules {
			i.rules = rules
			r.nft(i.pid, rules)
		}
		r.mu.Unlock()
	}
}
