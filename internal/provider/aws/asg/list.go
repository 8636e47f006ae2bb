package asg

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/retry"
)

const (
	// AWS has no watch, and its rate limits are shared with everything else in the account.
	pollInterval    = 2 * time.Second
	minListInterval = time.Second
)

func (f *Fleet) watch(ctx context.Context, seen nodegroup.Inventory) error {
	retry.Sleep(ctx, time.Until(seen.At.Add(pollInterval)))
	return ctx.Err()
}

// Changed lets the next listing start at once.
func (f *Fleet) Changed() { f.listedAt.Store(nil) }

// Listing is an inventory, and what it was made from.
type Listing struct {
	nodegroup.Inventory
	ASGs      []awsapi.Group
	Instances []awsapi.Instance
}

// ListMachines reads the machines and their load balancer health. It runs extra calls alongside the health checks.
func (f *Fleet) ListMachines(ctx context.Context, extra ...func(*Listing) error) (*Listing, error) {
	if !retry.Sleep(ctx, time.Until(cloudkit.Deref(f.listedAt.Load()).Add(minListInterval))) {
		return nil, ctx.Err()
	}
	l := &Listing{Inventory: nodegroup.Inventory{At: time.Now()}}
	f.listedAt.Store(new(l.At))
	instances := func(ctx context.Context) ([]awsapi.Instance, error) {
		return f.Instances(ctx, f.selector.InstanceFilter())
	}
	if err := cloudkit.Concurrently(ctx, cloudkit.Into(&l.ASGs, f.selector.Groups), cloudkit.Into(&l.Instances, instances)); err != nil {
		return nil, fmt.Errorf("listing the machines: %w", err)
	}
	if err := f.joinEdited(ctx, l); err != nil {
		return nil, err
	}
	var health targetHealth
	extra = append(extra, func(l *Listing) (err error) {
		health, err = f.readHealth(ctx, l.ASGs)
		return err
	})
	if err := cloudkit.ForEach(extra, func(call func(*Listing) error) error { return call(l) }); err != nil {
		return nil, err
	}
	byPool := map[string]awsapi.Group{}
	for _, g := range l.ASGs {
		byPool[g.Pool()] = g
	}
	for i, m := range l.Machines {
		l.Machines[i].LoadBalancer = health.of(m, byPool[m.Group])
	}
	return l, nil
}

