package metal

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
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
ExecStart=` + boot.AgentPath + " " + daemonCommand + `
Restart=always
RestartSec=1
LimitNOFILE=1048576
OOMScoreAdjust=-900

[Install]
WantedBy=multi-user.target`
)

// writeFileScript returns a script that atomically replaces a file.
func writeFileScript(file, text string) string {
	return fmt.Sprintf("printf '%%s\\n' %s >%s.new; sync %[2]s.new; mv %[2]s.new %[2]s\n", boot.ShellQuote(text), file)
}

func writeJSONScript[T any](file string, value T) string {
	text, _ := json.Marshal(value) // cannot fail for these types
	return writeFileScript(file, string(text))
}

func (c *metalCluster) claimOf(member metalnode.Member) string {
	return strings.TrimSpace(c.identity.ID + " " + c.file.Name + " " + member.ID + " " + c.storeID())
}

// checkClaimScript returns a script that fails unless the host has this claim, since its name may resolve to another machine.
func checkClaimScript(claim string) string {
	return fmt.Sprintf("read -r claim <%s; [ \"$claim\" = %s ] || { echo \"it is claimed as $claim\"; exit 1; }\n", claimPath, boot.ShellQuote(claim))
}

// bootConfig returns a group's template, with the current time as its start.
func bootConfig(group *metalnode.Group) (config boot.Config, err error) {
	if err := json.Unmarshal([]byte(group.UserData), &config); err != nil {
		return config, fmt.Errorf("reading the template of pool %s: %w", group.Name, err)
	}
	config.Start.Revision, config.Start.At = group.Revision, time.Now().UTC()
	return config, nil
}

// startScript restarts the agent with a new configuration. It rotates the log, so that the log is about this start only.
func startScript(config boot.Config) string {
	summary := config.Start
	summary.Script = ""
	text, _ := json.Marshal(summary) // cannot fail for these types
	// Stop the old agent first, so that it cannot act on the new settings.
	return "systemctl stop drover 2>/dev/null || true\n" +
		fmt.Sprintf("[ ! -e %s ] || mv %[1]s %[1]s.1\n", scriptPath(boot.LogPath)) +
		writeJSONScript(scriptPath(boot.ConfigPath), config) + writeFileScript(completePath, summary.Token()+" "+string(text)) +
		scriptPath(boot.AgentPath) + " agent install || { rm " + completePath + "; exit 1; }\n"
}

// install brings a member's host to the state in the registry. It is idempotent. alreadyNode is set if
// Kubernetes may have the node from an earlier installation.
func (c *metalCluster) install(ctx context.Context, h host, alreadyNode bool) (err error) {
	defer func() { err = hostError(h.Name, err) }()
	if err := c.checkHostCredentials(); err != nil && h.member.Role == nodegroup.ControlPlane {
		return err
	}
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
	err = c.updateRegistry(ctx, func(registry *metalnode.Registry) (err error) {
		m := registry.Member(h.member.ID)
		config, err = bootConfig(registry.Group(m.Group))
		if err != nil {
			return err
		}
		config.Start.AlreadyNode = alreadyNode
		m.Host = h.Name
		m.Node = facts.node
		m.Address = c.addressOf(facts)
		m.Key = public
		m.HostKeys = facts.hostKeys
		if key := h.NewKey(); key != nil && !slices.Contains(m.HostKeys, ssh.FingerprintSHA256(key)) {
			m.HostKeys = append(m.HostKeys, ssh.FingerprintSHA256(key))
		}
		m.Revision, m.Started = config.Start.Revision, config.Start.At
		m.Marks = nodegroup.Marks{}
		member = *m
		credential.Machine = m.Machine
		for _, other := range registry.Members {
			if other.Role == nodegroup.ControlPlane {
				credential.Daemons = append(credential.Daemons, other.Address)
			}
		}
		if registry.VirtualIP.IsValid() {
			credential.Daemons = append(credential.Daemons, registry.VirtualIP)
		}
		return nil
	})
	if err != nil {
		return err
	}
	// A host that was removed while it was down still has its old installation.
	if seen := h.status(ctx, 0); seen.claim.machineID != member.ID {
		if err := c.reset(ctx, h.server); err != nil {
			return err
		}
		if member.Role != nodegroup.ControlPlane && seen.claim.replicaOwner == c.file.Name {
			if err := c.uninstallReplicaHost(ctx, h.server); err != nil {
				return err
			}
		}
	}
	claim := c.claimOf(member)
	dirs := strings.Join([]string{path.Dir(claimPath), scriptPath(boot.BinDir), scriptPath(path.Dir(boot.StoreDir))}, " ")
	writeClaim := fmt.Sprintf("(umask 022; mkdir -p %s)\n[ -s %s ] || { %s}\n", dirs, claimPath, writeFileScript(claimPath, claim))
	if err := h.modify(ctx, writeClaim+checkClaimScript(claim)); err != nil {
		return err
	}
	if err := c.sendAgent(ctx, h.server, facts.arch); err != nil {
		return err
	}
	script := checkClaimScript(claim) + writeJSONScript(scriptPath(metalnode.CredentialPath), credential)
	if member.Role == nodegroup.ControlPlane {
		if err := c.addReplica(ctx, h.server, member); err != nil {
			return err
		}
		if c.bucket != nil {
			script += c.bucket.script()
		}
		script += "(umask 022; " + writeFileScript(daemonUnitPath, daemonUnit) + ")\n"
		script += "systemctl enable --quiet " + daemonUnitName + "\nsystemctl restart " + daemonUnitName + "\n"
	}
	return h.modify(ctx, script+startScript(config))
}

// reset removes the node from a host, if this cluster has claimed it. On a host with a replica, the
// replica and drover's binary stay, and the daemon keeps running.
func (c *metalCluster) reset(ctx context.Context, server *server) error {
	seen := server.status(ctx, 0)
	if seen.err != nil || seen.claim.clusterID != c.identity.ID {
		return hostError(server.Name, seen.err)
	}
	script := fmt.Sprintf("rm -f %s\n[ ! -x %s ] || %[2]s agent reset\nrm -f %s %s",
		completePath, scriptPath(boot.AgentPath), scriptPath(boot.ConfigPath), scriptPath(metalnode.CredentialPath))
	if err := server.Stream(ctx, script, nil, nil); err != nil {
		return hostError(server.Name, fmt.Errorf("resetting it: %w", err))
	}
	// Without a replica only the claim identifies the owner, so it is removed last, with everything else.
	if seen.claim.replicaOwner == "" {
		return server.uninstall(ctx)
	}
	return hostError(server.Name, server.modify(ctx, "rm -rf "+path.Dir(claimPath)))
}

// uninstallReplicaHost removes what a reset leaves on a host with a replica of this cluster's store.
func (c *metalCluster) uninstallReplicaHost(ctx context.Context, server *server) error {
	seen := server.status(ctx, 0)
	if seen.err != nil || seen.claim.replicaOwner != c.file.Name || seen.claim.clusterID != "" {
		return hostError(server.Name, seen.err)
	}
	return server.uninstall(ctx)
}

func (s *server) uninstall(ctx context.Context) error {
	return hostError(s.Name, s.modify(ctx, uninstallScript))
}

var uninstallScript = fmt.Sprintf(`if [ -e %s ]; then systemctl disable --quiet --now %s; rm %[1]s; systemctl daemon-reload; fi
rm -rf %[3]s; rm -f %[4]s/id; rm -rf %[5]s %[6]s`,
	daemonUnitPath, daemonUnitName, scriptPath(path.Dir(boot.BinDir)),
	scriptPath(boot.StoreDir), scriptPath(path.Dir(boot.StoreDir)), path.Dir(claimPath))
