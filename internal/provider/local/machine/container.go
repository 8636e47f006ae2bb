//go:build linux

package machine

import (
	_ "embed"
	"encoding/json"
	"errors"
	"os"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/local/localnode"
)

//go:embed init.sh
var initScript string

const searchPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:" + boot.BinDir

// volumes are directories on the host's disk, because an overlay cannot be stacked on an overlay.
var volumes = []struct{ name, at string }{
	{"containerd", "/var/lib/containerd"}, {"kubelet", "/var/lib/kubelet"}, {"etcd", "/var/lib/etcd"}, {"log", "/var/log"},
}

// capabilities are in the kernel's order.
var capabilities = []string{
	"CHOWN", "DAC_OVERRIDE", "DAC_READ_SEARCH", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID", "SETPCAP",
	"LINUX_IMMUTABLE", "NET_BIND_SERVICE", "NET_BROADCAST", "NET_ADMIN", "NET_RAW", "IPC_LOCK", "IPC_OWNER",
	"SYS_MODULE", "SYS_RAWIO", "SYS_CHROOT", "SYS_PTRACE", "SYS_PACCT", "SYS_ADMIN", "SYS_BOOT", "SYS_NICE",
	"SYS_RESOURCE", "SYS_TIME", "SYS_TTY_CONFIG", "MKNOD", "LEASE", "AUDIT_WRITE", "AUDIT_CONTROL", "SETFCAP",
	"MAC_OVERRIDE", "MAC_ADMIN", "SYSLOG", "WAKE_ALARM", "BLOCK_SUSPEND", "AUDIT_READ", "PERFMON", "BPF",
	"CHECKPOINT_RESTORE",
}

// prepare writes what runc needs, and clears the last boot's console.
func (m Machine) prepare(container specs.Spec) error {
	dirs := map[string]os.FileMode{m.path("work"): 0o700, m.path("merged"): 0o700, m.SocketDir(): 0o700}
	for _, volume := range volumes {
		dirs[m.path(volume.name)] = 0o755
	}
	for dir, mode := range dirs {
		if err := os.MkdirAll(dir, mode); err != nil {
			return err
		}
	}
	for _, name := range consoleFiles {
		if err := os.Rename(m.path("log", name), m.path("log", name+".1")); err != nil && !errors.Is(err, os.ErrNotExist) {
			return err
		}
	}
	config, err := json.Marshal(container)
	if err != nil {
		return err
	}
	return os.WriteFile(m.path("config.json"), config, 0o600)
}

func (m Machine) container(hostname string, role nodegroup.Role) specs.Spec {
	// Privileged pods do not start unless every device is allowed.
	resources := &specs.LinuxResources{Devices: []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}}
	if role != nodegroup.Worker {
		// On a busy host, booting workers must not starve the control plane.
		resources.CPU = &specs.LinuxCPU{Shares: new(uint64(4096))}
	}
	// runc refuses a capability that the caller itself may not have.
	var held []string
	for number, name := range capabilities {
		if has, _ := unix.PrctlRetInt(unix.PR_CAPBSET_READ, uintptr(number), 0, 0, 0); has == 1 {
			held = append(held, "CAP_"+name)
		}
	}
	special := func(kind, at string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: at, Options: append(options, "nosuid")}
	}
	bind := func(from, at string) specs.Mount {
		return specs.Mount{Type: "bind", Source: from, Destination: at, Options: []string{"rbind", "rprivate"}}
	}
	mounts := []specs.Mount{
		special("proc", "/proc"), special("tmpfs", "/dev", "mode=755"),
		special("devpts", "/dev/pts", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		special("tmpfs", "/dev/shm", "mode=1777"), special("mqueue", "/dev/mqueue"),
		special("sysfs", "/sys", "ro"), special("cgroup", "/sys/fs/cgroup", "rw"),
		special("tmpfs", "/run", "mode=755"), special("tmpfs", "/tmp", "mode=1777"),
		bind(m.SocketDir(), localnode.SocketDir),
	}
	for _, volume := range volumes {
		mounts = append(mounts, bind(m.path(volume.name), volume.at))
	}
	return specs.Spec{
		Version: "1.2.0", Hostname: hostname, Root: &specs.Root{Path: "merged"}, Mounts: mounts,
		Process: &specs.Process{
			Args: []string{"/bin/sh", "-c", initScript}, Cwd: "/", Env: []string{searchPath, "container=drover"},
			Capabilities: &specs.LinuxCapabilities{Bounding: held, Effective: held, Permitted: held},
		},
		Linux: &specs.Linux{
			// A relative path puts the machine inside the caller's cgroup with cgroup v1, and beside it with v2.
			CgroupsPath: m.cgroup(),
			Resources:   resources,
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace},
				{Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}, {Type: specs.NetworkNamespace},
			},
		},
	}
}
