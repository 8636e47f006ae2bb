package bundle

import (
	"slices"

	"github.com/drover-project/drover/internal/component"
)

// imageRegistry is the prefix of every reference, wherever the image came from, because kubeadm looks for it there.
const imageRegistry = "registry.k8s.io"

var (
	kubernetesPrograms = []File{
		{Kind: Program, Name: "kubelet"},
		{Kind: Program, Name: "kubeadm", ControlPlane: true},
		{Kind: Program, Name: "kubectl", ControlPlane: true},
	}
	containerdPrograms = []File{
		{Kind: Program, Name: "containerd"},
		{Kind: Program, Name: "containerd-shim-runc-v2"},
		{Kind: Program, Name: "ctr"},
	}
	runcProgram = File{Kind: Program, Name: "runc"}
	cniPlugins  = []File{
		{Kind: CNIPlugin, Name: "bridge"},
		{Kind: CNIPlugin, Name: "host-local"},
		{Kind: CNIPlugin, Name: "loopback"},
		{Kind: CNIPlugin, Name: "portmap"},
	}
)

const kubeProxy = "kube-proxy"

func kubernetesImages(version string) []File {
	var images []File
	for _, name := range []string{"kube-apiserver", "kube-controller-manager", "kube-scheduler", kubeProxy} {
		images = append(images, File{
			Kind: Image, Name: name, Reference: imageRegistry + "/" + name + ":v" + version, ControlPlane: name != kubeProxy,
		})
	}
	return images
}

func etcdImage(version string) File {
	return File{Kind: Image, Name: "etcd", Reference: imageRegistry + "/etcd:" + version + "-0", ControlPlane: true}
}

func coreDNSImage(version string) File {
	return File{Kind: Image, Name: "coredns", Reference: imageRegistry + "/coredns/coredns:v" + version}
}

func pauseImage(tag string) File {
	return File{Kind: Image, Name: "pause", Reference: imageRegistry + "/pause:" + tag}
}

// CloudController is the name of the image that only some bundles have.
const CloudController = "cloud-controller-manager"

func cloudControllerImage(c component.CloudController, version string) File {
	return File{Kind: Image, Name: CloudController, Reference: c.Image + ":v" + version, ControlPlane: true}
}

// contents has the kind and name of each file of a bundle, in the manifest's order.
func contents(v component.Versions) []File {
	files := slices.Concat(
		kubernetesPrograms, containerdPrograms, []File{runcProgram}, cniPlugins, kubernetesImages(v.Kubernetes),
		[]File{etcdImage(v.Etcd), coreDNSImage(v.CoreDNS), pauseImage(v.Pause())},
	)
	if v.CloudController != "" {
		files = append(files, File{Kind: Image, Name: CloudController})
	}
	return files
}

func prefixedNames(prefix string, files []File) []string {
	var names []string
	for _, f := range files {
		names = append(names, prefix+f.Name)
	}
	return names
}
