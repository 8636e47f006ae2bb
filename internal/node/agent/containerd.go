package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/store"
)

const imageDir = stateDir + "/images"

// A pool's cloudInit can add to this, in conf.d, and set registry mirrors in certs.d.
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

// systemdCgroups is upstream's choice, but systemd cannot delegate version 1 inside a container.
func (a *agent) systemdCgroups() bool {
	return !a.sharedKernel || exists("/sys/fs/cgroup/cgroup.controllers")
}

func (a *agent) startContainerd(ctx context.Context) error {
	pause, _ := a.manifest.Find(bundle.Image, "pause")
	config := fmt.Sprintf(containerdConfig, pause.Reference, a.sharedKernel, a.systemdCgroups())
	if err := writeFile("/etc/containerd/drover.toml", []byte(config), 0o644); err != nil {
		return err
	}
	if err := run(ctx, "systemctl", "restart", "containerd"); err != nil {
		return errors.New("containerd did not start\n" + journalOf(ctx, "containerd"))
	}
	return nil
}

// importImages loads the images of this machine's own bundle, and those that every node has.
func (a *agent) importImages(ctx context.Context) error {
	var own []bundle.File
	for _, file := range a.manifest.Files {
		superseded := slices.ContainsFunc(a.settings.Software[runtime.GOARCH].Images(), func(image bundle.File) bool { return image.Name == file.Name })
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
	lock := flock.New(filepath.Join(imageDir, ".lock"))
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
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
	err := persist(ctx, "the list of images", func() (err error) {
		if loaded, _, err = store.Read[[]boot.LoadedImage](ctx, a.platform.Store, boot.ImagesKey); errors.Is(err, store.ErrNotFound) {
			return nil
		}
		return err
	})
	// In order, so that the archive loaded last wins a tag.
	for _, image := range loaded {
		if err == nil {
			err = a.importImage(ctx, image.File, fmt.Sprint(image.SHA256, "-", image.Serial))
		}
	}
	return err
}

func (a *agent) importImage(ctx context.Context, file bundle.File, receipt string) error {
	receipt = filepath.Join(imageDir, receipt)
	if exists(receipt) {
		return nil
	}
	names, err := a.importArchive(ctx, file, receipt+".tar")
	if err != nil {
		return fmt.Errorf("importing image %s: %w", file.Name, err)
	}
	return os.WriteFile(receipt, []byte(strings.Join(names, "\n")), 0o600)
}

var unpacking = regexp.MustCompile(`(?m)^unpacking (\S+) `)

func (a *agent) importArchive(ctx context.Context, file bundle.File, path string) (names []string, err error) {
	if err := a.download(ctx, file, path); err != nil {
		return nil, err
	}
	defer os.Remove(path)
	// Pinned, because no registry could supply it again if the kubelet collected it.
	out, err := ctr(ctx, "images", "import", "--local", "--label=io.cri-containerd.pinned=pinned", path)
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
