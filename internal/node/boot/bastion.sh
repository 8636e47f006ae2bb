
# Health checks and all clients have the load balancer's address, so a penalty for one would lock everyone out.
# An sshd older than 9.8 has no penalties, and would not start with this setting.
if sshd -G -o PerSourcePenalties=no >/dev/null 2>&1; then
	echo 'PerSourcePenalties no' >/etc/ssh/sshd_config.d/drover.conf
	systemctl try-reload-or-restart --no-block ssh.service || systemctl try-reload-or-restart --no-block sshd.service
fi
