//go:build e2e && linux

package vm

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/drover-project/drover/test/testenv"
)

//go:embed disk.sh
var diskScript string

func diskDir() string {
	return filepath.Join(testenv.CacheDir(), "tests", fmt.Sprintf("vm-%.4x", sha256.Sum256([]byte(diskScript))))
}

func buildDisk(ctx context.Context) error {
	if _, err := os.Stat(diskDir()); err == nil {
		return nil
	}
	partial := diskDir() + ".partial"
	build := exec.CommandContext(ctx, "sh", "-c", `rm -rf "$1"; mkdir -p "${1%/*}"`+"\n"+diskScript, "sh", partial)
	build.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building the guests' disk: %w\n%s", err, out)
	}
	return os.Rename(partial, diskDir())
}

// lab is an isolated bridge for guests, and an operator's directory with their SSH key.
type lab struct {
	*testenv.Cluster
	addresses map[string]string
}

const sshConfig = `Host *
  User root
  IdentityFile vm-key
  IdentitiesOnly yes
  UserKnownHostsFile known_hosts
  StrictHostKeyChecking accept-new
  KexAlgorithms curve25519-sha256
  LogLevel ERROR
`

func newLab(t *testing.T, guests ...string) *lab {
	cluster := &testenv.Cluster{Name: "vm", Dir: t.TempDir(), Binary: filepath.Join(testenv.Root(), "bin", "drover"), Source: testenv.Source()}
	l := &lab{cluster, map[string]string{}}
	l.Run(t, "init", "metal", "--name", l.Name, "--key")
	l.runLocally(t, "ip link add guests up type bridge && ip address add 172.30.0.1/24 dev guests")
	t.Cleanup(func() { l.runLocally(t, "ip link delete guests") })
	var config string
	for n, name := range guests {
		l.addresses[name] = fmt.Sprint("172.30.0.", 10+n)
		config += fmt.Sprintf("Host %s\n  HostName %s\n", name, l.addresses[name])
		l.boot(t, name, n)
	}
	testenv.Must(t, os.WriteFile(filepath.Join(l.Dir, "ssh_config"), []byte(config+sshConfig), 0o600))
	for _, name := range guests {
		testenv.Eventually(t, "sshd on "+name, func() error {
			_, err := l.try(name, "true")
			return err
		})
	}
	return l
}

// boot starts a guest, whose writes to the disk last until the test ends.
func (l *lab) boot(t *testing.T, name string, n int) {
	l.runLocally(t, fmt.Sprintf("ip tuntap add %[1]s mode tap && ip link set %[1]s up master guests", name))
	console := filepath.Join(l.Dir, name+".console")
	// With cx16, a guest's kernel can panic under QEMU 7.2.
	qemu := exec.Command("qemu-system-x86_64", "-nodefaults", "-display", "none", "-serial", "file:"+console,
		"-accel", "tcg", "-cpu", "Westmere,-cx16", "-smp", "2", "-m", "4G", "-device", "virtio-rng",
		"-drive", "file=disk,format=raw,if=virtio,snapshot=on",
		"-nic", fmt.Sprintf("tap,ifname=%s,script=no,downscript=no,model=virtio,mac=52:54:00:00:00:%02x", name, n+1),
		"-fw_cfg", "opt/io.systemd.credentials/ssh.authorized_keys.root,file="+filepath.Join(l.Dir, "vm-key.pub"),
		"-kernel", "vmlinuz", "-initrd", "initrd.img",
		"-append", fmt.Sprintf("root=/dev/vda rw console=ttyS0 quiet audit=0 mitigations=off net.ifnames=0 systemd.firstboot=no systemd.hostname=%s ip=%s::172.30.0.1:255.255.255.0::eth0:none", name, l.addresses[name]))
	qemu.Dir, qemu.Stderr = diskDir(), os.Stderr
	// A test that times out runs no clean-up. Pdeathsig is sent when this thread exits.
	runtime.LockOSThread()
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(t, qemu.Start())
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := os.ReadFile(console)
			logs, _ := l.try(name, "tail -n 30 /var/log/drover.log; journalctl -n 25 --no-pager -o cat | cut -c-300")
			t.Logf("%s:\n%s\n%s", name, text[max(0, len(text)-2000):], logs)
		}
		testenv.Must(t, qemu.Process.Kill())
		_ = qemu.Wait() // it was killed
		l.runLocally(t, "ip link delete "+name)
	})
}

func (l *lab) run(args ...string) (string, error) {
	command := exec.Command(args[0], args[1:]...)
	command.Dir = l.Dir
	out, err := command.CombinedOutput()
	if err != nil {
		return string(out), fmt.Errorf("%q: %w: %s", args, err, out)
	}
	return strings.TrimSpace(string(out)), nil
}

// runLocally runs a script in the operator's directory.
func (l *lab) runLocally(t *testing.T, script string, args ...string) {
	t.Helper()
	_, err := l.run(append([]string{"sh", "-c", script, "sh"}, args...)...)
	testenv.Must(t, err)
}

func (l *lab) try(guest, script string) (string, error) {
	return l.run("ssh", "-F", "ssh_config", "-o", "ConnectTimeout=30", guest, script)
}

// on runs a script on a guest.
func (l *lab) on(t *testing.T, guest, script string) string {
	t.Helper()
	out, err := l.try(guest, script)
	testenv.Must(t, err)
	return out
}
