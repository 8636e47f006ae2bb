
# A login prompt on the same serial port can garble a line, and this machine has no agent to repeat it.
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
