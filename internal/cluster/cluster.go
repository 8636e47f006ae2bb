// Package cluster carries out drover's commands on one cluster. It knows no target by name.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/store"
)

// The groups that are not the file's pools are named for their role.
const (
	controlPlane = string(nodegroup.ControlPlane)
	etcdPool     = string(nodegroup.Etcd)
)

// Cluster is a cluster file, and the means to act on it.
type Cluster struct {
	File     *spec.Cluster
	Provider provider.Provider
	Source   Source
	// Agent returns the path of a drover that runs on Linux machines of an architecture.
	Agent func(arch string) (string, error)
	// Home is drover's folder on this machine, for last backups and temporary files.
	Home     string
	Progress report.Progress

	downloads addon.Downloads
}

// Source is where node software comes from. *bundle.Source is one.
type Source interface {
	Resolve(ctx context.Context, want component.Versions) (component.Versions, error)
	Newest(ctx context.Context, minor string) (component.Versions, error)
	Fetch(ctx context.Context, versions component.Versions, arch string) (*bundle.Bundle, error)
}

// ErrNoCluster means that the cluster has not been created.
var ErrNoCluster = errors.New("does not exist")

// session is a cluster as its store describes it, ready to be looked at.
type session struct {
	*Cluster
	store  store.Backend
	record Record
	// recordVersion is IfAbsent for a cluster that is yet to be created.
	recordVersion store.Version
	keys          pki.Keys
	site          provider.Cluster
	catalogue     catalogue
	// plane is read with the catalogue, if the cloud runs the control plane.
	plane provider.ManagedVersions
	// view is nil until watch is called, and blind says why it cannot be.
	view  *kube.View
	blind error
}

var errKeysDenied = errors.New("these credentials may not read the cluster's keys")

func (s *session) exists() bool { return s.recordVersion != store.IfAbsent }

// open reads the store. It returns ErrNoCluster, with a session, if there is nothing there.
func (c *Cluster) open(ctx context.Context) (*session, error) {
	s := &session{Cluster: c, store: c.Provider.Store(), recordVersion: store.IfAbsent}
	var keysErr error
	var reading sync.WaitGroup
	reading.Go(func() { s.keys, keysErr = pki.Load(ctx, s.store) })
	record, version, err := readRecord(ctx, s.store)
	if reading.Wait(); errors.Is(err, store.ErrNotFound) {
		s.keys = pki.Keys{}
		err := c.checkNoStrays(ctx)
		if _, strays := errors.AsType[strayError](err); strays {
			// A first `up` may have written the store, and made them, in the moment between.
			if _, _, err := readRecord(ctx, s.store); err == nil {
				return c.open(ctx)
			}
		}
		return s, err
	} else if err != nil {
		return nil, err
	}
	if err := c.checkTarget(record); err != nil {
		return nil, err
	}
	s.record, s.recordVersion, s.site = record, version, c.Provider.Open(record.Identity)
	if c.File.Hosted() {
		return s, nil
	}
	if public, _ := s.keys.Public(); public != record.Keys && !errors.Is(keysErr, nodegroup.ErrDenied) {
		// They were read in the moment before the cluster was created.
		s.keys, keysErr = pki.Load(ctx, s.store)
	}
	switch {
	case errors.Is(keysErr, nodegroup.ErrDenied):
		s.blind = errKeysDenied
		return s, fmt.Errorf("%w: %w", errKeysDenied, keysErr)
	case keysErr != nil:
		return nil, fmt.Errorf("the keys of cluster %s cannot be read from %s: %w", c.File.Name, s.store.Location(), keysErr)
	}
	return s, nil
}

func (c *Cluster) checkNoStrays(ctx context.Context) error {
	strays, err := c.Provider.OrphanedClusterIDs(ctx)
	if err != nil {
		return err
	}
	if len(strays) > 0 {
		has, end := "machines", "them with `drover down`"
		if c.File.External() {
			has, end = "infrastructure", "it with `drover down` and `terraform destroy`"
		}
		return strayError{fmt.Errorf("cluster %s has %s (cluster id %s), but its store at %s is missing; put the store back, or destroy %s",
			c.File.Name, has, strings.Join(strays, ", "), c.Provider.Store().Location(), end), strays}
	}
	// Someone who could not have created it is probably looking in the wrong place.
	return errors.Join(fmt.Errorf("cluster %s %w in %s\nIf it should, check DROVER_HOME and your credentials.\nOtherwise `drover up` creates it", c.File.Name, ErrNoCluster, c.Provider.Store().Location()), c.Provider.Check(ctx))
}

// adminLife outlasts any one command. The key never leaves this process.
const adminLife = 7 * 24 * time.Hour

func (s *session) adminConfig() (*rest.Config, error) {
	if hosted, is := s.hosted(); is {
		return hosted.RESTConfig(), nil
	}
	pair, err := s.keys.Kubernetes.Issue(pki.Admin("drover", adminLife))
	config := kube.Config(s.record.Server, s.keys.Kubernetes.Certificate, pair)
	if s.site.DialAPI != nil {
		config.ServerName = apiName
		if s.record.Private {
			config.Dial = func(ctx context.Context, _, _ string) (net.Conn, error) { return s.site.DialAPI(ctx) }
			config.Proxy = func(*http.Request) (*url.URL, error) { return nil, nil }
		}
	}
	return config, err
}

func (s *session) adminClient() (kubernetes.Interface, error) {
	config, err := s.adminConfig()
	if err != nil {
		return nil, err
	}
	return kube.Connect(config)
}

// apiName is in every API server's certificate, so that a cloud's address can change without a roll.
const apiName = "kubernetes"

// watch follows Kubernetes until ctx ends.
func (s *session) watch(ctx context.Context) error {
	if s.record.Server == "" {
		return nil
	}
	client, err := s.adminClient()
	if err == nil {
		s.view = kube.Watch(ctx, client)
		// A cloud deletes the nodes of lost machines by itself, and other files may have pools in the same cluster.
		s.view.Shared = s.isHosted()
	}
	return err
}

func (s *session) kubernetes() roll.Cluster {
	if s.view == nil {
		return roll.Cluster{APIError: cmp.Or(s.blind, ErrNoCluster)}
	}
	return s.view.State()
}

// step reports on a piece of work as it starts and ends.
func (c *Cluster) step(name, doing string, work func() error) error {
	c.Progress.Step(name, doing, false)
	if err := work(); err != nil {
		return err
	}
	c.Progress.Step(name, doing, true)
	return nil
}
