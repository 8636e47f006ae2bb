package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os/user"
	"time"

	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/pki/usercert"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/retry"
	"github.com/drover-project/drover/internal/store"
)

// Kubeconfig issues an administrator's credentials that last for life. server, if it is given,
// is a URL that leads to the API some other way.
func (c *Cluster) Kubeconfig(ctx context.Context, life time.Duration, server string) (clientcmd.Config, error) {
	s, err := c.open(ctx)
	if err != nil {
		return clientcmd.Config{}, err
	}
	return s.kubeconfig(life, server)
}

func (s *session) kubeconfig(life time.Duration, server string) (clientcmd.Config, error) {
	if hosted, is := s.hosted(); is {
		return s.hostedKubeconfig(hosted, server)
	}
	name := "drover:admin"
	if me, err := user.Current(); err == nil {
		name += ":" + me.Username
	}
	pair, err := s.keys.Kubernetes.Issue(pki.Leaf{Name: name, Groups: []string{usercert.AdminGroup(s.keys)}, Lifetime: life})
	credentials := clientcmd.AuthInfo{ClientCertificateData: []byte(pair.Certificate), ClientKeyData: []byte(pair.Key)}
	config := kube.Kubeconfig("drover-"+s.record.Name, cmp.Or(server, s.publicServer()), s.keys.Kubernetes.Certificate, credentials)
	if server != "" {
		config.Clusters[config.CurrentContext].TLSServerName = apiName
	}
	return config, err
}

// publicServer is the URL that people are given.
func (s *session) publicServer() string { return cmp.Or(s.record.Alias, s.record.Server) }

// Tunnel passes connections on to the API through the cluster's machines, until ctx ends.
func (c *Cluster) Tunnel(ctx context.Context, listener net.Listener, ready func()) error {
	s, err := c.open(ctx)
	if err != nil {
		return err
	}
	dial := s.site.DialAPI
	if dial == nil {
		return fmt.Errorf("cluster %s needs no tunnel: its API is at %s", c.File.Name, s.publicServer())
	}
	first, err := dial(ctx)
	if err != nil {
		return err
	}
	_ = first.Close()
	ready()
	c.forward(ctx, listener, dial)
	return nil
}

func (c *Cluster) forward(ctx context.Context, listener net.Listener, dial func(context.Context) (net.Conn, error)) {
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer near.Close()
			far, err := dial(ctx)
			if c.tolerate(err); err != nil {
				return
			}
			defer far.Close()
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			_, _ = io.Copy(near, far)
		}()
	}
}

// Exec runs a command on a machine, named by its node or its id.
func (c *Cluster) Exec(ctx context.Context, name string, command provider.Command) error {
	if err := c.Provider.Check(ctx); err != nil {
		return err
	}
	s, err := c.open(ctx)
	if err != nil {
		return err
	}
	fleet, err := s.site.Nodes.List(ctx)
	if err != nil {
		return err
	}
	machine, found := fleet.Machine(name)
	if !found {
		return c.noSuchNode(name)
	}
	return s.site.Exec(ctx, machine.ID, command)
}

func (c *Cluster) noSuchNode(name string) error {
	return fmt.Errorf("cluster %s has no node %q; `drover status` lists them", c.File.Name, name)
}

// pauseWait is how long a roll is given to stop. It looks for a pause every few seconds.
const pauseWait = 15 * time.Second

// Pause stops rolls at their next step, and waits for the lock to be freed. It needs only the store.
func (c *Cluster) Pause(ctx context.Context) error {
	if _, err := c.open(ctx); err != nil {
		return err
	}
	if err := store.Pause(ctx, c.Provider.Store()); err != nil {
		return err
	}
	// A holder that is not rolling keeps the lock, and will not start to.
	for deadline := time.Now().Add(pauseWait); store.CheckUnlocked(ctx, c.Provider.Store()) != nil && time.Now().Before(deadline); {
		if !retry.Sleep(ctx, 200*time.Millisecond) {
			return nil
		}
	}
	return nil
}

// Resume allows rolls again.
func (c *Cluster) Resume(ctx context.Context) error {
	if _, err := c.open(ctx); err != nil {
		return err
	}
	return store.Resume(ctx, c.Provider.Store())
}
