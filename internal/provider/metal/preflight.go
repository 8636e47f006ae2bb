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
func (p *metalProvider) preflight(ctx context.Context, inv inventory, cluster string) (notes []string, err error) {
	var problems spec.Problems
	checks := make([]hostCheck, len(inv.hosts))
	_ = inParallel(inv.hosts, func(i int, h host) error { // each check has its own error
		check := &checks[i]
		check.host = h
		if h.err == nil && h.listed() {
			check.facts, check.err = h.facts(ctx)
		}
		check.address = p.addressOf(check.facts)
		check.refuse = func(format string, args ...any) {
			problems = append(problems, p.file.Problem(cmp.Or(h.path, "metal"), "host %s: %s", h.Name, fmt.Sprintf(format, args...)))
		}
		check.note = func(format string, args ...any) {
			notes = append(notes, "host "+h.Name+" "+fmt.Sprintf(format, args...))
		}
		return nil
	})
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	seen := map[string]string{}
	for _, check := range checks {
		if check.member != nil && (check.err != nil || !check.listed()) {
			seen["node name "+check.member.Node] = check.Name
			seen["address "+check.member.Address.String()] = check.Name
		}
	}
	for _, group := range inv.Groups {
		seen["pool "+group.Name] = group.Arch
	}
	for _, check := range checks {
		if !p.checkAccess(check) || !p.checkClaim(check, cluster) || !checkUnique(check, seen) {
			continue
		}
		checkClock(check)
		if check.member != nil {
			checkMember(check)
		}
		if check.installed() {
			continue
		}
		if err := p.checkHostCredentials(); err != nil && check.pool == controlPlane {
			check.refuse("%v", err)
		}
		checkSystem(check)
		checkResources(check)
		p.checkAddresses(check)
		if check.claim == (claim{}) {
			p.checkUnused(check)
		}
		if check.member == nil {
			check.note("joins %s as %s (%s, %s, %s)", check.pool, check.facts.node, check.address, check.facts.system, check.facts.arch)
		}
	}
	if len(problems) > 0 {
		return nil, problems
	}
	return notes, nil
}

// checkAccess reports whether there is more to check. A member that is down gets only a warning.
func (p *metalProvider) checkAccess(check hostCheck) bool {
	switch {
	case check.err == nil:
		return check.listed()
	case !check.listed() && (errors.Is(check.err, sshclient.ErrSudo) || errors.Is(check.err, sshclient.ErrLogin)):
		check.refuse("it is running, and cannot be reset to leave the cluster: %v; fix that, or switch it off", check.err)
	case !check.listed():
		check.note("cannot be reached (%v), so it leaves the cluster without being reset: wipe it before it runs again", check.err)
	case errors.Is(check.err, sshclient.ErrHostKey):
		check.refuse("%v. If it was reinstalled, check its new key at its console and put that in your own known_hosts; drover keeps the keys that it has seen in %s", check.err, p.ssh.KnownHosts)
	case check.member == nil, errors.Is(check.err, sshclient.ErrSudo), errors.Is(check.err, sshclient.ErrLogin):
		check.refuse("%v", check.err)
	default:
		check.note("cannot be reached (%v); if it is gone for good, take it out of the file", check.err)
	}
	return false
}

func (p *metalProvider) checkClaim(check hostCheck, cluster string) bool {
	switch owner := cmp.Or(check.claim.owner(), p.file.Name); {
	case owner != p.file.Name:
		check.refuse("it belongs to cluster %q; take it out of that cluster first", owner)
	case check.claim.clusterID != "" && check.claim.clusterID != cluster:
		check.refuse("it belongs to another cluster named %s, whose id is %q; take it out of that cluster first", owner, check.claim.clusterID)
	default:
		return true
	}
	return false
}

