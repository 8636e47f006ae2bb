package metal

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/provider/sshclient/sshtest"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
)

// rig is servers that ssh logs in to and that run drover's scripts. Their /proc is plain files, and their
// agent is a stub.
type rig struct {
	testing.TB
	*sshtest.Lab
	servers map[string]*sshtest.Server
	// home is the operator's, name the cluster's, lost is metal.lost, and store is the store field.
	home, name, lost, store string
	identity                provider.Identity
}

func newRig(t testing.TB, names ...string) *rig {
	r := &rig{TB: t, Lab: sshtest.New(t), servers: map[string]*sshtest.Server{}, home: t.TempDir(), name: "shop"}
	r.identity = provider.Identity{ID: "id1", Placement: boot.Placement{Arch: "amd64", Endpoint: "192.0.2.200"}}
	r.add(names...)
	return r
}

func (r *rig) add(names ...string) {
	for _, name := range names {
		s := r.Start(name)
		r.servers[name] = s
		for path, text := range map[string]string{
			"etc/machine-id": fmt.Sprintf("%x", rand.Text()[:16]), "etc/os-release": "PRETTY_NAME=\"Debian 13\"\nID=debian",
			hostsPath: "127.0.0.1 localhost", resolverPath: "nameserver 192.0.2.1", "etc/systemd/system/ssh.service": "", "var/lib/dpkg/status": "", "opt/theirs": "",
			"proc/sys/kernel/hostname": name, "proc/sys/kernel/osrelease": "6.12.48+deb13-amd64", "proc/meminfo": "MemTotal:  8000000 kB",
			"proc/swaps": "Filename Type Size", "proc/net/tcp": "   0: 00000000:0016 00000000:0000 0A 00000000:00000000",
			systemdPath + "/unit": "", cgroup2Path: "cpu",
		} {
			s.Write(path, text+"\n")
		}
		r.network(name, fmt.Sprintf("192.0.2.%d/24", 10+len(r.servers)))
		s.Program("df", "echo Filesystem 1024-blocks Used Available; echo /dev/sda 99000000 1 50000000 1% /")
		s.Program("uname", "echo x86_64")
		// drover's scripts also look in /usr/sbin, where the machine that runs the tests may have these, or not.
		for _, program := range []string{"systemctl", "modprobe", "iptables", "nft"} {
			s.Program(program, "")
		}
	}
}

