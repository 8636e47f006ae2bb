package etcdnode

import (
	"cmp"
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
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/store"
)

const (
	// volumeCheckedPath exists once the volume's data has been kept or archived.
	volumeCheckedPath = hostos.StateDir + "/volume-adopted"
	// detachTimeout is how long to wait for a terminating machine's volume, if etcd has a quorum without it.
	detachTimeout = 3 * time.Minute
)

// MountVolume attaches and mounts a volume for etcd's data. If an earlier machine in this zone left
// one, this machine continues as that member, so that etcd survives the loss of all its machines.
func (m *Manager) MountVolume(ctx context.Context) error {
	start := time.Now()
	err := task.WaitEvery(ctx, "etcd's volume", time.Second, func() error {
		self, err := m.Platform.Self(ctx)
		if err != nil {
			return err
		}
		if self.Volume == "" {
			return cmp.Or(m.attachOrCreateVolume(ctx, time.Since(start) < detachTimeout), errInProgress)
		}
		m.Self.Volume = self.Volume
		return nil
	})
	if err != nil {
		return err
	}
	volume := m.Self.Volume
	err = task.Wait(ctx, "etcd's volume to mount", func() error { return mount(ctx, m.Platform.Volumes.Devices(volume)) })
	if err != nil || hostos.Exists(volumeCheckedPath) {
		return err
	}
	err = task.Wait(ctx, "the store", func() error {
		bootstrap, _, err := etcd.ReadBootstrap(ctx, m.Platform.Store)
		initializing := !bootstrap.Initialized && bootstrap.FirstMember == volume
		if err != nil || initializing || slices.Contains(bootstrap.DataHolders, volume) {
			return err
		}
		// The data is from before a restore, or of a member that was removed.
		return archiveData()
	})
	if err != nil {
		return err
	}
	return hostos.WriteFile(volumeCheckedPath, nil, 0o600)
}

func (m *Manager) attachOrCreateVolume(ctx context.Context, waitForDetach bool) error {
	bootstrap, _, bootstrapErr := etcd.ReadBootstrap(ctx, m.Platform.Store)
	volumes, volumesErr := m.Platform.Volumes.Volumes(ctx)
	machines, machinesErr := m.Platform.Machines(ctx)
	if err := errors.Join(bootstrapErr, volumesErr, machinesErr); err != nil {
		return err
	}
	volumes = slices.DeleteFunc(volumes, func(v nodegroup.Volume) bool { return v.Zone != m.Self.Zone })
	if slices.ContainsFunc(volumes, func(v nodegroup.Volume) bool { return v.Machine == m.Self.ID }) {
		return nil
	}
	free, detaching := chooseVolume(volumes, machines, bootstrap.DataHolders)
	if detaching != "" {
		members, _ := m.Members(ctx) // no answer counts as no quorum
		if waitForDetach || !members.HasQuorum() {
			return fmt.Errorf("%s is still attached to a terminating machine", detaching)
		}
	}
	if free == "" {
		return m.Platform.Volumes.CreateVolume(ctx, fmt.Sprint(m.Self.ID, "-", len(volumes)))
	}
	log.Printf("attaching volume %s", free)
	return m.Platform.Volumes.Attach(ctx, free)
}

// chooseVolume returns a free volume of the zone, and one with a member's data that will soon be free.
func chooseVolume(volumes []nodegroup.Volume, machines []nodegroup.Machine, dataHolders []string) (free, detaching string) {
	for _, volume := range volumes {
		inUse := slices.ContainsFunc(machines, func(m nodegroup.Machine) bool {
			return m.ID == volume.Machine && m.State != nodegroup.Terminating && m.State != nodegroup.Dead
		})
		holdsData := slices.Contains(dataHolders, volume.ID)
		switch {
		case volume.Machine == "" && holdsData:
			return volume.ID, ""
		case volume.Machine == "":
			free = volume.ID
		case holdsData && !inUse:
			detaching = volume.ID
		}
	}
	return free, detaching
}

func mount(ctx context.Context, devices []string) error {
	i := slices.IndexFunc(devices, hostos.Exists)
	if i < 0 {
		return fmt.Errorf("it has not appeared at %s", strings.Join(devices, " or "))
	}
	device := devices[i]
	if hostos.Run(ctx, "findmnt", "--source", device, "--mountpoint", dataDir) == nil {
		return nil
	}
	if err := formatIfBlank(ctx, device); err != nil {
		return err
	}
	if err := os.MkdirAll(dataDir, 0o700); err != nil {
		return err
	}
	// After a reboot the kubelet starts etcd before the agent gets here, so systemd must mount the volume.
	table, err := os.ReadFile("/etc/fstab")
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	entry := fmt.Sprintf("%s %s ext4 noatime,nofail,x-systemd.before=kubelet.service 0 2\n", device, dataDir)
	if !strings.Contains(string(table), entry) {
		if err := hostos.WriteFile("/etc/fstab", fmt.Appendf(table, "\n%s", entry), 0o644); err != nil {
			return err
		}
	}
	return hostos.Run(ctx, "mount", "-t", "ext4", "-o", "noatime", device, dataDir)
}

func formatIfBlank(ctx context.Context, device string) error {
	const nothingFound = 2
	err := hostos.Run(ctx, "blkid", "--probe", device)
	if exit, exited := errors.AsType[*exec.ExitError](err); !exited || exit.ExitCode() != nothingFound {
		return err
	}
	// blkid also finds nothing on a device that it cannot read.
	if err := hostos.Run(ctx, "dd", "if="+device, "of=/dev/null", "count=8"); err != nil {
		return err
	}
	return hostos.Run(ctx, "mkfs.ext4", "-q", "-L", "drover-etcd", device)
}

// possibleDataHolders adds the volumes to the hosts, since a volume without a machine still has its data.
func (m *Manager) possibleDataHolders(ctx context.Context, hosts []etcd.Host) ([]etcd.Host, error) {
	if m.Platform.Volumes == nil {
		return hosts, nil
	}
	volumes, err := m.Platform.Volumes.Volumes(ctx)
	return etcd.WithVolumes(hosts, volumes), err
}

// pruneDataHolders drops the volumes of removed members from the record, so that no machine waits for them.
func (m *Manager) pruneDataHolders(ctx context.Context) error {
	if m.Platform.Volumes == nil {
		return nil
	}
	bootstrap, version, err := etcd.ReadBootstrap(ctx, m.Platform.Store)
	if err != nil {
		return err
	}
	view, err := m.observe(ctx)
	if err != nil || !view.members.HasQuorum() {
		return err
	}
	before := len(bootstrap.DataHolders)
	bootstrap.DataHolders = slices.DeleteFunc(bootstrap.DataHolders, func(volume string) bool {
		_, isMember := view.members.On(etcd.Host{Volume: volume})
		return !isMember && !slices.ContainsFunc(view.hosts, func(h etcd.Host) bool { return h.Volume == volume })
	})
	if len(bootstrap.DataHolders) < before {
		_, err = store.Write(ctx, m.Platform.Store, store.EtcdBootstrapKey, bootstrap, version)
	}
	return err
}
