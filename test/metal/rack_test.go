//go:build e2e && linux

package metal

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/process"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/vnet"
	"github.com/drover-project/drover/test/testenv"
)

var (
	subnet    = netip.MustParsePrefix("172.29.0.0/24")
	virtualIP = netip.MustParseAddr("172.29.0.100")
	names     = []string{"jump", "cp1", "cp2", "cp3", "w1", "w2"}
)

func addressOf(name string) netip.Addr {
	return netip.AddrFrom4([4]byte{172, 29, 0, byte(10 + slices.Index(names, name))})
}

// rack is servers on a network with no egress. The operator can reach only the jump host's sshd.
type rack struct {
	*testenv.Cluster
	host    machine.Host
	network *vnet.Network
	running map[string]process.ID
}

// provision sets up a new server with sshd and a user with sudo.
const provision = `#!/bin/sh
set -e
useradd --create-home --shell /bin/bash --password '*' ops
install -d -m 700 -o ops /home/ops/.ssh
echo %s >/home/ops/.ssh/authorized_keys
echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops
systemctl enable --now ssh
`

const sshConfig = `Host jump
  HostName 127.0.0.1
  Port %d
  StrictHostKeyChecking accept-new
Host !jump *
  ProxyJump jump
Host *
  User ops
  IdentitiesOnly yes
  UserKnownHostsFile %s/known_hosts
  Ciphers aes128-gcm@openssh.com
  KexAlgorithms curve25519-sha256
`

func newRack(t testing.TB, servers ...string) *rack {
	dir, err := os.MkdirTemp("/var/tmp", "drover-rack")
	testenv.Must(t, err)
	host := machine.Host{Cluster: strings.ToLower(rand.Text()[:12]), Dir: dir, RunDir: filepath.Join(dir, "run")}
	r := &rack{running: map[string]process.ID{}, host: host}
	pin := filepath.Join(r.host.RunDir, "net")
	t.Cleanup(func() {
		testenv.Must(t, errors.Join(r.host.StopAll(context.Background()), vnet.Remove(pin), os.RemoveAll(dir)))
	})
	t.Chdir(dir)
	software := testenv.Bundle(t)
	runc, _ := software.Manifest.Find(bundle.Program, "runc")
	program, err := os.ReadFile(software.Path(runc))
	testenv.Must(t, err)
	testenv.Must(t, os.Mkdir("bin", 0o700))
	testenv.Must(t, os.WriteFile(r.host.Runc(), program, 0o700))
	testenv.Must(t, machine.CloneImage(t.Context(), testenv.CacheDir(), r.host.Image()))
	testenv.Must(t, vnet.Create(pin, subnet))
	r.network, err = vnet.Open(pin)
	testenv.Must(t, err)
	t.Cleanup(func() { _ = r.network.Close() })

	r.Cluster = &testenv.Cluster{
		Name: "rack", Dir: filepath.Join(dir, "a person's folder"), Binary: filepath.Join(root, "bin", "drover"), Source: testenv.Source(),
	}
	testenv.Must(t, os.Mkdir(r.Dir, 0o700))
	r.Run(t, "init", "metal", "--name", r.Name, "--key")
	r.Target = fmt.Sprintf("metal: {virtualIP: %s, sshConfig: ssh_config, identityFile: rack-key}\nprotect: false", virtualIP)
	config := fmt.Sprintf(sshConfig, r.forward(t, 22, addressOf("jump")), dir)
	for _, name := range names[1:] {
		config += fmt.Sprintf("Host %s\n  HostName %s\n", name, addressOf(name))
	}
	testenv.Must(t, os.WriteFile(filepath.Join(r.Dir, "ssh_config"), []byte(config), 0o600))
	t.Cleanup(func() {
		for _, name := range servers {
			if _, runs := r.running[name]; runs && t.Failed() {
				out, _ := r.tryConsole(name, "tail -n 25 "+boot.LogPath+"; journalctl -u drover-keeper -n 12 --no-pager; journalctl -u kubelet -n 6 --no-pager -o cat | cut -c-300")
				t.Logf("%s:\n%s", name, out)
			}
		}
	})
	servers = append(servers, "jump")
	for _, name := range servers {
		r.start(t, name)
	}
	for _, name := range servers {
		r.awaitSSH(t, name)
	}
	return r
}

// root is found before a test leaves the project's directory.
var root = testenv.Root()

func (r *rack) machine(name string) machine.Machine { return r.host.Machine("m-" + name) }

