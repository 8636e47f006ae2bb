package metal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/sshclient"
	"github.com/drover-project/drover/internal/spec"
)

const (
	// maxSkew is well within the margin of the cluster's lock.
	maxSkew      = 10 * time.Second
	gibibyte     = 1 << 30
	workerDisk   = 5 * gibibyte
	controlDisk  = 10 * gibibyte
	controlRAM   = 1700 << 20
	vxlanPort    = 8472
	oldestKernel = 5<<8 | 13
)

// hostCheck is one host being checked.
type hostCheck struct {
	host
	facts   facts
	address netip.Addr
	refuse  func(format string, args ...any)
	note    func(format string, args ...any)
}

// preflight checks all hosts at once, and reports all their problems together. It changes nothing.
// cluster is the cluster's id, if it has one.
func (t *metalProvider) preflight(ctx context.Context, c inventory, cluster string) (notes []string, err error) {
	var problems spec.Problems
	inspections := make([]hostCheck, len(c.hosts))
	_ = inParallel(c.hosts, func(i int, h host) error { // each host has its own
		in := &inspections[i]
		if in.host = h; h.err == nil && h.listed() {
			in.facts, in.err = h.facts(ctx)
		}
		in.address = t.addressOf(in.facts)
		in.refuse = func(format string, args ...any) {
			problems = append(problems, t.file.Problem(cmp.Or(h.path, "metal"), "host %s: %s", h.Name, fmt.Sprintf(format, args...)))
		}
		in.note = func(format string, args ...any) {
			notes = append(notes, "host "+h.Name+" "+fmt.Sprintf(format, args...))
		}
		return nil
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	seen := map[string]string{}
	for _, in := range inspections {
		if in.member != nil && (in.err != nil || !in.listed()) {
			seen["node name "+in.member.Node], seen["address "+in.member.Address.String()] = in.Name, in.Name
		}
	}
	for _, group := range c.Groups {
		seen["pool "+group.Name] = group.Arch
	}
	for _, in := range inspections {
		if !t.checkAccess(in) || !t.checkClaim(in, cluster) || !checkUnique(in, seen) {
			continue
		}
		checkClock(in)
		if in.member != nil {
			checkMember(in)
		}
		if in.installed() {
			continue
		}
		checkSystem(in)
		checkResources(in)
		t.checkAddresses(in)
		if in.claim == (claim{}) {
			t.checkUnused(in)
		}
		if in.member == nil {
			in.note("joins %s as %s (%s, %s, %s)", in.pool, in.facts.node, in.address, in.facts.system, in.facts.arch)
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return notes, nil
}

// checkAccess reports whether there is more to check. A member that is down stops nothing.
func (t *metalProvider) checkAccess(in hostCheck) bool {
	switch {
	case in.err == nil:
		return in.listed()
	case !in.listed() && (errors.Is(in.err, sshclient.ErrSudo) || errors.Is(in.err, sshclient.ErrLogin)):
		in.refuse("it is running, and cannot be reset to leave the cluster: %v; mend that, or switch it off", in.err)
	case !in.listed():
		in.note("cannot be reached (%v), so it leaves the cluster without being reset: wipe it before it runs again", in.err)
	case errors.Is(in.err, sshclient.ErrHostKey):
		in.refuse("%v. If it was reinstalled, check its new key at its console and put that in your own known_hosts; drover keeps the keys that it has seen in %s", in.err, t.ssh.KnownHosts)
	case in.member == nil, errors.Is(in.err, sshclient.ErrSudo), errors.Is(in.err, sshclient.ErrLogin):
		in.refuse("%v", in.err)
	default:
		in.note("cannot be reached (%v); if it is gone for good, take it out of the file", in.err)
	}
	return false
}

func (t *metalProvider) checkClaim(in hostCheck, cluster string) bool {
	switch owner := cmp.Or(in.claim.clusterName, in.claim.replicaOwner, t.file.Name); {
	case owner != t.file.Name:
		in.refuse("it belongs to cluster %q; take it out of that cluster first", owner)
	case in.claim.clusterID != "" && in.claim.clusterID != cluster:
		in.refuse("it belongs to another cluster named %s, whose id is %q; take it out of that cluster first", owner, in.claim.clusterID)
	default:
		return true
	}
	return false
}

// checkUnique notes what a host has, and refuses what an earlier one has too.
func checkUnique(in hostCheck, seen map[string]string) bool {
	node, address := in.facts.node, in.address
	if in.installed() {
		node, address = in.member.Node, in.member.Address
	}
	if other, taken := seen["machine id "+in.facts.machineID]; taken && seen["address "+address.String()] == other {
		in.refuse("it is the same machine as %s", other)
		return false
	}
	for _, trait := range []struct{ what, value, remedy string }{
		{"machine id", in.facts.machineID, "a clone needs its own: empty /etc/machine-id and reboot"},
		{"node name", node, "change one with `hostnamectl set-hostname`"},
		{"address", address.String(), "set metal.network to the range in which they differ"},
	} {
		key := trait.what + " " + trait.value
		if other, taken := seen[key]; taken && (trait.what != "address" || address.IsValid()) {
			in.refuse("it has the same %s as %s (%q); %s", trait.what, other, trait.value, trait.remedy)
		}
		seen[key] = cmp.Or(seen[key], in.Name)
	}
	if arch := cmp.Or(seen["pool "+in.pool], in.facts.arch); arch != in.facts.arch {
		in.refuse("it is %s, and %s is for %s; give each architecture a pool of its own", in.facts.arch, in.pool, arch)
	} else {
		seen["pool "+in.pool] = arch
	}
	return true
}

func checkClock(in hostCheck) {
	if in.facts.skew > maxSkew {
		in.refuse("its clock is %s off this machine's; have both follow NTP", in.facts.skew.Round(time.Second))
	}
}

func checkMember(in hostCheck) {
	if in.member.Group != in.pool {
		in.refuse("it is in %s, and cannot move to %s in one step: take it out of the file, run `drover up`, and list it again", in.member.Group, in.pool)
	}
	if !slices.ContainsFunc(in.facts.addresses, func(p netip.Prefix) bool { return p.Addr() == in.member.Address }) {
		in.refuse("it no longer has %s, by which the cluster knows it: give that back, or take it out of the file, run `drover up`, and list it again", in.member.Address)
	}
}

func checkSystem(in hostCheck) {
	f := in.facts
	has := func(path string) bool { return slices.Contains(f.present, path) }
	var major, minor int
	_, _ = fmt.Sscanf(f.kernel, "%d.%d", &major, &minor) // one that cannot be read counts as too old
	if !has(systemdPath) {
		in.refuse("it does not run systemd")
	}
	if len(f.missing) > 0 {
		in.refuse("it lacks these programs: %s", strings.Join(f.missing, ", "))
	}
	if len(f.modules) > 0 {
		in.refuse("its kernel lacks these modules: %s; the RHEL family has them in kernel-modules-extra", strings.Join(f.modules, ", "))
	}
	if has(noHostPorts) {
		in.note("has neither iptables nor nft, so no pod with a hostPort can start on it")
	}
	if f.arch != "amd64" && f.arch != "arm64" {
		in.refuse("its architecture is %q, and drover runs on amd64 and arm64", f.arch)
	}
	if major<<8|min(minor, 255) < oldestKernel {
		in.refuse("its kernel is %q, and Services need Linux 5.13 or later", f.kernel)
	}
	// A container's cgroups and swap are not its own to change, and its kubelet is told so.
	if !has(cgroup2Path) && !has(containerPath) {
		in.refuse("it uses cgroup v1; boot it with systemd.unified_cgroup_hierarchy=1")
	}
	if f.swap && !has(containerPath) {
		in.refuse("swap is on; run `swapoff -a`, and take it out of /etc/fstab")
	}
	if strings.HasPrefix(f.node, "localhost") || len(validation.IsDNS1123Subdomain(f.node)) > 0 || len(f.node) > 63 {
		in.refuse("its host name %q cannot be a node's; change it with `hostnamectl set-hostname`", f.node)
	}
	if !has(hostsPath) {
		in.refuse("it has no /etc/hosts, without which etcd and the pod network cannot start; create one")
	}
	if !has(resolverPath) && !has(resolvedPath) {
		in.refuse("its /etc/resolv.conf is missing or a broken link, and no pod can start without it; an empty one will do")
	}
	if len(f.machineID) != 32 {
		in.refuse("it has no /etc/machine-id; run `systemd-machine-id-setup`")
	}
	if !slices.ContainsFunc(f.family, func(id string) bool { return slices.Contains([]string{"debian", "ubuntu", "rhel", "fedora"}, id) }) {
		in.note("runs %s, which is not of the Debian, Ubuntu or RHEL families", cmp.Or(f.system, "an unknown system"))
	}
	if has(firewalldPath) || has("etc/ufw/ufw.conf") {
		in.note("has a firewall, which drover leaves as it is: it must admit the other hosts, and forward pods' traffic")
	}
}

func checkResources(in hostCheck) {
	disk := int64(workerDisk)
	if in.pool == controlPlane {
		disk = controlDisk
		if in.facts.memory < controlRAM {
			in.refuse("it has %d MiB of memory, and the control plane needs %d", in.facts.memory>>20, controlRAM>>20)
		}
	}
	// One that an interrupted run began on has used some already.
	if in.facts.freeDisk < disk && in.claim == (claim{}) {
		in.refuse("it has %.1f GiB free in /var/lib, and needs %d", float64(in.facts.freeDisk)/gibibyte, disk/gibibyte)
	}
}

func (t *metalProvider) checkAddresses(in hostCheck) {
	if !in.address.IsValid() {
		in.refuse("none of its IPv4 addresses %v is clearly the one for the cluster; set metal.network to a range that has it", in.facts.addresses)
	}
	if virtual, err := netip.ParseAddr(t.file.Metal.VirtualIP); err == nil {
		beside := func(p netip.Prefix) bool { return p.Contains(virtual) }
		if slices.ContainsFunc(in.facts.addresses, func(p netip.Prefix) bool { return p.Addr() == virtual }) && in.claim.replicaOwner == "" {
			in.refuse("it has %s already, and metal.virtualIP must be free", virtual)
		} else if in.pool == controlPlane && !slices.ContainsFunc(in.facts.addresses, beside) {
			in.refuse("metal.virtualIP %s is in none of its subnets %v; with hosts in several subnets, use metal.endpoint", virtual, in.facts.addresses)
		}
	}
}

// checkUnused is for a host that has nothing of drover's, so that whatever it has is somebody else's.
func (t *metalProvider) checkUnused(in hostCheck) {
	if len(in.facts.installed) > 0 {
		in.refuse("it has a container runtime or Kubernetes already (%s), which drover would overwrite; remove that", strings.Join(in.facts.installed, ", "))
	}
	// The kubelet's, kube-proxy's and the pod network's.
	ports := []uint64{10248, 10249, 10250, 10256, vxlanPort}
	if in.pool == controlPlane {
		ports = append(ports, boot.APIPort, boot.JoinPort, metalnode.Port, 10257, 10259)
	}
	if in.pool == string(nodegroup.Etcd) || in.pool == controlPlane && t.file.Etcd == nil {
		ports = append(ports, etcd.ClientPort, etcd.PeerPort, 2381)
	}
	if ports = slices.DeleteFunc(ports, func(port uint64) bool { return !slices.Contains(in.facts.ports, port) }); len(ports) > 0 {
		in.refuse("ports %v are in use; `ss -tulpn` says by what", ports)
	}
	for _, network := range []struct {
		path string
		netip.Prefix
	}{{"network.pods", t.file.Network.Pods}, {"network.services", t.file.Network.Services}} {
		// A wider route, such as to all of 10.0.0.0/8, only loses the part that nobody may be using.
		within := slices.DeleteFunc(slices.Clone(in.facts.routes), func(route netip.Prefix) bool { return route.Bits() < network.Bits() })
		own := slices.Concat(in.facts.addresses, within)
		if i := slices.IndexFunc(own, network.Overlaps); i >= 0 {
			in.refuse("its network %s overlaps %s, %s", own[i].Masked(), network.path, network.Prefix)
		}
	}
}
