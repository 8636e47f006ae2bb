package metal

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/store"
)

const (
	daemonUnitName = "drover-keeper"
	daemonUnitPath = "etc/systemd/system/" + daemonUnitName + ".service"
	daemonUnit     = `[Unit]
Description=drover's store and virtual IP
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=` + boot.AgentPath + " " + DaemonCommand + `
Restart=always
RestartSec=1
LimitNOFILE=1048576
OOMScoreAdjust=-900

[Install]
WantedBy=multi-user.target`
)

// writeFileScript is a script that replaces a file with a line or more of text.
func writeFileScript(file, text string) string {
	return fmt.Sprintf("printf '%%s\\n' %s >%s.new; sync %[2]s.new; mv %[2]s.new %[2]s\n", boot.ShellQuote(text), file)
}

func writeJSONScript[T any](file string, value T) string {
	text, _ := json.Marshal(value) // plain data
	return writeFileScript(file, string(text))
}

func (s *metalCluster) claimOf(member metalnode.Member) string {
	return s.identity.ID + " " + s.file.Name + " " + member.ID
}

// checkClaimScript is a script that stops unless the host has this claim. A name may have come to lead elsewhere.
func checkClaimScript(claim string) string {
	return fmt.Sprintf("read -r claim <%s; [ \"$claim\" = %s ] || { echo \"it is claimed as $claim\"; exit 1; }\n", claimPath, boot.ShellQuote(claim))
}

// bootConfig is a group's template, as a start that begins now.
func bootConfig(group *metalnode.Group) (config boot.Config, err error) {
	if err := json.Unmarshal([]byte(group.UserData), &config); err != nil {
		return config, fmt.Errorf("reading the template of pool %s: %w", group.Name, err)
	}
	config.Start.Revision, config.Start.At = group.Revision, time.Now().UTC()
	return config, nil
}

// startScript hands the agent a start. The log begins anew, so that all in it is about this one.
func startScript(config boot.Config) string {
	summary := config.Start
	summary.Script = ""
	text, _ := json.Marshal(summary) // plain data
	// Stopped first, so that the old agent cannot take a step with the new settings.
	return "systemctl stop drover 2>/dev/null || true\n" +
		fmt.Sprintf("[ ! -e %s ] || mv %[1]s %[1]s.1\n", scriptPath(boot.LogPath)) +
		writeJSONScript(scriptPath(boot.ConfigPath), config) + writeFileScript(completePath, summary.Token()+" "+string(text)) +
		scriptPath(boot.AgentPath) + " agent install || { rm " + completePath + "; exit 1; }\n"
}

