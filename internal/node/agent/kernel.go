package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/drover-project/drover/internal/node/boot"
)

// resetMemory is for how many seconds the kernel remembers a connection that a pod has reset. A new
// one from the same port goes to that pod again, even if its Service has dropped it. Linux's 10
// seconds are longer than most pods keep serving after SIGTERM.
const resetMemory, linuxResetMemory = 1, 10

// inContainer is true of a machine that shares its host's kernel, whose settings it must leave alone.
func inContainer() bool { return exists("/run/systemd/container") }

// prepareKernel runs at each boot, before the kubelet can need it.
func (a *agent) prepareKernel(ctx context.Context) error {
	for module, sign := range boot.KernelModules {
		if !exists(sign) {
			if err := run(ctx, "modprobe", module); err != nil {
				return err
			}
		}
	}
	errs := []error{netSetting("ipv4/ip_forward").raise(1), netSetting("bridge/bridge-nf-call-iptables").raise(1)}
	// Any other value is the operator's.
	if setting := netSetting("netfilter/nf_conntrack_tcp_timeout_close"); setting.get() == linuxResetMemory {
		errs = append(errs, setting.set(resetMemory))
	}
	if !a.sharedKernel {
		// These are kube-proxy's defaults.
		errs = append(errs,
			netSetting("netfilter/nf_conntrack_max").raise(max(32768*runtime.NumCPU(), 131072)),
			netSetting("netfilter/nf_conntrack_tcp_timeout_established").raise(86400),
			netSetting("netfilter/nf_conntrack_tcp_timeout_close_wait").raise(3600))
	}
	return errors.Join(errs...)
}

// netSetting is a number under /proc/sys/net.
type netSetting string

func (s netSetting) path() string { return "/proc/sys/net/" + string(s) }

// get is zero for one that cannot be read.
func (s netSetting) get() (value int) {
	text, _ := os.ReadFile(s.path())
	_, _ = fmt.Sscan(string(text), &value)
	return value
}

func (s netSetting) set(value int) error {
	return os.WriteFile(s.path(), fmt.Append(nil, value), 0o644)
}

// raise keeps a higher value, which is the operator's, or suits a machine with much memory.
func (s netSetting) raise(least int) error {
	if s.get() >= least {
		return nil
	}
	return s.set(least)
}
