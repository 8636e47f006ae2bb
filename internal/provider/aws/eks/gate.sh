#!/bin/sh
# nodeadm starts the kubelet whether or not cloud-init's scripts succeed. This holds it back.
set -eu
mkdir -p /etc/drover /etc/sudoers.d /etc/systemd/system/kubelet.service.d
touch /run/drover-first-boot
cat >/etc/drover/gate <<'END'
[ ! -e /etc/drover/booted ] || exit 0
if [ -e /run/drover-first-boot ]; then
	# A start by cloudInit itself cannot wait for its end. It is skipped, and nodeadm's comes after.
	[ -s /run/cloud-init/result.json ] || exit 1
	grep -q '"errors": \[\]' /run/cloud-init/result.json && exec touch /etc/drover/booted
fi
echo "drover failed: cloudInit, or fetching the agent, did not succeed" | tee /dev/console
exit 255
END
printf '[Service]\nExecCondition=/bin/sh /etc/drover/gate\n' >/etc/systemd/system/kubelet.service.d/drover.conf
systemctl daemon-reload
