package metal

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"sync"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

// sendAgent copies the agent from the host's replica if that has it, and otherwise uploads it.
func (c *metalCluster) sendAgent(ctx context.Context, server *server, arch string) error {
	settings, _, err := store.Read[boot.Settings](ctx, c.store, store.SettingsKey)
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
	local, err := c.localAgent(ctx, agent)
	if err != nil {
		return fmt.Errorf("fetching the agent: %w", err)
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	select {
	case c.uploads <- struct{}{}:
		defer func() { <-c.uploads }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return server.Stream(ctx, "cat "+receive, file, nil)
}

// localAgent returns the path of an agent on this machine: the running binary, or a copy from the store.
func (p *metalProvider) localAgent(ctx context.Context, agent bundle.File) (string, error) {
	p.mu.Lock()
	if p.agents[agent.SHA256] == nil {
		p.agents[agent.SHA256] = sync.OnceValues(func() (string, error) { return p.fetchAgent(ctx, agent) })
	}
	fetch := p.agents[agent.SHA256]
	p.mu.Unlock()
	return fetch()
}

func (p *metalProvider) fetchAgent(ctx context.Context, agent bundle.File) (local string, err error) {
	if self, err := os.Executable(); err == nil {
		if file, _ := boot.DescribeFile(self, agent.Name, agent.Kind); file.SHA256 == agent.SHA256 {
			return self, nil
		}
	}
	p.mu.Lock()
	if p.tempDir == "" {
		p.tempDir, err = os.MkdirTemp("", "drover-agent")
	}
	local = filepath.Join(p.tempDir, filepath.Base(agent.SHA256))
	p.mu.Unlock()
	if err != nil {
		return "", err
	}
	content, err := p.store.Open(ctx, store.BlobKey(agent.SHA256))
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
