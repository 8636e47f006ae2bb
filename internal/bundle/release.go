package bundle

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/component"
)

// release takes each project's official downloads and images.
type release struct {
	*downloader
	// id separates each mirror's files in the cache, since a mirror supplies the checksums too.
	id         string
	controller component.CloudController
}

const kubernetesDownloads = "dl.k8s.io/release/"

func kubernetesProgram(version, arch, name string) string {
	return kubernetesDownloads + "v" + version + "/bin/linux/" + arch + "/" + name
}

func githubDownloads(repository, version string) string {
	return "github.com/" + repository + "/releases/download/v" + version + "/"
}

func (r *release) resolve(ctx context.Context, want component.Versions) (component.Versions, error) {
	found, err := r.find(ctx, want.Kubernetes)
	if err != nil {
		return component.Versions{}, err
	}
	if found == "" {
		// There is no list of releases, so use each minor's newest.
		var offered []string
		for minor := component.NewestMinor; minor >= component.OldestMinor; minor-- {
			newest, err := r.find(ctx, fmt.Sprintf("1.%d", minor))
			if err != nil {
				return component.Versions{}, err
			}
			offered = append(offered, newest)
		}
		found, err = choose("Kubernetes", want.Kubernetes, offered)
		if err != nil {
			return component.Versions{}, err
		}
	}
	want.Kubernetes = found
	return want.Pinned()
}

// find returns the release that "1.34" or "1.34.3" means, or "" if none is published.
func (r *release) find(ctx context.Context, want string) (string, error) {
	if want == "" {
		return "", nil
	}
	if component.Exact(want) {
		// A mirror may carry just one architecture.
		for _, arch := range []string{"amd64", "arm64"} {
			_, err := r.text(ctx, kubernetesProgram(want, arch, "kubelet.sha256"))
			if err == nil {
				return want, nil
			}
			if !isNotFound(err) {
				return "", err
			}
		}
		return "", nil
	}
	marker := kubernetesDownloads + "stable-" + want + ".txt"
	text, err := r.text(ctx, marker)
	if isNotFound(err) {
		return "", nil
	}
	if err != nil {
		return "", err
	}
	version := strings.TrimPrefix(strings.TrimSpace(text), "v")
	if !component.Exact(version) || !matches(version, want) {
		return "", fmt.Errorf("%s holds %.40q, not a release of Kubernetes %s", r.url(marker), text, want)
	}
	return version, nil
}

func (r *release) parts(v component.Versions, arch string) ([]part, error) {
	var parts []part
	add := func(name, version string, build buildFunc) {
		parts = append(parts, part{builder: r.id, name: name, version: version, build: build})
	}

	// A part for each, so that they download in parallel, and an interrupted run keeps those it has.
	for _, program := range kubernetesPrograms {
		address := kubernetesProgram(v.Kubernetes, arch, program.Name)
		add(program.Name, v.Kubernetes, r.program(program, address, address+".sha256"))
	}
	for _, image := range kubernetesImages(v.Kubernetes) {
		add(image.Name, v.Kubernetes, r.image(image))
	}
	add("CoreDNS", v.CoreDNS, r.image(coreDNSImage(v.CoreDNS)))
	if v.CloudController != "" {
		add(r.controller.Name, v.CloudController, r.image(cloudControllerImage(r.controller, v.CloudController)))
	}
	add("pause", v.Pause(), r.image(pauseImage(v.Pause())))

	runc := githubDownloads("opencontainers/runc", v.Runc)
	add("runc", v.Runc, r.program(runcProgram, runc+"runc."+arch, runc+"runc.sha256sum"))

	// The static build, because the other needs a glibc that some supported distributions lack.
	containerd := githubDownloads("containerd/containerd", v.Containerd) + "containerd-static-" + v.Containerd + "-linux-" + arch + ".tar.gz"
	add("containerd", v.Containerd, r.programs(containerdPrograms, containerd, containerd+".sha256sum", "bin"))

	cni := githubDownloads("containernetworking/plugins", v.CNIPlugins) + "cni-plugins-linux-" + arch + "-v" + v.CNIPlugins + ".tgz"
	add("CNI plugins", v.CNIPlugins, r.programs(cniPlugins, cni, cni+".sha256", "."))

	// etcd's own archive exists for every release, and an image under kubeadm's name only for some.
	add("etcd", v.Etcd, func(ctx context.Context, j *job) ([]File, error) {
		downloads, dir := githubDownloads("etcd-io/etcd", v.Etcd), "etcd-v"+v.Etcd+"-linux-"+arch
		programs := []string{"etcd", "etcdctl", "etcdutl"}
		if err := r.unpack(ctx, j, downloads+dir+".tar.gz", downloads+"SHA256SUMS", dir, programs); err != nil {
			return nil, err
		}
		return j.addImage(etcdImage(v.Etcd), j.dir, etcdRecipe(programs...))
	})
	return parts, nil
}

func (r *release) program(f File, address, sums string) buildFunc {
	return func(ctx context.Context, j *job) ([]File, error) {
		if err := r.file(ctx, j, address, sums, filepath.Join(j.dir, f.Name)); err != nil {
			return nil, err
		}
		return j.addFrom(j.dir, f)
	}
}

func (r *release) programs(files []File, address, sums, dir string) buildFunc {
	return func(ctx context.Context, j *job) ([]File, error) {
		if err := r.unpack(ctx, j, address, sums, dir, prefixedNames("", files)); err != nil {
			return nil, err
		}
		return j.addFrom(j.dir, files...)
	}
}

// unpack downloads a gzipped tar, and puts the named files of its directory dir in the job's directory.
func (r *release) unpack(ctx context.Context, j *job, address, sums, dir string, names []string) error {
	archive := filepath.Join(j.dir, "download")
	if err := r.file(ctx, j, address, sums, archive); err != nil {
		return err
	}
	j.step("unpacking")
	if err := extract(archive, dir, names, j.dir); err != nil {
		return fmt.Errorf("unpack %s: %w", r.url(address), err)
	}
	return nil
}

func extract(archive, dir string, names []string, into string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	missing := slices.Clone(names)
	for r := tar.NewReader(unzipped); len(missing) > 0; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it lacks %s", path.Join(dir, missing[0]))
		}
		if err != nil {
			return err
		}
		i := slices.IndexFunc(missing, func(name string) bool { return path.Join(dir, name) == path.Clean(header.Name) })
		if i < 0 || header.Typeflag != tar.TypeReg {
			continue
		}
		if _, err := writeFile(filepath.Join(into, missing[i]), copyFrom(r)); err != nil {
			return err
		}
		missing = slices.Delete(missing, i, i+1)
	}
	return nil
}