// checkUnique refuses a host that shares an identifier with an earlier one in seen, and adds its own.
func checkUnique(check hostCheck, seen map[string]string) bool {
	node, address := check.facts.node, check.address
	if check.installed() {
		node, address = check.member.Node, check.member.Address
	}
	if other, taken := seen["machine id "+check.facts.machineID]; taken && seen["address "+address.String()] == other {
		check.refuse("it is the same machine as %s", other)
		return false
	}
	for _, id := range []struct{ what, value, fix string }{
		{"machine id", check.facts.machineID, "a clone needs its own: empty /etc/machine-id and reboot"},
		{"node name", node, "change one with `hostnamectl set-hostname`"},
		{"address", address.String(), "set metal.network to the range in which they differ"},
	} {
		key := id.what + " " + id.value
		if other, taken := seen[key]; taken && (id.what != "address" || address.IsValid()) {
			check.refuse("it has the same %s as %s (%q); %s", id.what, other, id.value, id.fix)
		}
		seen[key] = cmp.Or(seen[key], check.Name)
	}
	if arch := cmp.Or(seen["pool "+check.pool], check.facts.arch); arch != check.facts.arch {
		check.refuse("it is %s, and %s is for %s; give each architecture a pool of its own", check.facts.arch, check.pool, arch)
	} else {
		seen["pool "+check.pool] = arch
	}
	return true
}

func checkClock(check hostCheck) {
	if check.facts.skew > maxSkew {
		check.refuse("its clock is %s off this machine's; have both follow NTP", check.facts.skew.Round(time.Second))
	}
}

func checkMember(check hostCheck) {
	if check.member.Group != check.pool {
		check.refuse("it is in %s, and cannot move to %s in one step: take it out of the file, run `drover up`, and list it again", check.member.Group, check.pool)
	}
	if !slices.ContainsFunc(check.facts.addresses, func(p netip.Prefix) bool { return p.Addr() == check.member.Address }) {
		check.refuse("it no longer has %s, by which the cluster knows it: give that back, or take it out of the file, run `drover up`, and list it again", check.member.Address)
	}
}

func checkSystem(check hostCheck) {
	f := check.facts
	has := func(path string) bool { return slices.Contains(f.present, path) }
	var major, minor int
	_, _ = fmt.Sscanf(f.kernel, "%d.%d", &major, &minor) // a version that does not parse counts as too old
	if !has(systemdPath) {
		check.refuse("it does not run systemd")
	}
	if len(f.missing) > 0 {
		check.refuse("it lacks these programs: %s", strings.Join(f.missing, ", "))
	}
	if len(f.modules) > 0 {
		check.refuse("its kernel lacks these modules: %s; the RHEL family has them in kernel-modules-extra", strings.Join(f.modules, ", "))
	}
	if has(noHostPorts) {
		check.note("has neither iptables nor nft, so no pod with a hostPort can start on it")
	}
	if f.arch != "amd64" && f.arch != "arm64" {
		check.refuse("its architecture is %q, and drover runs on amd64 and arm64", f.arch)
	}
	if major<<8|min(minor, 255) < oldestKernel {
		check.refuse("its kernel is %q, and Services need Linux 5.13 or later", f.kernel)
	}
	// A container cannot change its cgroups or swap, and its kubelet is configured to accept them.
	if !has(cgroup2Path) && !has(containerPath) {
		check.refuse("it uses cgroup v1; boot it with systemd.unified_cgroup_hierarchy=1")
	}
	if f.swap && !has(containerPath) {
		check.refuse("swap is on; run `swapoff -a`, and take it out of /etc/fstab")
	}
	if strings.HasPrefix(f.node, "localhost") || len(validation.IsDNS1123Subdomain(f.node)) > 0 || len(f.node) > 63 {
		check.refuse("its host name %q cannot be a node's; change it with `hostnamectl set-hostname`", f.node)
	}
	if !has(hostsPath) {
		check.refuse("it has no /etc/hosts, without which etcd and the pod network cannot start; create one")
	}
	if !has(resolverPath) && !has(resolvedPath) {
		check.refuse("its /etc/resolv.conf is missing or a broken link, and no pod can start without it; an empty one will do")
	}
	if len(f.machineID) != 32 {
		check.refuse("it has no /etc/machine-id; run `systemd-machine-id-setup`")
	}
	isSupported := func(id string) bool { return slices.Contains([]string{"debian", "ubuntu", "rhel", "fedora"}, id) }
	if !slices.ContainsFunc(f.family, isSupported) {
		check.note("runs %s, which is not of the Debian, Ubuntu or RHEL families", cmp.Or(f.system, "an unknown system"))
	}
	if has(firewalldPath) || has("etc/ufw/ufw.conf") {
		check.note("has a firewall, which drover leaves as it is: it must admit the other hosts, and forward pods' traffic")
	}
}

