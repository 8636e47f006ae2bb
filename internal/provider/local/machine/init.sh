# The machine's first process. It shields the host from systemd and the kubelet, then boots.
set -eu

# Only the network's settings belong to this machine.
for part in vm kernel fs; do
	mount --bind -o ro "/proc/sys/$part" "/proc/sys/$part"
done

# The kubelet writes these unless they already hold what it wants.
mkdir /run/private-sysctl
private() {
	file=/run/private-sysctl/${1##*/}
	echo "$2" >"$file"
	[ ! -e "/proc/sys/$1" ] || mount --bind "$file" "/proc/sys/$1"
}
private vm/overcommit_memory 1
private vm/panic_on_oom 0
private kernel/panic 10
private kernel/panic_on_oops 1
private kernel/keys/root_maxkeys 1000000
private kernel/keys/root_maxbytes 25000000
# The kubelet and systemd tell a reboot by this.
private kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"

# The kubelet must be able to open it. The real one is the host's, and a FIFO hangs systemd.
: >/dev/kmsg

mount --make-rshared /
[ -e /sys/fs/cgroup/cgroup.controllers ] || export SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1
exec /sbin/init
