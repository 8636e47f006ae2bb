package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/drover-project/drover/internal/node/hostos"
)

// conntrack keeps a connection that a pod has reset for this many seconds. A new one from the same port
// goes to that pod again, even if its Service has dropped it. The default is longer than most pods keep
// serving after SIGTERM.
const closeTimeout, defaultCloseTimeout = 1, 10

// inContainer is true on a machine that shares its host's kernel, whose settings it must not change.
func inContainer() bool { return hostos.Exists("/run/systemd/container") }

// prepareKernel runs at each boot, before the kubelet can need it.
func (a *agent) prepareKernel(ctx context.Context) error {
	if err := hostos.LoadKernelModules(ctx); err != nil {
		return err
	}
	errs := []error{netSysctl("ipv4/ip_forward").raise(1), netSysctl("bridge/bridge-nf-call-iptables").raise(1)}
	// Any other value was set by the operator.
	if setting := netSysctl("netfilter/nf_conntrack_tcp_timeout_close"); setting.get() == defaultCloseTimeout {
		errs = append(errs, setting.set(closeTimeout))
	}
	if !a.sharedKernel {
		// These are kube-proxy's defaults.
		errs = append(errs,
			netSysctl("netfilter/nf_conntrack_max").raise(max(32768*runtime.NumCPU(), 131072)),
			netSysctl("netfilter/nf_conntrack_tcp_timeout_established").raise(86400),
			netSysctl("netfilter/nf_conntrack_tcp_timeout_close_wait").raise(3600))
	}
	return errors.Join(append(errs, keepForeignRoutes())...)
}

// netSysctl is a number under /proc/sys/net.
type netSysctl string

func (s netSysctl) path() string { return "/proc/sys/net/" + string(s) }

// get returns zero for a sysctl that cannot be read.
func (s netSysctl) get() (value int) {
	text, _ := os.ReadFile(s.path())
	_, _ = fmt.Sscan(string(text), &value)
	return value
}

func (s netSysctl) set(value int) error {
	return os.WriteFile(s.path(), fmt.Append(nil, value), 0o644)
}

// raise keeps a higher value, which the operator or the kernel has chosen.
func (s netSysctl) raise(least int) error {
	if s.get() >= least {
		return nil
	}
	return s.set(least)
}