// start boots a server, from a new disk if it has none.
func (r *rack) start(t testing.TB, name string) {
	key, err := os.ReadFile(filepath.Join(r.Dir, "rack-key.pub"))
	testenv.Must(t, err)
	seed := machine.Seed{
		Hostname: name, Address: addressOf(name), Resolver: vnet.Gateway(subnet), UserData: fmt.Sprintf(provision, boot.ShellQuote(string(key))),
	}
	testenv.Must(t, r.machine(name).Format(seed))
	role := nodegroup.Worker
	if strings.HasPrefix(name, "cp") {
		role = nodegroup.ControlPlane
	}
	attach := func(pid int) error { return r.network.Attach(pid, "v"+name, addressOf(name)) }
	r.running[name], err = r.machine(name).Start(t.Context(), name, role, attach)
	testenv.Must(t, err)
}

func (r *rack) awaitSSH(t testing.TB, name string) {
	testenv.Eventually(t, "sshd on "+name, func() error {
		_, err := r.tryConsole(name, "systemctl is-active ssh && test -e /etc/sudoers.d/ops")
		return err
	})
}

// powerOff takes the link down first, so that no connection is closed cleanly.
func (r *rack) powerOff(t testing.TB, name string) {
	delete(r.running, name)
	testenv.Must(t, errors.Join(r.network.Detach("v"+name), r.machine(name).Stop(t.Context())))
}

// reinstall gives a server an empty disk, and so a new host key and machine id.
func (r *rack) reinstall(t testing.TB, name string) {
	r.powerOff(t, name)
	testenv.Must(t, r.machine(name).Destroy(t.Context()))
	r.start(t, name)
	r.awaitSSH(t, name)
}

// tryConsole runs a script at a server's console.
func (r *rack) tryConsole(name, script string) (string, error) {
	var out strings.Builder
	command := provider.Command{Args: []string{"sh", "-c", script}, Stdout: &out, Stderr: &out}
	err := r.machine(name).Exec(context.Background(), command)
	return strings.TrimSpace(out.String()), err
}

func (r *rack) console(t testing.TB, name, script string) string {
	t.Helper()
	out, err := r.tryConsole(name, script)
	if err != nil {
		t.Fatalf("%s on %s: %v: %s", script, name, err, out)
	}
	return out
}

// trust reads a server's new key at its console, and adds it to the operator's known_hosts.
func (r *rack) trust(t testing.TB, name string) {
	line := addressOf(name).String() + " " + r.console(t, name, "cat "+boot.HostKeyPath) + "\n"
	known, _ := os.ReadFile(filepath.Join(r.host.Dir, "known_hosts"))
	testenv.Must(t, os.WriteFile(filepath.Join(r.host.Dir, "known_hosts"), append(known, line...), 0o600))
}

// forward returns a port of loopback that leads to a port of each address in turn.
func (r *rack) forward(t testing.TB, port uint16, to ...netip.Addr) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	r.balance(t, listener, port, to...)
	return listener.Addr().(*net.TCPAddr).Port
}

func (r *rack) balance(t testing.TB, listener net.Listener, port uint16, to ...netip.Addr) {
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for n := 0; ; n++ {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer client.Close()
				server, err := r.network.Dial(context.Background(), netip.AddrPortFrom(to[n%len(to)], port))
				if err != nil {
					return
				}
				go func() {
					_, _ = io.Copy(server, client)
					_ = server.Close()
				}()
				_, _ = io.Copy(client, server)
			}()
		}
	}()
}

// kube reaches the API at the virtual IP.
func (r *rack) kube(t testing.TB) testenv.Kube {
	path := filepath.Join(r.Dir, "kubeconfig")
	server := fmt.Sprint("https://127.0.0.1:", r.forward(t, boot.APIPort, virtualIP))
	testenv.Must(t, os.WriteFile(path, []byte(r.Run(t, "kubeconfig", "--server", server)), 0o600))
	return testenv.Connect(t, path)
}

// holders are the servers that have the virtual IP.
func (r *rack) holders(t testing.TB) (found []string) {
	for name := range r.running {
		if strings.Contains(r.console(t, name, "ip -o address"), " "+virtualIP.String()+"/") {
			found = append(found, name)
		}
	}
	return found
}

// leftovers lists everything on a server that drover or Kubernetes could have left.
func (r *rack) leftovers(t testing.TB, name string) string {
	return r.console(t, name, `find /etc /opt /usr/local /var/lib /var/log /run /home /root /srv -maxdepth 4 2>/dev/null |
grep -iE 'drover|kube|cni|containerd|etcd|pods|containers|flannel|^/opt/|^/srv/' | grep -vE '^/run/(systemd|log)/|^/var/lib/(cloud|dpkg)/' | sort
ip -o link | cut -d: -f2 | cut -d@ -f1; ip -o -4 address | awk '{print $4}'; ip route
nft list ruleset | grep -iE 'kube|drover|cni|jump|masq|comment'; ps -eo comm= | grep -E 'drover|kube|containerd|etcd|pause|coredns|web'
grep -E 'kubelet/|containerd/|netns/' /proc/mounts; true`)
}
