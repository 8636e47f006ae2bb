
# A login prompt on the same serial port can garble a line, and a bastion has no agent to repeat it.
cat >/etc/systemd/system/drover-host-key.service <<UNIT
[Unit]
Description=Announce the SSH host key

[Service]
ExecStart=$announce
ExecStart=$announce
Type=oneshot
SyslogIdentifier=drover
StandardOutput=journal+console
UNIT
cat >/etc/systemd/system/drover-host-key.timer <<UNIT
[Timer]
OnActiveSec=10s
OnUnitActiveSec=1min
AccuracySec=1s

[Install]
WantedBy=timers.target
UNIT
systemctl enable --now --no-block drover-host-key.timer

# Health checks and all clients have the load balancer's address, so a penalty for one would lock everyone out.
# An sshd older than 9.8 has no penalties, and would not start with this setting.
if sshd -G -o PerSourcePenalties=no >/dev/null 2>&1; then
	echo 'PerSourcePenalties no' >/etc/ssh/sshd_config.d/drover.conf
	systemctl try-reload-or-restart --no-block ssh.service || systemctl try-reload-or-restart --no-block sshd.service
fi
