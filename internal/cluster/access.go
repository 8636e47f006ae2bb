package cluster

import (
	"context"
	"fmt"
	"io"
	"net"
	"time"

	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/provider"
)

// Kubeconfig issues an administrator's credentials. server, if set, is another URL of the API.
func (c *Cluster) Kubeconfig(ctx context.Context, lifetime time.Duration, server string) (clientcmd.Config, error) {
	conn, stored, err := c.open(ctx)
	if err != nil {
		return clientcmd.Config{}, err
	}
	return conn.plane.Kubeconfig(stored, lifetime, server)
}

// Tunnel forwards connections to the API through the cluster's machines, until ctx ends.
func (c *Cluster) Tunnel(ctx context.Context, listener net.Listener, ready func()) error {
	conn, stored, err := c.open(ctx)
	if err != nil {
		return err
	}
	if conn.Infra.DialAPI == nil {
		return fmt.Errorf("cluster %s needs no tunnel: its API is at %s", c.File.Name, stored.Record.PublicServer())
	}
	first, err := conn.Infra.DialAPI(ctx)
	if err != nil {
		return err
	}
	_ = first.Close()
	ready()
	conn.forwardToAPI(ctx, listener)
	return nil
}

// usesTunnel reports whether other programs on this machine need one to reach the API.
func (c connection) usesTunnel(ctx context.Context, record state.Record) bool {
	if c.Infra.UsesTunnel != nil {
		return c.Infra.UsesTunnel(ctx)
	}
	return c.Infra.DialAPI != nil && record.Private
}

func (c connection) forwardToAPI(ctx context.Context, listener net.Listener) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer client.Close()
			server, err := c.Infra.DialAPI(ctx)
			if err != nil {
				report.Ignore(c.Progress, err)
				return
			}
			defer server.Close()
			go func() {
				defer server.Close()
				_, _ = io.Copy(server, client)
			}()
			_, _ = io.Copy(client, server)
		}()
	}
}

// Exec runs a command on a machine, named by its node or its id.
func (c *Cluster) Exec(ctx context.Context, name string, command provider.Command) error {
	conn, _, err := c.checkAndOpen(ctx)
	if err != nil {
		return err
	}
	inventory, err := conn.Infra.Nodes.List(ctx)
	if err != nil {
		return err
	}
	machine, found := inventory.Machine(name)
	if !found {
		return c.noSuchNode(name)
	}
	return conn.Infra.Exec(ctx, machine.ID, command)
}

func (c *Cluster) noSuchNode(name string) error {
	return fmt.Errorf("cluster %s has no node %q; `drover status` lists them", c.File.Name, name)
}
