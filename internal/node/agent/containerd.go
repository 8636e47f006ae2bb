package agent

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/podnet"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/store"
)

const imageDir = hostos.StateDir + "/images"

// A pool's cloudInit can add to containerdConfig in conf.d, and set registry mirrors in certs.d.
const containerdConfig = `version = 3
imports = ["/etc/containerd/conf.d/*.toml"]

[plugins."io.containerd.cri.v1.images"]
  pinned_images = {sandbox = %q}
  registry = {config_path = "/etc/containerd/certs.d"}

[plugins."io.containerd.cri.v1.runtime"]
  restrict_oom_score_adj = %t

[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {SystemdCgroup = %t}
`

// systemdCgroups is what Kubernetes recommends, but systemd cannot delegate cgroup v1 inside a container.
func (a *agent) systemdCgroups() bool {
	return !a.sharedKernel || hostos.Exists("/sys/fs/cgroup/cgroup.controllers")
}

func (a *agent) startContainerd(ctx context.Context) error {
	pause, _ := a.manifest.Find(bundle.Image, "pause")
	config := fmt.Sprintf(containerdConfig, pause.Reference, a.sharedKernel, a.systemdCgroups())
	if err := hostos.WriteFile("/etc/containerd/drover.toml", []byte(config), 0o644); err != nil {
		return err
	}
	if err := hostos.Run(ctx, "systemctl", "restart", "containerd"); err != nil {
		return errors.New("containerd did not start\n" + hostos.Journal(ctx, "containerd"))
	}
	return nil
}

// importImages loads the images of this machine's own bundle, and those that every node has.
func (a *agent) importImages(ctx context.Context) error {
	var own []bundle.File
	shared := a.settings.Software[runtime.GOARCH].Images()
	for _, file := range a.manifest.Files {
		superseded := slices.ContainsFunc(shared, func(image bundle.File) bool { return image.Name == file.Name })
		if file.Kind == bundle.Image && !superseded {
			own = append(own, file)
		}
	}
	return a.syncImages(ctx, a.settings, own...)
}

func (a *agent) syncImages(ctx context.Context, settings boot.Settings, own ...bundle.File) error {
	if err := os.MkdirAll(imageDir, 0o700); err != nil {
		return err
	}
	lock, err := hostos.Lock(ctx, imageDir+"/.lock")
	if err != nil {
		return err
	}
	defer lock.Close()

	imports, importCtx := errgroup.WithContext(ctx)
	imports.SetLimit(3)
	for _, file := range append(own, settings.Software[runtime.GOARCH].Images()...) {
		if a.needs(file) {
			imports.Go(func() error { return a.importImage(importCtx, file, file.SHA256) })
		}
	}
	if err := imports.Wait(); err != nil {
		return err
	}
	var loaded []boot.LoadedImage
	err = task.Wait(ctx, "the list of images", func() (err error) {
		loaded, _, err = store.ReadOptional[[]boot.LoadedImage](ctx, a.platform.Store, boot.ImagesKey)
		return err
	})
	if err != nil {
		return err
	}
	// Import these in order, so that a tag ends up on the archive that was loaded last.
	for _, image := range loaded {
		if err := a.importImage(ctx, image.File, fmt.Sprint(image.SHA256, "-", image.Serial)); err != nil {
			return err
		}
	}
	return nil
}

// importImage does nothing if the marker file of an earlier import exists.
func (a *agent) importImage(ctx context.Context, file bundle.File, marker string) error {
	marker = filepath.Join(imageDir, marker)
	if hostos.Exists(marker) {
		return nil
	}
	names, err := a.importArchive(ctx, file, marker+".tar")
	if err != nil {
		return fmt.Errorf("importing image %s: %w", file.Name, err)
	}
	return os.WriteFile(marker, []byte(strings.Join(names, "\n")), 0o600)
}

var unpacking = regexp.MustCompile(`(?m)^unpacking (\S+) `)

func (a *agent) importArchive(ctx context.Context, file bundle.File, path string) (names []string, err error) {
	if err := a.download(ctx, file, path); err != nil {
		return nil, err
	}
	defer os.Remove(path)
	// Pin the image, because no registry could supply it again after garbage collection.
	out, err := hostos.Ctr(ctx, "images", "import", "--local", "--label=io.cri-containerd.pinned=pinned", path)
	if err != nil {
		return nil, err
	}
	for _, match := range unpacking.FindAllStringSubmatch(out, -1) {
		names = append(names, match[1])
	}
	if len(names) == 0 {
		return nil, errors.New("no image in it has a name")
	}
	return names, nil
}

// stopStaleSandboxes stops the pods whose addresses are from an earlier podCIDR, as after the node has
// registered again. The kubelet then starts them with new addresses.
func stopStaleSandboxes(ctx context.Context) error {
	stopped := map[string]bool{}
	return task.Repeat(ctx, "restarting pods of an earlier pod range", 3*time.Second, func() error {
		stale, err := podnet.StaleSandboxes()
		errs := []error{err}
		for _, id := range stale {
			if stopped[id] {
				continue
			}
			if _, err := hostos.Ctr(ctx, "tasks", "kill", "--signal=SIGKILL", "--", id); err != nil {
				errs = append(errs, err)
				continue
			}
			stopped[id] = true
			log.Printf("stopped sandbox %.12s, whose address is outside the node's pod range", id)
		}
		return errors.Join(errs...)
	})
}
