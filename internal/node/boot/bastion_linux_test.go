package boot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestABastionRepeatsItsKeyAndTurnsOffPenaltiesOnlyIfSSHDHasThem(t *testing.T) {
	userData, login, err := BastionUserData("ssh-ed25519 AAAA")
	must(t, err)
	for sshd, wantsSetting := range map[string]bool{"exit 0": true, "exit 255": false} {
		root := t.TempDir()
		for _, dir := range []string{"bin", "etc/systemd/system", "etc/ssh/sshd_config.d"} {
			must(t, os.MkdirAll(filepath.Join(root, dir), 0o700))
		}
		for name, body := range map[string]string{"sshd": sshd, "systemctl": `echo "$*"`} {
			must(t, os.WriteFile(filepath.Join(root, "bin", name), []byte("#!/bin/sh\n"+body), 0o700))
		}
		script := strings.ReplaceAll(strings.TrimPrefix(userData, login), ">/etc/", ">etc/")
		sh := exec.CommandContext(t.Context(), "sh", "-euc", script)
		sh.Dir, sh.Env = root, []string{"announce=/announce", "PATH=" + root + "/bin:" + os.Getenv("PATH")}
		out, err := sh.CombinedOutput()
		must(t, err)

		unit, err := os.ReadFile(filepath.Join(root, "etc/systemd/system/drover-host-key.service"))
		must(t, err)
		if !strings.Contains(string(unit), "ExecStart=/announce\n") || !strings.Contains(string(out), "enable --now --no-block drover-host-key.timer") {
			t.Errorf("it ran %q, with the unit:\n%s", out, unit)
		}
		_, err = os.Stat(filepath.Join(root, "etc/ssh/sshd_config.d/drover.conf"))
		if reloaded := strings.Contains(string(out), "ssh.service"); reloaded != wantsSetting || (err == nil) != wantsSetting {
			t.Errorf("with an sshd that does %q, it ran %q, and the setting's file: %v", sshd, out, err)
		}
	}
}
