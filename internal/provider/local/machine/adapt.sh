# Adapts Debian, whose root is $1, to running as a container on somebody's own machine.
set -eu
cd "$1"

# These would change the host's kernel, or wait for hardware that a container lacks.
for unit in systemd-binfmt.service proc-sys-fs-binfmt_misc.automount proc-sys-fs-binfmt_misc.mount \
	systemd-sysctl.service systemd-modules-load.service systemd-pstore.service systemd-udevd.service \
	systemd-udev-trigger.service systemd-journald-audit.socket systemd-random-seed.service \
	sys-kernel-config.mount sys-kernel-debug.mount sys-kernel-tracing.mount dev-hugepages.mount \
	getty.target console-getty.service nftables.service ldconfig.service \
	apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer e2scrub_all.timer e2scrub_reap.service; do
	ln -sf /dev/null "etc/systemd/system/$unit"
done
# A local machine is reached without SSH.
rm -f etc/systemd/system/*.wants/ssh*
mkdir -p etc/systemd/journald.conf.d
printf '[Journal]\nReadKMsg=no\nAudit=no\nStorage=volatile\nRuntimeMaxUse=32M\n' >etc/systemd/journald.conf.d/container.conf

# With any other list, cloud-init probes the addresses of cloud metadata services.
cat >etc/cloud/cloud.cfg.d/90-drover-local.cfg <<'END'
datasource_list: [NoCloud]
network: {config: disabled}
growpart: {mode: "off"}
resize_rootfs: false
locale: false
apt: {preserve_sources_list: true}
users: []
ssh_genkeytypes: [ed25519]
no_ssh_fingerprints: true
ssh: {emit_keys_to_console: false}
END

# Each machine makes its own.
: >etc/machine-id
rm -f var/lib/dbus/machine-id etc/hostname etc/resolv.conf etc/ssh/ssh_host_*
