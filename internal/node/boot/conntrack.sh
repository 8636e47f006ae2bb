# Linux keeps a reset connection for 10 s, and a new one from the same port would go to a pod that has left.
# Any other value was set by the operator.
conntrack=/proc/sys/net/netfilter/nf_conntrack_tcp_timeout_close
[ -e $conntrack ] || modprobe nf_conntrack || true
if [ -w $conntrack ] && [ "$(cat $conntrack)" = 10 ]; then
	mkdir -p /etc/modules-load.d /etc/sysctl.d
	echo nf_conntrack >/etc/modules-load.d/drover.conf
	echo 'net.netfilter.nf_conntrack_tcp_timeout_close = 1' >/etc/sysctl.d/00-drover.conf
	echo 1 >$conntrack
fi