// joinMachines combines what Auto Scaling and EC2 report. Either may list an instance before the other.
func (f *Fleet) joinMachines(l *Listing) {
	unmatched := make(map[string]awsapi.Instance, len(l.Instances))
	for _, i := range l.Instances {
		unmatched[i.ID()] = i
	}
	add := func(m nodegroup.Machine, role string) {
		if written := f.marks.get(m.ID); time.Since(written.at) < awsapi.PropagationTimeout {
			m.Marks = written.Marks
		}
		if role == string(nodegroup.Bastion) {
			l.Bastions = append(l.Bastions, m)
		} else {
			l.Machines = append(l.Machines, m)
		}
	}
	for _, g := range l.ASGs {
		for _, member := range g.Instances {
			id, lifecycle := cloudkit.Deref(member.InstanceId), string(member.LifecycleState)
			i, inEC2 := unmatched[id]
			delete(unmatched, id)
			m := i.Machine()
			switch {
			case i.StateName() == ec2types.InstanceStateNameTerminated, !inEC2 && IsTerminating(lifecycle):
				continue
			case !inEC2:
				m = nodegroup.Machine{
					ID: id, Node: id, Zone: cloudkit.Deref(member.AvailabilityZone), State: nodegroup.Pending, Started: l.At,
					Revision: revisionOf(cloudkit.Deref(cloudkit.Deref(member.LaunchTemplate).LaunchTemplateName)),
				}
			}
			m.Group = g.Pool()
			switch {
			case IsTerminating(lifecycle), g.Deleting():
				m.State = nodegroup.Terminating
			case strings.Contains(lifecycle, "Standby"), strings.HasPrefix(lifecycle, "Detach"):
				m.Group = ""
			}
			add(m, g.Tags[awsapi.RoleTag])
		}
	}
	for _, i := range unmatched {
		m := i.Machine()
		if m.State == nodegroup.Terminating {
			m.Group = cmp.Or(i.Tags[awsapi.PoolTag], i.Tags[awsapi.GroupNameTag])
		}
		// An instance that an operator has detached is in no pool, and keeps its node.
		if i.StateName() != ec2types.InstanceStateNameTerminated {
			add(m, i.Tags[awsapi.RoleTag])
		}
	}
	slices.SortFunc(l.Machines, func(a, b nodegroup.Machine) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
}

// ListAll is ListMachines with the machines' boot status, and with the groups as convert reports them.
func (f *Fleet) ListAll(ctx context.Context, convert func(context.Context, awsapi.Group) (nodegroup.Group, error),
	extra ...func(*Listing) error,
) (*Listing, error) {
	l, err := f.ListMachines(ctx, append(extra, func(l *Listing) error { return f.readConsoles(ctx, l.Machines) }, func(l *Listing) error {
		pools := cloudkit.Filter(l.ASGs, func(g awsapi.Group) bool { return !g.Deleting() && g.Role() != nodegroup.Bastion })
		l.Groups = make([]nodegroup.Group, len(pools))
		var calls []func(context.Context) error
		for i, g := range pools {
			calls = append(calls, cloudkit.Into(&l.Groups[i], func(ctx context.Context) (nodegroup.Group, error) { return convert(ctx, g) }))
		}
		return cloudkit.Concurrently(ctx, calls...)
	})...)
	if err != nil {
		return nil, err
	}
	for i, m := range l.Machines {
		l.Machines[i].Boot = f.bootStatus(m)
	}
	return l, f.findServiceTargets(ctx, l.Machines)
}

// UserData is what its machines start with.
func (t Template) UserData() string { return t.userData }

// ConvertGroup reports a group that drover created.
func (f *Fleet) ConvertGroup(ctx context.Context, g awsapi.Group) (nodegroup.Group, error) {
	t, err := f.ReadTemplate(ctx, g)
	if err != nil {
		return nodegroup.Group{}, fmt.Errorf("reading the launch template of %s: %w", g.Name(), err)
	}
	group := nodegroup.Group{
		GroupSpec: nodegroup.GroupSpec{
			Name: g.Pool(), Role: g.Role(), Tags: awsapi.UserTags(t.Tags), Revision: t.Tags[awsapi.RevisionTag], UserData: t.userData,
		},
		Strategy: nodegroup.Surge, Desired: g.Desired(), Edited: t.Edit,
	}
	group.Min, group.Max = Bounds(g, 0)
	group.Failure, err = f.LaunchFailure(ctx, g, t.created)
	return group, err
}

const (
	// bootWindow is how long a machine's console is read. After that, only its node counts.
	bootWindow = 15 * time.Minute
	// Each console takes a call, so a listing reads only the few that have waited longest.
	consolesPerListing = 8
	consoleInterval    = 4 * time.Second
)

type consoleReading struct {
	nodegroup.BootStatus
	at time.Time
}

// Console returns the last 64 KiB of an instance's serial port.
func (f *Fleet) Console(ctx context.Context, id string) (string, error) {
	out, err := f.EC2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id, Latest: new(true)})
	if awsapi.HasCode(err, "UnsupportedOperation") {
		// Instance types older than Nitro have only a copy from their boot.
		out, err = f.EC2.GetConsoleOutput(ctx, &ec2.GetConsoleOutputInput{InstanceId: &id})
	}
	if err != nil {
		return "", err
	}
	text, err := base64.StdEncoding.DecodeString(cloudkit.Deref(out.Output))
	return string(text), err
}

func (f *Fleet) readConsoles(ctx context.Context, machines []nodegroup.Machine) error {
	due := cloudkit.Filter(machines, func(m nodegroup.Machine) bool {
		last, booting := f.boots.get(m.ID), m.State == nodegroup.Running && time.Since(m.Started) < bootWindow
		return booting && !last.Done && time.Since(last.at) >= consoleInterval
	})
	slices.SortStableFunc(due, func(a, b nodegroup.Machine) int { return f.boots.get(a.ID).at.Compare(f.boots.get(b.ID).at) })
	return cloudkit.ForEach(due[:min(len(due), consolesPerListing)], func(m nodegroup.Machine) error {
		console, _ := f.Console(ctx, m.ID) // it only adds detail, and the reader policy does not allow it
		f.boots.set(m.ID, consoleReading{boot.ReadConsole(console), time.Now()})
		return nil
	})
}

func (f *Fleet) bootStatus(m nodegroup.Machine) nodegroup.BootStatus {
	status := f.boots.get(m.ID).BootStatus
	if time.Since(m.Started) >= bootWindow && status.Failure == "" {
		return nodegroup.BootStatus{Step: "the node to be Ready", Done: true}
	}
	return status
}
