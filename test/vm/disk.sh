# Makes the folder $1, with the disk, kernel and initrd of a Debian that runs only sshd.
set -eu
root=$1/root
mkdir "$1"
mmdebstrap --quiet --mode=root --variant=minbase --dpkgopt=force-unsafe-io \
	--include=linux-image-cloud-amd64,systemd-sysv,libpam-systemd,udev,dbus,kmod,iproute2,nftables,procps,curl,openssh-server \
	trixie "$root"
systemctl --root "$root" enable systemd-networkd systemd-network-generator
# Each machine makes its own at its first boot.
rm -f "$root"/etc/machine-id "$root"/var/lib/dbus/machine-id "$root"/etc/hostname "$root"/etc/ssh/ssh_host_*
: >"$root"/etc/resolv.conf
echo 127.0.0.1 localhost >"$root"/etc/hosts
cp "$root"/vmlinuz "$root"/initrd.img "$1"
mkfs.ext4 -q -d "$root" "$1"/disk 16G
rm -r "$root"
