// Package addon installs the file's charts and manifests. Each is one Helm release, and the
// releases in the cluster are the record of what is installed.
package addon

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"

	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// Addon is an add-on as the file describes it.
type Addon struct {
	// Addon has a preset's chart, repository, version and namespace filled in.
	spec.Addon
	Name   string
	Origin Origin

	file       *spec.Cluster
	kubernetes string
	preset     *preset
	// private are the values from files and the environment.
	private spec.Values
	// secrets are the Secrets of a manifest at a path.
	secrets string
	// objects are a manifest's objects, and remote lists the files to download them from.
	objects []object
	remote  []remoteFile
	// archive is a repository's chart, once it is fetched.
	archive []byte
}

// LoadOptions are what add-ons depend on besides the file.
type LoadOptions struct {
	Owner Owner
	// Kubernetes is the control plane's version.
	Kubernetes string
	// Installed keeps each preset at the version that it has.
	Installed map[string]Origin
}

// Check validates the local files that the add-ons name. It does not read the environment.
func Check(file *spec.Cluster) error {
	_, err := load(file, LoadOptions{}, func(string) (string, bool) { return "", true })
	return err
}

// Load reads the file's add-ons, and downloads nothing. Each comes after those that it needs.
func Load(file *spec.Cluster, options LoadOptions) ([]*Addon, error) {
	return load(file, options, lookupEnv)
}

func load(file *spec.Cluster, options LoadOptions, env func(string) (string, bool)) (addons []*Addon, _ error) {
	var problems spec.Problems
	for _, name := range sortByNeeds(slices.Sorted(maps.Keys(file.Addons)), func(name string) []string { return needsOf(file, name) }) {
		a := resolve(file, name, options)
		problems = slices.Concat(problems, a.readSource(), a.readPrivate(env))
		a.secrets = secretsIn(a.objects)
		a.SetOwner(options.Owner)
		addons = append(addons, a)
	}
	if len(problems) > 0 {
		slices.SortStableFunc(problems, func(a, b spec.Problem) int { return a.Line - b.Line })
		return nil, problems
	}
	return addons, nil
}

// problem reports an error in what one of the add-on's fields refers to.
func (a *Addon) problem(field string, err error) spec.Problems {
	return spec.Problems{a.file.Problem("addons."+a.Name+"."+field, "add-on %s: %v", a.Name, err)}
}

func needsOf(file *spec.Cluster, name string) []string {
	needs := slices.Clone(file.Addons[name].Needs)
	if plugin := string(file.Network.Plugin); plugin != "" && plugin != name {
		needs = append(needs, plugin)
	}
	slices.Sort(needs)
	return slices.Compact(needs)
}

// sortByNeeds puts each name after the names that it needs.
func sortByNeeds(names []string, needs func(string) []string) (ordered []string) {
	seen := map[string]bool{}
	var visit func(string)
	visit = func(name string) {
		if seen[name] || !slices.Contains(names, name) {
			return
		}
		seen[name] = true
		for _, needed := range needs(name) {
			visit(needed)
		}
		ordered = append(ordered, name)
	}
	for _, name := range names {
		visit(name)
	}
	return ordered
}

func resolve(file *spec.Cluster, name string, options LoadOptions) *Addon {
	a := &Addon{Addon: file.Addons[name], Name: name, file: file, kubernetes: options.Kubernetes}
	a.Needs = needsOf(file, name)
	if a.IsPreset() {
		p := presetFor(file, name)
		a.preset, a.remote = &p, p.remote
		a.Chart, a.Namespace = p.chart, p.namespace
		if installed := options.Installed[name]; installed.Preset {
			a.Version = cmp.Or(a.Version, installed.Version)
		}
		a.Repository, a.Version = cmp.Or(a.Repository, p.repository), cmp.Or(a.Version, p.version)
	}
	if a.Chart == "" {
		a.Namespace = cmp.Or(a.Namespace, metav1.NamespaceDefault)
	}
	a.Namespace = cmp.Or(a.Namespace, name)
	a.Origin = Origin{
		Source: cmp.Or(a.Chart, a.Manifest, "preset"), Repository: a.Repository, Version: a.Version, Preset: a.preset != nil,
		Namespace: a.Namespace, ReleaseNamespace: a.releaseNamespace(), Needs: a.Needs,
	}
	return a
}

// releaseNamespace is where Helm stores the release. A manifest's release holds copies of Secrets for
// any namespace, so it goes in kube-system, which only administrators can read.
func (a *Addon) releaseNamespace() string {
	if a.Chart == "" {
		return metav1.NamespaceSystem
	}
	return a.Namespace
}

// readSource fills in the digests that need no download.
func (a *Addon) readSource() spec.Problems {
	var err error
	switch {
	case a.SHA256 != "":
		a.remote = []remoteFile{{a.Manifest, a.SHA256}}
	case a.Manifest != "":
		a.objects, err = readManifest(a.file.Beside(a.Manifest), a.Namespace)
		if err != nil {
			return a.problem("manifest", err)
		}
	case a.Chart == "" && a.remote == nil:
		a.objects, err = parseManifest(a.Name, a.renderPreset(Cloud{}), a.Namespace)
		if err != nil {
			panic(err) // the template is drover's own, and its data has been checked
		}
	case a.Chart != "" && a.Repository == "":
		local, err := a.loadChart()
		if err != nil {
			return a.problem("chart", err)
		}
		files := map[string][]byte{}
		for _, file := range local.Raw {
			files[file.Name] = file.Data
		}
		a.Origin.Version, a.Origin.Content = local.Metadata.Version, resource.Digest(files)
	}
	switch {
	case a.Chart != "":
		// A new cluster has no id or roles when it is planned, so they stay out of the digest.
		a.Origin.Values = resource.Digest(a.publicValues(Cloud{}))
	case a.remote != nil:
		a.Origin.Content = resource.Digest(a.remote)
	default:
		a.Origin.Content = resource.Digest(withoutSecrets(a.objects))
	}
	return nil
}

func (a *Addon) loadChart() (loaded *chart.Chart, err error) {
	if a.Repository != "" {
		loaded, err = loader.LoadArchive(bytes.NewReader(a.archive))
	} else if _, err = os.Stat(a.file.Beside(a.Chart)); err != nil {
		return nil, fmt.Errorf("%w; a chart from a repository needs repository and version", err)
	} else {
		loaded, err = loader.Load(a.file.Beside(a.Chart))
	}
	if err != nil {
		return nil, err
	}
	if loaded.Metadata.Type == "library" {
		return nil, errors.New("it is a library chart, which cannot be installed")
	}
	for _, wanted := range loaded.Metadata.Dependencies {
		if !slices.ContainsFunc(loaded.Dependencies(), func(c *chart.Chart) bool { return c.Name() == wanted.Name }) {
			return nil, fmt.Errorf("its dependency %s is not in its charts directory; `helm dependency build` puts it there", wanted.Name)
		}
	}
	return loaded, nil
}