func checkResources(check hostCheck) {
	disk := int64(workerDisk)
	if check.pool == controlPlane {
		disk = controlDisk
		if check.facts.memory < controlRAM {
			check.refuse("it has %d MiB of memory, and the control plane needs %d", check.facts.memory>>20, controlRAM>>20)
		}
	}
	// An interrupted installation has already used some of the space.
	if check.facts.freeDisk < disk && check.claim == (claim{}) {
		check.refuse("it has %.1f GiB free in /var/lib, and needs %d", float64(check.facts.freeDisk)/gibibyte, disk/gibibyte)
	}
}

func (p *metalProvider) checkAddresses(check hostCheck) {
	if !check.address.IsValid() {
		check.refuse("none of its IPv4 addresses %v is clearly the one for the cluster; set metal.network to a range that has it", check.facts.addresses)
	}
	if virtual, err := netip.ParseAddr(p.section.VirtualIP); err == nil {
		inSubnet := func(p netip.Prefix) bool { return p.Contains(virtual) }
		mayRunDaemon := check.claim.replicaOwner != "" || check.claim.storeID != ""
		if slices.ContainsFunc(check.facts.addresses, func(p netip.Prefix) bool { return p.Addr() == virtual }) && !mayRunDaemon {
			check.refuse("it has %s already, and metal.virtualIP must be free", virtual)
		} else if check.pool == controlPlane && !slices.ContainsFunc(check.facts.addresses, inSubnet) {
			check.refuse("metal.virtualIP %s is in none of its subnets %v; with hosts in several subnets, use metal.endpoint", virtual, check.facts.addresses)
		}
	}
}

// checkUnused is for a host that has nothing of drover's, so whatever it has belongs to someone else.
func (p *metalProvider) checkUnused(check hostCheck) {
	if len(check.facts.installed) > 0 {
		check.refuse("it has a container runtime or Kubernetes already (%s), which drover would overwrite; remove that", strings.Join(check.facts.installed, ", "))
	}
	// The kubelet's, kube-proxy's and the pod network's.
	ports := []uint64{10248, 10249, 10250, 10256, vxlanPort}
	if check.pool == controlPlane {
		ports = append(ports, boot.APIPort, boot.JoinPort, metalnode.Port, 10257, 10259)
	}
	if check.pool == string(nodegroup.Etcd) || check.pool == controlPlane && p.file.Etcd == nil {
		ports = append(ports, etcd.ClientPort, etcd.PeerPort, 2381)
	}
	ports = slices.DeleteFunc(ports, func(port uint64) bool { return !slices.Contains(check.facts.ports, port) })
	if len(ports) > 0 {
		check.refuse("ports %v are in use; `ss -tulpn` says by what", ports)
	}
	for _, network := range []struct {
		path string
		netip.Prefix
	}{{"network.pods", p.file.Network.Pods}, {"network.services", p.file.Network.Services}} {
		// Ignore a wider route, such as 10.0.0.0/8, since the part that the cluster takes may be unused.
		within := slices.DeleteFunc(slices.Clone(check.facts.routes), func(route netip.Prefix) bool { return route.Bits() < network.Bits() })
		own := slices.Concat(check.facts.addresses, within)
		if i := slices.IndexFunc(own, network.Overlaps); i >= 0 {
			check.refuse("its network %s overlaps %s, %s", own[i].Masked(), network.path, network.Prefix)
		}
	}
}
