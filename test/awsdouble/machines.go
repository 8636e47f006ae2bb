package awsdouble

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

// Machines runs instances for real. Except for DNSName, it is never called with the cloud's lock held,
// and the calls that change one instance come in order. State advances only on a call, so whoever
// supplies Machines should also call Tick regularly.
type Machines interface {
	// Start is called when the instance turns from pending to running.
	Start(Instance)
	// Stop returns once the machine is gone. Until then the instance is shutting down.
	Stop(id string)
	Console(id string) string
	// Attach and Detach are for volumes that are attached after the launch. When an instance is
	// terminated, they are detached after Stop.
	Attach(instanceID, volumeID string)
	Detach(instanceID, volumeID string)
	// Dial connects a tunnel.
	Dial(ctx context.Context, to netip.AddrPort) (net.Conn, error)
	// DNSName names a new network load balancer. It must not call the cloud.
	DNSName(name string, internal bool) string
}

// Instance is an instance as it was at one moment.
type Instance struct {
	ID, Group, Zone, Type, Image string
	// State is EC2's, and Lifecycle the group's.
	State, Lifecycle string
	// Role is the name of the role in its profile.
	Role string
	// PrivateDNSName is also the name of its node in EKS.
	PrivateDNSName string
	Address        netip.Addr
	Public, Spot   bool
	UserData       []byte
	SecurityGroups []string
	Tags           map[string]string
	HopLimit       int
}

const spotNotice = 2 * time.Minute

func (i *instance) snapshot() Instance {
	s := Instance{
		ID: i.id, Group: i.tags[groupTag], Zone: i.subnet.zone, Type: i.model, Image: i.image.id, State: i.state, Lifecycle: i.lifecycle,
		Address: i.port.address, Public: i.port.public != "", Spot: i.spot, UserData: slices.Clone(i.userData),
		SecurityGroups: mapSlice(i.port.groups, idOf), Tags: i.tags.plus(nil), HopLimit: i.metadata.hops, PrivateDNSName: i.hostname(),
	}
	if role := i.role(); role != nil {
		s.Role = role.name
	}
	return s
}

// callMachines makes a call to Machines after the instance's earlier ones, and then continues under the lock.
func (c *Cloud) callMachines(i *instance, call func(Machines), then func()) {
	if c.opts.Machines == nil {
		c.after(0, then)
		return
	}
	previous, told := i.lastTold, make(chan struct{})
	i.lastTold = told
	go func() {
		defer close(told)
		if previous != nil {
			<-previous
		}
		call(c.opts.Machines)
		c.change(then)
	}()
}

// Instances returns those that are not terminated, oldest first.
func (c *Cloud) Instances() (all []Instance) {
	c.read(func() { all = mapSlice(c.instances.where(func(*instance) bool { return true }), (*instance).snapshot) })
	return all
}

// onInstance changes an instance, if there is one.
func (c *Cloud) onInstance(id string, f func(*instance)) {
	c.change(func() {
		if i := c.instances.byID[id]; i != nil {
			f(i)
		}
	})
}

// Crash stops an instance, which its group then replaces. As on AWS, it still waits out a
// termination hook, and keeps its volumes meanwhile.
func (c *Cloud) Crash(id string) {
	c.onInstance(id, func(i *instance) {
		if !oneOf(i.state, pending, running) {
			return
		}
		i.state, i.reason = stopping, "Client.InstanceInitiatedShutdown"
		c.stopMachine(i, func() {
			if i.state == stopping {
				i.state = stopped
			}
		})
	})
}

// Reclaim gives an instance a spot notice, and terminates it two minutes later without a hook.
func (c *Cloud) Reclaim(id string) {
	c.onInstance(id, func(i *instance) {
		if !i.reclaimAt.IsZero() {
			return
		}
		i.reclaimAt = c.now.Add(spotNotice)
		c.announceInterruption(i)
		c.after(spotNotice, func() {
			c.terminate(i, "Server.SpotInstanceTermination")
			c.skipHooks(i)
		})
	})
}

// SetConsole sets an instance's console output, in place of its machine's.
func (c *Cloud) SetConsole(id, text string) {
	// It has no further effect, so the groups need no reconciling.
	c.read(func() {
		if i := c.instances.byID[id]; i != nil {
			i.console = text
		}
	})
}
