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
	keeperName = "drover-keeper"
	keeperPath = "etc/systemd/system/" + keeperName + ".service"
	keeperUnit = `[Unit]
Description=drover's store and virtual IP
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
ExecStart=` + boot.AgentPath + " " + KeepCommand + `
Restart=always
RestartSec=1
LimitNOFILE=1048576
OOMScoreAdjust=-900

[Install]
WantedBy=multi-user.target`
)

// put is a script that replaces a file with a line or more of text.
func put(file, text string) string {
	return fmt.Sprintf("printf '%%s\\n' %s >%s.new; sync %[2]s.new; mv %[2]s.new %[2]s\n", boot.ShellQuote(text), file)
}

func putJSON[T any](file string, value T) string {
	text, _ := json.Marshal(value) // plain data
	return put(file, string(text))
}

func (s *site) claimOf(member metalnode.Member) string {
	return s.identity.ID + " " + s.file.Name + " " + member.ID
}

// guard is a script that stops unless the host has this claim. A name may have come to lead elsewhere.
func guard(claim string) string {
	return fmt.Sprintf("read -r claim <%s; [ \"$claim\" = %s ] || { echo \"it is claimed as $claim\"; exit 1; }\n", claimPath, boot.ShellQuote(claim))
}

// configOf is a group's template, as a start that begins now.
func configOf(group *metalnode.Group) (config boot.Config, err error) {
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
		fmt.Sprintf("[ ! -e %s ] || mv %[1]s %[1]s.1\n", at(boot.LogPath)) +
		putJSON(at(boot.ConfigPath), config) + put(wholePath, summary.Token()+" "+string(text)) +
		at(boot.AgentPath) + " agent install || { rm " + wholePath + "; exit 1; }\n"
}

// install makes a member's host what the roster says that it is. It is safe to repeat. again is set
// if Kubernetes may know the node from before.
func (s *site) install(ctx context.Context, h host, again bool) (err error) {
	defer func() { err = on(h.Name, err) }()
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
	err = s.edit(ctx, func(roster *metalnode.Roster) (err error) {
		m := roster.Member(h.member.ID)
		if config, err = configOf(roster.Group(m.Group)); err != nil {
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
				credential.Keepers = append(credential.Keepers, other.Address)
			}
		}
		if roster.VirtualIP.IsValid() {
			credential.Keepers = append(credential.Keepers, roster.VirtualIP)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// It may be a host that left the cluster while it was down, and still has its old self.
	if seen := h.look(ctx, 0); seen.claim.machine != member.ID {
		if err := s.reset(ctx, h.server); err != nil {
			return err
		}
		if member.Role != nodegroup.ControlPlane && seen.claim.store == s.file.Name {
			if err := s.uninstall(ctx, h.server); err != nil {
				return err
			}
		}
	}
	claim := s.claimOf(member)
	err = h.change(ctx, fmt.Sprintf("(umask 022; mkdir -p %s %s %s)\n[ -s %s ] || { %s}\n",
		path.Dir(claimPath), at(boot.BinDir), at(path.Dir(boot.StoreDir)), claimPath, put(claimPath, claim))+guard(claim))
	if err == nil {
		err = s.sendAgent(ctx, h.server, facts.arch)
	}
	script := guard(claim) + putJSON(at(metalnode.CredentialPath), credential)
	if err == nil && member.Role == nodegroup.ControlPlane {
		err = s.keep(ctx, h.server, member)
		script += "(umask 022; " + put(keeperPath, keeperUnit) + ")\nsystemctl enable --quiet " + keeperName + "\nsystemctl restart " + keeperName + "\n"
	}
	if err != nil {
		return err
	}
	return h.change(ctx, script+startScript(config))
}

// sendAgent takes the agent from the host's own copy of the store if it can, and otherwise uploads it.
func (s *site) sendAgent(ctx context.Context, server *server, arch string) error {
	settings, _, err := store.Read[boot.Settings](ctx, s.store, store.SettingsKey)
	if err != nil {
		return err
	}
	agent := settings.Software[arch].Agent
	receive := fmt.Sprintf(`>%[1]s.new
[ "$(sha256sum <%[1]s.new)" = %[2]s ] || { echo "the agent arrived damaged" >&2; exit 1; }
chmod 755 %[1]s.new; sync %[1]s.new; mv %[1]s.new %[1]s`, at(boot.AgentPath), boot.ShellQuote(agent.SHA256+"  -"))
	own := boot.ShellQuote(path.Join(at(boot.StoreDir), "files", agent.SHA256))
	if _, err := server.Run(ctx, "[ -e "+own+" ]"); err == nil {
		return server.Stream(ctx, "cat "+own+receive, nil, nil)
	}
	local, err := s.agent(ctx, agent)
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

// agent returns the path of an agent on this machine: this very program, or a copy from the store.
func (t *Target) agent(ctx context.Context, agent bundle.File) (string, error) {
	t.mu.Lock()
	if t.agents[agent.SHA256] == nil {
		t.agents[agent.SHA256] = sync.OnceValues(func() (string, error) { return t.fetchAgent(ctx, agent) })
	}
	fetch := t.agents[agent.SHA256]
	t.mu.Unlock()
	return fetch()
}

func (t *Target) fetchAgent(ctx context.Context, agent bundle.File) (local string, err error) {
	if self, err := os.Executable(); err == nil {
		if file, _ := boot.DescribeFile(self, agent.Name, agent.Kind); file.SHA256 == agent.SHA256 {
			return self, nil
		}
	}
	t.mu.Lock()
	if t.scratch == "" {
		t.scratch, err = os.MkdirTemp("", "drover-agent")
	}
	local = filepath.Join(t.scratch, filepath.Base(agent.SHA256))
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
func (s *site) reset(ctx context.Context, server *server) error {
	seen := server.look(ctx, 0)
	if seen.err != nil || seen.claim.cluster != s.identity.ID {
		return on(server.Name, seen.err)
	}
	script := fmt.Sprintf("rm -f %s\n[ ! -x %s ] || %[2]s agent reset\nrm -f %s %s", wholePath, at(boot.AgentPath), at(boot.ConfigPath), at(metalnode.CredentialPath))
	if err := server.Stream(ctx, script, nil, nil); err != nil {
		return on(server.Name, fmt.Errorf("resetting it: %w", err))
	}
	// With no store to say whose the rest is, the claim must outlast it.
	if seen.claim.store == "" {
		return on(server.Name, server.change(ctx, uninstallScript))
	}
	return on(server.Name, server.change(ctx, "rm -rf "+path.Dir(claimPath)))
}

// uninstall removes what a reset leaves on a host that kept this cluster's store.
func (s *site) uninstall(ctx context.Context, server *server) error {
	seen := server.look(ctx, 0)
	if seen.err != nil || seen.claim.store != s.file.Name || seen.claim.cluster != "" {
		return on(server.Name, seen.err)
	}
	return on(server.Name, server.change(ctx, uninstallScript))
}

var uninstallScript = fmt.Sprintf(`if [ -e %s ]; then systemctl disable --quiet --now %s; rm %[1]s; systemctl daemon-reload; fi
rm -rf %[3]s; rm -f %[4]s/id; rm -rf %[5]s %[6]s`,
	keeperPath, keeperName, at(path.Dir(boot.BinDir)), at(boot.StoreDir), at(path.Dir(boot.StoreDir)), path.Dir(claimPath))
