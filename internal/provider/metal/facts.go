package metal

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
)

// facts describe a host's hardware, system and network.
type facts struct {
	node, machineID, arch, kernel string
	// system is the distribution's name, and family its ID and ID_LIKE.
	system string
	family []string
	// skew is a lower bound of its clock offset.
	skew               time.Duration
	freeDisk, memory   int64
	swap, resolves     bool
	hostKeys           []string
	addresses          []netip.Prefix
	routes             []netip.Prefix
	defaultLink        string
	links              map[netip.Addr]string
	ports              []uint64
	present, installed []string
	missing, modules   []string
}

// Paths that the probe looks for.
const (
	systemdPath   = "run/systemd/system"
	containerPath = "run/systemd/container"
	cgroup2Path   = "sys/fs/cgroup/cgroup.controllers"
	firewalldPath = "run/firewalld"
	hostsPath     = "etc/hosts"
	resolverPath  = "etc/resolv.conf"
	resolvedPath  = "run/systemd/resolve/resolv.conf"
)

const (
	noHostPorts   = "no-host-ports"
	kernelModules = "overlay br_netfilter vxlan nf_tables nft_compat ip_set xt_set"
)

var probedPaths = []string{systemdPath, containerPath, cgroup2Path, firewalldPath, hostsPath, resolverPath, resolvedPath}

// probeScript changes nothing. It starts few programs, since fifty hosts may share a hypervisor.
var probeScript = `set +e; exec 2>/dev/null
for path in ` + strings.Join(probedPaths, " ") + `; do [ -e $path ] && echo "present:$path"; done
for dir in ` + strings.Join(boot.NodeDirs, " ") + `; do for path in .$dir/*; do
	[ -e "$path" ] && [ "${path##*/}" != lost+found ] && echo "installed:$dir" && break
done; done
for path in opt/cni/bin/loopback run/netns/cni-*; do [ -e "$path" ] && echo "installed:/$path" && break; done
for unit in containerd kubelet docker crio k3s k0sworker rke2-agent; do for dir in etc usr/lib lib; do
	[ -f $dir/systemd/system/$unit.service ] && echo "installed:$unit.service" && break
done; done
for tool in systemctl ip flock sha256sum modprobe; do command -v $tool >/dev/null || echo "missing:$tool"; done
command -v iptables >/dev/null || command -v nft >/dev/null || echo "present:` + noHostPorts + `"
[ -e ` + containerPath + ` ] || for module in ` + kernelModules + `; do [ -d sys/module/$module ] || modprobe -qn $module || echo "module:$module"; done
grep -HE '^[^#]' etc/machine-id etc/os-release ` + resolverPath + ` ` + resolvedPath + ` etc/ufw/ufw.conf proc/swaps etc/ssh/ssh_host_*_key.pub proc/sys/kernel/hostname proc/sys/kernel/osrelease
grep -HE '^MemTotal| 0A 0|:2118 0+:0000 ' proc/meminfo proc/net/tcp proc/net/tcp6 proc/net/udp
echo address:; ip -o -4 address
echo route:; ip -4 route
echo disk:; df -Pk var/lib
echo arch:; uname -m
echo time:; date +%s`

// facts probes the host once for each command.
func (s *server) facts(ctx context.Context) (facts, error) {
	s.probeLock.Lock()
	defer s.probeLock.Unlock()
	if s.probed == nil {
		asked := time.Now()
		out, err := s.Run(ctx, probeScript)
		if ctx.Err() != nil {
			return facts{}, context.Cause(ctx)
		}
		s.probed = new(readFacts(out, asked, time.Now()))
		s.probeErr = err
	}
	return *s.probed, s.probeErr
}

func readFacts(out string, asked, answered time.Time) facts {
	f := facts{links: map[netip.Addr]string{}}
	var section string
	for line := range strings.Lines(out) {
		line = strings.TrimSpace(line)
		key, value, _ := strings.Cut(line, ":")
		if slices.Contains([]string{"address:", "route:", "disk:", "arch:", "time:"}, line) {
			section = key
		} else if section == "" {
			f.readFile(key, value)
		} else {
			f.readOutput(section, append(strings.Fields(line), "", "", "", ""), asked, answered)
		}
	}
	return f
}