// install makes a member's host what the roster says that it is. It is safe to repeat. again is set
// if Kubernetes may know the node from before.
func (s *metalCluster) install(ctx context.Context, h host, again bool) (err error) {
	defer func() { err = hostError(h.Name, err) }()
	facts, err := h.facts(ctx)
	if err != nil {
		return err
	}
	public, private, err := ed25519.GenerateKey(nil)
	if err != nil {
		return err
	}
	var member metalnode.Member
	var config boot.Config
	credential := metalnode.Credential{Key: private}
	err = s.updateRegistry(ctx, func(roster *metalnode.Registry) (err error) {
		m := roster.Member(h.member.ID)
		if config, err = bootConfig(roster.Group(m.Group)); err != nil {
			return err
		}
		m.Host, m.Node, m.Address, m.Key, m.HostKeys = h.Name, facts.node, s.addressOf(facts), public, facts.hostKeys
		if key := h.NewKey(); key != nil && !slices.Contains(m.HostKeys, ssh.FingerprintSHA256(key)) {
			m.HostKeys = append(m.HostKeys, ssh.FingerprintSHA256(key))
		}
		m.Revision, m.Started, m.Marks = config.Start.Revision, config.Start.At, nodegroup.Marks{}
		member, credential.Machine, config.Start.AlreadyNode = *m, m.Machine, again
		for _, other := range roster.Members {
			if other.Role == nodegroup.ControlPlane {
				credential.Daemons = append(credential.Daemons, other.Address)
			}
		}
		if roster.VirtualIP.IsValid() {
			credential.Daemons = append(credential.Daemons, roster.VirtualIP)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// It may be a host that left the cluster while it was down, and still has its old self.
	if seen := h.status(ctx, 0); seen.claim.machineID != member.ID {
		if err := s.reset(ctx, h.server); err != nil {
			return err
		}
		if member.Role != nodegroup.ControlPlane && seen.claim.replicaOwner == s.file.Name {
			if err := s.uninstall(ctx, h.server); err != nil {
				return err
			}
		}
	}
	claim := s.claimOf(member)
	err = h.modify(ctx, fmt.Sprintf("(umask 022; mkdir -p %s %s %s)\n[ -s %s ] || { %s}\n",
		path.Dir(claimPath), scriptPath(boot.BinDir), scriptPath(path.Dir(boot.StoreDir)), claimPath, writeFileScript(claimPath, claim))+checkClaimScript(claim))
	if err == nil {
		err = s.sendAgent(ctx, h.server, facts.arch)
	}
	script := checkClaimScript(claim) + writeJSONScript(scriptPath(metalnode.CredentialPath), credential)
	if err == nil && member.Role == nodegroup.ControlPlane {
		err = s.addReplica(ctx, h.server, member)
		script += "(umask 022; " + writeFileScript(daemonUnitPath, daemonUnit) + ")\nsystemctl enable --quiet " + daemonUnitName + "\nsystemctl restart " + daemonUnitName + "\n"
	}
	if err != nil {
		return err
	}
	return h.modify(ctx, script+startScript(config))
}

// sendAgent takes the agent from the host's own copy of the store if it can, and otherwise uploads it.
func (s *metalCluster) sendAgent(ctx context.Context, server *server, arch string) error {
	settings, _, err := store.Read[boot.Settings](ctx, s.store, store.SettingsKey)
	if err != nil {
		return err
	}
	agent := settings.Software[arch].Agent
	receive := fmt.Sprintf(`>%[1]s.new
[ "$(sha256sum <%[1]s.new)" = %[2]s ] || { echo "the agent arrived damaged" >&2; exit 1; }
chmod 755 %[1]s.new; sync %[1]s.new; mv %[1]s.new %[1]s`, scriptPath(boot.AgentPath), boot.ShellQuote(agent.SHA256+"  -"))
	own := boot.ShellQuote(path.Join(scriptPath(boot.StoreDir), "files", agent.SHA256))
	if _, err := server.Run(ctx, "[ -e "+own+" ]"); err == nil {
		return server.Stream(ctx, "cat "+own+receive, nil, nil)
	}
	local, err := s.localAgent(ctx, agent)
	if err != nil {
		return fmt.Errorf("fetching the agent: %w", err)
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	select {
	case s.uploads <- struct{}{}:
		defer func() { <-s.uploads }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return server.Stream(ctx, "cat "+receive, file, nil)
}

// localAgent returns the path of an agent on this machine: this very program, or a copy from the store.
func (t *metalProvider) localAgent(ctx context.Context, agent bundle.File) (string, error) {
	t.mu.Lock()
	if t.agents[agent.SHA256] == nil {
		t.agents[agent.SHA256] = sync.OnceValues(func() (string, error) { return t.fetchAgent(ctx, agent) })
	}
	fetch := t.agents[agent.SHA256]
	t.mu.Unlock()
	return fetch()
}

func (t *metalProvider) fetchAgent(ctx context.Context, agent bundle.File) (local string, err error) {
	if self, err := os.Executable(); err == nil {
		if file, _ := boot.DescribeFile(self, agent.Name, agent.Kind); file.SHA256 == agent.SHA256 {
			return self, nil
		}
	}
	t.mu.Lock()
	if t.tempDir == "" {
		t.tempDir, err = os.MkdirTemp("", "drover-agent")
	}
	local = filepath.Join(t.tempDir, filepath.Base(agent.SHA256))
	t.mu.Unlock()
	if err != nil {
		return "", err
	}
	content, err := t.store.Open(ctx, store.BlobKey(agent.SHA256))
	if err != nil {
		return "", err
	}
	defer content.Close()
	file, err := os.Create(local)
	if err != nil {
		return "", err
	}
	_, err = io.Copy(file, content)
	return local, errors.Join(err, file.Close())
}

// reset takes the node off a host, if this cluster has claimed it. The agent's program and a copy
// of the store stay, and the keeper goes on running.
func (s *metalCluster) reset(ctx context.Context, server *server) error {
	seen := server.status(ctx, 0)
	if seen.err != nil || seen.claim.clusterID != s.identity.ID {
		return hostError(server.Name, seen.err)
	}
	script := fmt.Sprintf("rm -f %s\n[ ! -x %s ] || %[2]s agent reset\nrm -f %s %s", completePath, scriptPath(boot.AgentPath), scriptPath(boot.ConfigPath), scriptPath(metalnode.CredentialPath))
	if err := server.Stream(ctx, script, nil, nil); err != nil {
		return hostError(server.Name, fmt.Errorf("resetting it: %w", err))
	}
	// With no store to say whose the rest is, the claim must outlast it.
	if seen.claim.replicaOwner == "" {
		return hostError(server.Name, server.modify(ctx, uninstallScript))
	}
	return hostError(server.Name, server.modify(ctx, "rm -rf "+path.Dir(claimPath)))
}

// uninstall removes what a reset leaves on a host that kept this cluster's store.
func (s *metalCluster) uninstall(ctx context.Context, server *server) error {
	seen := server.status(ctx, 0)
	if seen.err != nil || seen.claim.replicaOwner != s.file.Name || seen.claim.clusterID != "" {
		return hostError(server.Name, seen.err)
	}
	return hostError(server.Name, server.modify(ctx, uninstallScript))
}

var uninstallScript = fmt.Sprintf(`if [ -e %s ]; then systemctl disable --quiet --now %s; rm %[1]s; systemctl daemon-reload; fi
rm -rf %[3]s; rm -f %[4]s/id; rm -rf %[5]s %[6]s`,
	daemonUnitPath, daemonUnitName, scriptPath(path.Dir(boot.BinDir)), scriptPath(boot.StoreDir), scriptPath(path.Dir(boot.StoreDir)), path.Dir(claimPath))
