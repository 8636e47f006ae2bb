//go:build linux

package testenv

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/local"
	"github.com/drover-project/drover/internal/provider/local/machine"
	"github.com/drover-project/drover/internal/provider/local/supervisor"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
)

// LocalInfra is the local provider's infrastructure without Kubernetes. Its machines boot any user data,
// and can read the bundle.
type LocalInfra struct {
	provider.Cluster
	provider.Identity
	provider.InfraInputs
	Host machine.Host
}

// LocalInfra sets up the file's infrastructure, which `down` destroys.
func (c *Cluster) LocalInfra(t testing.TB) LocalInfra {
	t.Helper()
	ctx := context.Background()
	text, err := os.Open(filepath.Join(c.Dir, "cluster.yaml"))
	Must(t, err)
	defer text.Close()
	file, err := spectest.Read("cluster.yaml", text)
	Must(t, err)
	localProvider, err := local.New(file, c.Home(), CacheDir())
	Must(t, err)

	software := Bundle(t)
	s := LocalInfra{Identity: provider.Identity{ID: strings.ToLower(rand.Text()[:12])}}
	s.Bundle = software.Manifest
	s.Agent, err = boot.DescribeFile(c.Binary, "drover", bundle.Program)
	Must(t, err)
	Must(t, localProvider.Store().Upload(ctx, store.BlobKey(s.Agent.SHA256), c.Binary))
	for _, file := range software.Manifest.Files {
		Must(t, localProvider.Store().Upload(ctx, store.BlobKey(file.SHA256), software.Path(file)))
	}
	s.Placement, err = localProvider.Place(ctx)
	Must(t, err)
	s.Cluster = localProvider.Open(s.Identity)
	s.Host = supervisor.HostOf(s.ID, filepath.Join(c.Home(), "local", c.Name, "cloud"))
	Must(t, s.PrepareImage(ctx, func(string) {}))
	plan, err := s.Resources(s.InfraInputs).Plan(ctx)
	Must(t, err)
	Must(t, plan.Apply(ctx, func(resource.Change, bool) {}))
	return s
}