func (f *facts) readFile(path, line string) {
	words := append(strings.Fields(line), "", "")
	switch path {
	case "present":
		f.present = append(f.present, line)
	case "installed":
		f.installed = append(f.installed, line)
	case "missing":
		f.missing = append(f.missing, line)
	case "module":
		f.modules = append(f.modules, line)
	case "etc/machine-id":
		f.machineID = line
	case "proc/sys/kernel/hostname":
		f.node = strings.ToLower(line)
	case "proc/sys/kernel/osrelease":
		f.kernel = line
	case "etc/os-release":
		if key, value, _ := strings.Cut(strings.NewReplacer(`"`, "", "'", "").Replace(line), "="); key == "PRETTY_NAME" {
			f.system = strings.Trim(strconv.Quote(value), `"`)
		} else if key == "ID" || key == "ID_LIKE" {
			f.family = append(f.family, strings.Fields(value)...)
		}
	case resolverPath, resolvedPath:
		resolver, err := netip.ParseAddr(words[1])
		f.resolves = f.resolves || words[0] == "nameserver" && err == nil && !resolver.IsLoopback()
	case "etc/ufw/ufw.conf":
		if line == "ENABLED=yes" {
			f.present = append(f.present, path)
		}
	case "proc/swaps":
		f.swap = f.swap || words[0] != "Filename"
	case "proc/meminfo":
		kilobytes, _ := strconv.ParseInt(words[1], 10, 64)
		f.memory = kilobytes << 10
	case "proc/net/tcp", "proc/net/tcp6", "proc/net/udp":
		if port, err := strconv.ParseUint(words[1][strings.LastIndex(words[1], ":")+1:], 16, 16); err == nil {
			f.ports = append(f.ports, port)
		}
	default:
		if key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line)); err == nil {
			f.hostKeys = append(f.hostKeys, ssh.FingerprintSHA256(key))
		}
	}
}

func (f *facts) readOutput(command string, words []string, asked, answered time.Time) {
	switch command {
	case "address":
		if prefix, err := netip.ParsePrefix(words[3]); err == nil && prefix.Addr().IsGlobalUnicast() {
			f.addresses = append(f.addresses, prefix)
			f.links[prefix.Addr()] = words[1]
		}
	case "route":
		if prefix, err := netip.ParsePrefix(words[0]); err == nil && prefix.Bits() >= 8 {
			f.routes = append(f.routes, prefix)
		} else if i := slices.Index(words, "dev"); words[0] == "default" && i >= 0 {
			f.defaultLink = cmp.Or(f.defaultLink, words[i+1])
		}
	case "disk":
		kilobytes, _ := strconv.ParseInt(words[3], 10, 64)
		f.freeDisk = kilobytes << 10
	case "arch":
		f.arch = cmp.Or(map[string]string{"x86_64": "amd64", "aarch64": "arm64"}[words[0]], words[0])
	case "time":
		seconds, _ := strconv.ParseInt(words[0], 10, 64)
		clock := time.Unix(seconds, 0)
		f.skew = max(clock.Sub(answered), asked.Sub(clock.Add(time.Second)), 0)
	}
}

// addressOf picks the address by which the cluster knows a host. It is invalid if the choice is ambiguous.
func (p *metalProvider) addressOf(f facts) netip.Addr {
	virtual, _ := netip.ParseAddr(p.section.VirtualIP)
	own := slices.DeleteFunc(slices.Clone(f.addresses), func(prefix netip.Prefix) bool {
		return prefix.Addr() == virtual && prefix.IsSingleIP() || p.file.Network.Pods.Contains(prefix.Addr())
	})
	network := p.section.Network
	for _, fits := range []func(netip.Prefix) bool{
		func(p netip.Prefix) bool { return p.Contains(virtual) },
		func(p netip.Prefix) bool { return f.links[p.Addr()] == f.defaultLink },
		func(netip.Prefix) bool { return len(own) == 1 || network.IsValid() },
	} {
		for _, prefix := range own {
			if fits(prefix) && (!network.IsValid() || network.Contains(prefix.Addr())) {
				return prefix.Addr()
			}
		}
	}
	return netip.Addr{}
}
