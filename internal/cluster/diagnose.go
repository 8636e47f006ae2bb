package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/diagnose"
	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// DiagnoseOptions narrow a diagnosis.
type DiagnoseOptions struct {
	// Folder is the one that the archive unpacks to.
	Folder string
	// Nodes are the machines to ask. With none, all are.
	Nodes   []string
	Timeout time.Duration
}

// Diagnose writes an archive of logs and state, and lists what it lacks. It needs only the store,
// takes no lock and changes nothing.
func (c *Cluster) Diagnose(ctx context.Context, to io.Writer, options DiagnoseOptions) (missing []string, err error) {
	if err := c.Provider.Check(ctx); err != nil {
		return nil, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return nil, err
	}
	secrets, unread := s.secrets(ctx)
	if unread != nil {
		c.Progress.Note("these secrets cannot be read here, and so are hidden only if they look like credentials:\n" + unread.Error())
	}
	archive := diagnose.New(to, options.Folder, secrets)
	limited, cancel := context.WithTimeoutCause(ctx, options.Timeout, errors.New("--timeout has passed"))
	defer cancel()

	var gathering sync.WaitGroup
	gathering.Go(func() { s.gatherState(limited, archive) })
	gathering.Go(func() { s.gatherKubernetes(limited, archive) })
	err = s.gatherMachines(limited, archive, options.Nodes)
	if gathering.Wait(); err != nil || ctx.Err() != nil {
		return nil, errors.Join(err, context.Cause(ctx))
	}
	return archive.Close()
}

// secrets are the cluster's keys, and whatever the file or an earlier revision may hold.
func (s *session) secrets(ctx context.Context) (secrets redact.Secrets, unread error) {
	key, unread := s.addonKey(ctx)
	for _, secret := range append(s.keys.Secrets(), key) {
		secrets.Add(secret)
	}
	addScripts := func(cloudInit string, machine spec.Instance) {
		_, scripts := s.File.SplitSecrets(machine)
		for _, script := range append(scripts, cloudInit) {
			secrets.AddScript(script)
		}
	}
	for _, pool := range s.File.Pools {
		addScripts(pool.CloudInit, pool.Instance)
	}
	for _, pool := range s.record.Pools {
		for _, revision := range pool.Revisions {
			addScripts(revision.Template.CloudInit, revision.Template.Instance)
		}
	}
	unread = errors.Join(unread, addon.AddSecrets(&secrets, s.File))
	return secrets, unread
}

// withoutScripts leaves out what users write for their machines.
func (r Record) withoutScripts(file *spec.Cluster) Record {
	r.Pools = maps.Clone(r.Pools)
	for name := range r.Pools {
		r.editPool(name, func(pool *PoolRecord) {
			for id, revision := range pool.Revisions {
				t := &revision.Template
				t.CloudInit = ""
				t.Instance, _ = file.SplitSecrets(t.Instance)
				pool.Revisions[id] = revision
			}
		})
	}
	return r
}

func (s *session) gatherState(ctx context.Context, archive *diagnose.Archive) {
	archive.Text(ctx, "version.txt", func(context.Context) (string, error) {
		return fmt.Sprintf("drover %s on %s/%s\n", component.DroverVersion(), runtime.GOOS, runtime.GOARCH), nil
	})
	diagnose.JSON(ctx, archive, "record.json", func(context.Context) (Record, error) { return s.record.withoutScripts(s.File), nil })
	if s.site.Log != nil {
		archive.Text(ctx, "target.log", s.site.Log)
	}
	diagnose.JSON(ctx, archive, "status.json", func(ctx context.Context) (status Status, _ error) {
		err := s.Status(ctx, func(first Status) bool { status = first; return false })
		return status, err
	})
}

func (s *session) gatherKubernetes(ctx context.Context, archive *diagnose.Archive) {
	if s.record.Server == "" {
		archive.Lacks("kubernetes", errors.New("the cluster has no API yet"))
		return
	}
	config, err := s.adminConfig()
	if err != nil {
		archive.Lacks("kubernetes", err)
		return
	}
	client, err := kube.Connect(config)
	if err == nil {
		_, err = diagnose.Ask(ctx, func(ctx context.Context) ([]byte, error) {
			return client.CoreV1().RESTClient().Get().AbsPath("/version").MaxRetries(0).DoRaw(ctx)
		})
	}
	if err != nil {
		archive.Lacks("kubernetes", fmt.Errorf("the API does not answer: %w", err))
		return
	}
	archive.Kubernetes(ctx, client)
}

func (s *session) gatherMachines(ctx context.Context, archive *diagnose.Archive, named []string) error {
	fleet, err := diagnose.Ask(ctx, s.site.Nodes.List)
	if err != nil {
		archive.Lacks("machines", err)
		return nil
	}
	var machines []nodegroup.Machine
	for _, name := range named {
		machine, found := fleet.Machine(name)
		if !found {
			return s.noSuchNode(name)
		}
		machines = append(machines, machine)
	}
	if named == nil {
		machines = slices.Clone(fleet.Machines)
	}
	for i := range fleet.Groups {
		fleet.Groups[i].UserData = ""
	}
	diagnose.JSON(ctx, archive, "fleet.json", func(context.Context) (nodegroup.Inventory, error) { return fleet, nil })

	// Time may run out in a large cluster, so those that explain most come first.
	rank := func(m nodegroup.Machine) int {
		return slices.Index([]bool{m.Group == controlPlane || m.Group == etcdPool, m.Boot.Failure != "" || m.LoadBalancer == nodegroup.Unhealthy, true}, true)
	}
	slices.SortStableFunc(machines, func(a, b nodegroup.Machine) int { return rank(a) - rank(b) })
	var asking errgroup.Group
	asking.SetLimit(parallel)
	for _, machine := range machines {
		asking.Go(func() error {
			return s.step(machine.Node, "gather", func() error { archive.Machine(ctx, s.site, machine); return nil })
		})
	}
	return asking.Wait()
}