// network gives a server its addresses, the first on the link of the default route.
func (r *rig) network(name string, addresses ...string) {
	script := `[ "$2" != route ] || { echo default via 192.0.2.1 dev eth0; exit; }`
	for i, address := range addresses {
		script += fmt.Sprintf("\necho '%d: eth%d    inet %s scope global'", i+2, i, address)
	}
	r.servers[name].Program("ip", script)
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// command is one run of drover with these hosts.
func (r *rig) command(controlPlane, web string) *metalProvider {
	r.Helper()
	storeField := ""
	if r.store != "" {
		storeField = "\nstore: " + r.store
	}
	file, err := spectest.Read("cluster.yaml", strings.NewReader(fmt.Sprintf(
		"apiVersion: drover/v1\nkind: Cluster\nname: %s\nmetal: {virtualIP: 192.0.2.200, sshConfig: %q, lost: [%s]}\ncontrolPlane: {hosts: [%s]}\npools: {conformance: {hosts: [%s]}}",
		r.name, r.Config, r.lost, controlPlane, web)+storeField))
	r.must(err)
	opened, err := New(file, r.home, false)
	r.must(err)
	t := opened.(*metalProvider)
	r.Cleanup(func() { _ = t.Close() })
	return t
}

const agentScript = `#!/bin/sh
case $2 in
install) read -r token _ <etc/drover/whole; printf %s "$token" >var/lib/drover/started ;;
reset) rm -f var/lib/drover/started ;;
esac
`

// publish does what `up` does before it makes groups.
func (r *rig) publish(t *metalProvider) provider.Cluster {
	r.Helper()
	ctx, path := context.Background(), filepath.Join(r.TempDir(), "agent")
	r.must(os.WriteFile(path, []byte(agentScript), 0o600))
	agent, err := boot.DescribeFile(path, "drover", bundle.Program)
	r.must(err)
	_, err = store.Write(ctx, t.Store(), store.SettingsKey, boot.Settings{Software: map[string]boot.Software{"amd64": {Agent: agent}}}, store.Always)
	r.must(err)
	r.must(t.Store().Upload(ctx, store.BlobKey(agent.SHA256), path))
	return t.Open(r.identity)
}

const pool = "conformance"

func group(name, revision string, minSize, maxSize int) provider.GroupConfig {
	role := nodegroup.Worker
	if name == controlPlane {
		role = nodegroup.ControlPlane
	}
	config, _ := json.Marshal(boot.Config{Pool: name, Role: role, Start: boot.Start{Script: "#!/bin/sh\necho it's secret"}})
	return provider.GroupConfig{GroupSpec: nodegroup.GroupSpec{
		Name: name, Role: role, Min: minSize, Max: maxSize, Revision: revision, UserData: string(config),
	}}
}

// create makes a cluster of these hosts.
func (r *rig) create(control, web string) provider.Cluster {
	r.Helper()
	t := r.command(control, web)
	_, err := r.plan(t)
	r.must(err)
	cluster := r.publish(t)
	for name, hosts := range map[string]string{controlPlane: control, pool: web} {
		size := len(strings.Fields(hosts))
		r.must(cluster.Groups.PutGroup(context.Background(), group(name, "one", size, size)))
	}
	return cluster
}

func (r *rig) plan(t *metalProvider) (*resource.Plan, error) {
	return t.Open(r.identity).Resources(provider.InfraInputs{Pools: []string{controlPlane, pool}}).Plan(context.Background())
}

// converge applies the plan, and checks its changes and that the next plan is empty.
func (r *rig) converge(t *metalProvider, want ...string) {
	r.Helper()
	for _, want := range [][]string{want, nil} {
		plan, err := r.plan(t)
		r.must(err)
		if got := fmt.Sprint(plan.Changes()); got != fmt.Sprint(want) {
			r.Fatalf("the plan is %s, want %s", got, want)
		}
		r.must(plan.Apply(context.Background(), func(resource.Change, bool) {}))
	}
}

func (r *rig) machine(cluster provider.Cluster, node string) nodegroup.Machine {
	r.Helper()
	inventory, err := cluster.Nodes.List(context.Background())
	r.must(err)
	m, _ := inventory.Machine(node)
	return m
}

// disk lists a server's files and directories, with the files' contents.
func (r *rig) disk(name string) map[string]string {
	files, root := map[string]string{}, os.DirFS(r.servers[name].Root)
	r.must(fs.WalkDir(root, ".", func(path string, _ fs.DirEntry, err error) error {
		data, _ := fs.ReadFile(root, path)
		files[path] = string(data)
		return err
	}))
	return files
}

func (r *rig) wipe(name string) {
	for _, dir := range []string{"etc/drover", "var/lib/drover", "opt/drover", daemonUnitPath} {
		r.must(os.RemoveAll(filepath.Join(r.servers[name].Root, dir)))
	}
}

func (r *rig) wantError(err error, parts ...string) {
	r.Helper()
	for _, text := range parts {
		if err == nil || !strings.Contains(err.Error(), text) {
			r.Errorf("want an error with %q, got: %v", text, err)
		}
	}
}

func (r *rig) down(command *metalProvider) error {
	plan, err := command.Open(r.identity).Resources(provider.InfraInputs{Destroy: true}).PlanDestroy(r.Context())
	if err != nil {
		return err
	}
	if err := plan.Apply(r.Context(), func(resource.Change, bool) {}); err != nil {
		return err
	}
	return command.DeleteStore(r.Context())
}
