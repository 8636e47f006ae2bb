package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/etcd"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

const (
	adoptedPath = stateDir + "/volume-adopted"
	// handover is how long a volume is awaited from a machine that is ending, if etcd can do without it.
	handover = 3 * time.Minute
)

// takeVolume mounts a volume for etcd's data. Where the last machine in this zone left one, this
// machine carries on as that member, so that etcd outlives the loss of all its machines.
func (a *agent) takeVolume(ctx context.Context) error {
	began := time.Now()
	var self nodegroup.Machine
	err := retryUntilDone(ctx, "etcd's volume", time.Second, func() (err error) {
		if self, err = a.platform.Self(ctx); err != nil || self.Volume != "" {
			return err
		}
		return errors.Join(a.seekVolume(ctx, time.Since(began) < handover), errProgress)
	})
	if err != nil {
		return err
	}
	a.volume = self.Volume
	if err := persist(ctx, "etcd's volume to mount", func() error { return mountVolume(ctx, a.platform.Volumes.Devices(a.volume)) }); err != nil || exists(adoptedPath) {
		return err
	}
	err = persist(ctx, "the store", func() error {
		lineage, _, err := etcd.ReadBootstrap(ctx, a.platform.Store)
		if err == nil && (lineage.Initialized || lineage.FirstMember != a.volume) && !slices.Contains(lineage.DataHolders, a.volume) {
			// It is from before a restore, or of a member that has left.
			return setEtcdDataAside()
		}
		return err
	})
	if err != nil {
		return err
	}
	return writeFile(adoptedPath, nil, 0o600)
}

func (a *agent) seekVolume(ctx context.Context, patient bool) error {
	lineage, _, lineageErr := etcd.ReadBootstrap(ctx, a.platform.Store)
	volumes, volumesErr := a.platform.Volumes.Volumes(ctx)
	machines, err := a.platform.Machines(ctx)
	if err := errors.Join(lineageErr, volumesErr, err); err != nil {
		return err
	}
	volumes = slices.DeleteFunc(volumes, func(v nodegroup.Volume) bool { return v.Zone != a.self.Zone })
	if slices.ContainsFunc(volumes, func(v nodegroup.Volume) bool { return v.Machine == a.self.ID }) {
		return nil
	}
	take, await := chooseVolume(volumes, machines, lineage.DataHolders)
	if await != "" {
		view, _ := a.viewEtcd(ctx) // no answer is no quorum
		if patient || !view.members.HasQuorum() {
			return fmt.Errorf("%s is still on a machine that is ending", await)
		}
	}
	if take == "" {
		return a.platform.Volumes.CreateVolume(ctx, fmt.Sprint(a.self.ID, "-", len(volumes)))
	}
	log.Printf("attaching volume %s", take)
	return a.platform.Volumes.Attach(ctx, take)
}

// chooseVolume picks among a zone's volumes: a free one to take, and one that would be worth waiting for.
func chooseVolume(volumes []nodegroup.Volume, machines []nodegroup.Machine, holders []string) (take, await string) {
	for _, volume := range volumes {
		inUse := slices.ContainsFunc(machines, func(m nodegroup.Machine) bool {
			return m.ID == volume.Machine && m.State != nodegroup.Terminating && m.State != nodegroup.Dead
		})
		switch holds := slices.Contains(holders, volume.ID); {
		case volume.Machine == "" && holds:
			return volume.ID, ""
		case volume.Machine == "":
			take = volume.ID
		case holds && !inUse:
			await = volume.ID
		}
	}
	return take, await
}

func mountVolume(ctx context.Context, devices []string) error {
	i := slices.IndexFunc(devices, exists)
	if i < 0 {
		return fmt.Errorf("it has not appeared at %s", strings.Join(devices, " or "))
	}
	device := devices[i]
	if run(ctx, "findmnt", "--source", device, "--mountpoint", etcdDataDir) == nil {
		return nil
	}
	// blkid says the same of a device that it cannot read, hence dd.
	const blank = 2
	err := run(ctx, "blkid", "--probe", device)
	if exit, failed := errors.AsType[*exec.ExitError](err); failed && exit.ExitCode() == blank {
		if err = run(ctx, "dd", "if="+device, "of=/dev/null", "count=8"); err == nil {
			err = run(ctx, "mkfs.ext4", "-q", "-L", "drover-etcd", device)
		}
	}
	if err := errors.Join(err, os.MkdirAll(etcdDataDir, 0o700)); err != nil {
		return err
	}
	// After a reboot the kubelet starts etcd before the agent has got this far.
	table, err := os.ReadFile("/etc/fstab")
	entry := fmt.Sprintf("%s %s ext4 noatime,nofail,x-systemd.before=kubelet.service 0 2\n", device, etcdDataDir)
	if (err == nil || errors.Is(err, os.ErrNotExist)) && !strings.Contains(string(table), entry) {
		err = writeFile("/etc/fstab", fmt.Appendf(table, "\n%s", entry), 0o644)
	}
	if err != nil {
		return err
	}
	return run(ctx, "mount", "-t", "ext4", "-o", "noatime", device, etcdDataDir)
}

// possibleHolders are the hosts, and the volumes that await one.
func (a *agent) possibleHolders(ctx context.Context, hosts []etcd.Host) ([]etcd.Host, error) {
	if a.platform.Volumes == nil {
		return hosts, nil
	}
	volumes, err := a.platform.Volumes.Volumes(ctx)
	return etcd.WithVolumes(hosts, volumes), err
}

// forgetRetiredVolumes keeps a volume whose member has left from being taken for one that is needed.
func (a *agent) forgetRetiredVolumes(ctx context.Context) error {
	if a.platform.Volumes == nil {
		return nil
	}
	lineage, version, err := etcd.ReadBootstrap(ctx, a.platform.Store)
	if err != nil {
		return err
	}
	view, err := a.viewEtcd(ctx)
	if err != nil || !view.members.HasQuorum() {
		return err
	}
	had := len(lineage.DataHolders)
	lineage.DataHolders = slices.DeleteFunc(lineage.DataHolders, func(volume string) bool {
		_, member := view.members.On(etcd.Host{Volume: volume})
		return !member && !slices.ContainsFunc(view.hosts, func(h etcd.Host) bool { return h.Volume == volume })
	})
	if len(lineage.DataHolders) < had {
		_, err = store.Write(ctx, a.platform.Store, store.EtcdBootstrapKey, lineage, version)
	}
	return err
}
