//go:build linux

package eks

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestKubeletStartsOnlyIfCloudInitSucceeded(t *testing.T) {
	root := t.TempDir()
	run := func(script string) error {
		moved := strings.NewReplacer("/etc/", root+"/etc/", "/run/", root+"/run/", "/dev/console", os.DevNull, "systemctl", "true").Replace(script)
		return exec.Command("sh", "-c", moved).Run()
	}
	boot := func(errors string) error {
		return run("mkdir -p /run/cloud-init && echo '{\n \"v1\": {\n  \"errors\": [" + errors + "]\n }\n}' >/run/cloud-init/result.json && sh /etc/drover/gate")
	}
	if err := run("mkdir -p /run/\n" + string(gateScript)); err != nil {
		t.Fatal(err)
	}
	// To systemd, a condition's 1 skips the start, and its 255 fails it.
	if err := run("sh /etc/drover/gate; [ $? = 1 ]"); err != nil {
		t.Error("a start from within cloudInit was not skipped")
	}
	if exit, _ := errors.AsType[*exec.ExitError](boot(`"scripts-user failed"`)); exit == nil || exit.ExitCode() != 255 {
		t.Errorf("a failed script did not fail the kubelet's start: %v", exit)
	}
	// cloud-init runs scripts once, and reports no error on a later boot.
	if run("rm /run/drover-first-boot") != nil || boot("") == nil {
		t.Error("a reboot let the kubelet start")
	}
	if err := errors.Join(run("touch /run/drover-first-boot"), boot(""), run("rm /run/drover-first-boot"), boot("")); err != nil {
		t.Errorf("a machine whose scripts succeeded was held back: %v", err)
	}
}
