package bundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/component"
)

// The sources that have a name. Anything else given to Open is a bundle's path.
const (
	Release = "release"
	Conda   = "conda"
	Go      = "go"
)

// Options configure a Source.
type Options struct {
	// Cache is the directory that holds downloads and builds.
	Cache string
	// Mirror is a URL that replaces every host that the release source uses.
	Mirror string
	// CloudController is the provider's. It is required to fetch versions that include one.
	CloudController component.CloudController
	// Progress receives reports on each component, and may be nil. Calls never overlap,
	// and a cached component is not reported.
	Progress func(Progress)
}

// Progress is one report on one component.
type Progress struct {
	// Item names the component, such as "containerd 2.4.2", and Step what is being done to it.
	Item, Step string
	// Done and Total count bytes, and are zero when that is not known.
	Done, Total int64
	// Finished marks the last report on this item, whose Step is "done", "failed" or "stopped".
	Finished bool
}

// backend is what differs from one source to the next.
type backend interface {
	// resolve asks the source for the newest versions that match want.
	resolve(ctx context.Context, want component.Versions) (component.Versions, error)
	// parts says how to make each component of a bundle.
	parts(v component.Versions, arch string) ([]part, error)
}

// Source is a place that node software comes from.
type Source struct {
	// name is what the user called the source.
	name string
	// origin is the manifest's Source.
	origin string
	// indexName is the cache's directory for this source's manifests.
	indexName string
	backend   backend
	cache     cache
	progress  func(Progress)
}

// Open returns a source: "release" (also ""), "conda", "go", or the path of a saved bundle. It uses
// no network and writes nothing.
func Open(source string, o Options) (*Source, error) {
	if o.Cache == "" {
		return nil, errors.New("no cache directory is set for bundles")
	}
	dir, err := filepath.Abs(filepath.Join(o.Cache, "bundles"))
	if err != nil {
		return nil, fmt.Errorf("find the cache directory: %w", err)
	}
	source = cmp.Or(source, Release)
	s := &Source{name: source, origin: source, indexName: source, cache: cache{dir}, progress: o.Progress}
	switch source {
	case Release:
		d, err := newDownloader(o.Mirror)
		if err != nil {
			return nil, err
		}
		if d.mirror != nil {
			s.indexName += "-" + shortHash(d.mirror.String())
		}
		s.backend = &release{d, s.indexName, o.CloudController}
	case Conda:
		s.backend = conda{o.CloudController}
	case Go:
		s.backend = goModules{o.CloudController}
	default:
		a, err := openArchive(source)
		if err != nil {
			return nil, err
		}
		s.backend, s.indexName = a, a.id
		s.origin = a.manifest.Source
	}
	return s, nil
}

// Resolve fills in every version that want leaves empty. want.Kubernetes is "", "1.34" or "1.34.3".
// When a cached bundle satisfies want, the source is not queried.
func (s *Source) Resolve(ctx context.Context, want component.Versions) (component.Versions, error) {
	if err := checkWanted(want); err != nil {
		return component.Versions{}, err
	}
	var cached []component.Versions
	for _, manifest := range s.cache.manifests(s.indexName) {
		manifest.Versions.CloudController = want.CloudController
		if s.satisfies(manifest.Versions, want) {
			cached = append(cached, manifest.Versions)
		}
	}
	if len(cached) > 0 {
		return slices.MaxFunc(cached, func(a, b component.Versions) int {
			return cmp.Or(component.Compare(a.Kubernetes, b.Kubernetes), component.Compare(a.Runc, b.Runc))
		}), nil
	}
	v, err := s.backend.resolve(ctx, want)
	return v, s.wrapError(err)
}

// Newest asks the source, whatever is cached, for its newest patch of a minor release such as "1.34".
func (s *Source) Newest(ctx context.Context, minor string) (component.Versions, error) {
	if _, err := component.Minor(minor); err != nil {
		return component.Versions{}, err
	}
	v, err := s.backend.resolve(ctx, component.Versions{Kubernetes: component.Series(minor)})
	return v, s.wrapError(err)
}

// checkWanted refuses bad versions before they reach a URL, a command or a path.
func checkWanted(want component.Versions) error {
	want.Kubernetes = cmp.Or(want.Kubernetes, fmt.Sprintf("1.%d", component.DefaultMinor))
	pinned, err := want.Pinned()
	if err != nil {
		return err
	}
	// Only Kubernetes may be given without its patch number.
	pinned.Kubernetes = component.Series(pinned.Kubernetes) + ".0"
	return pinned.Validate()
}

// satisfies reports whether the source could have resolved want to have. One cluster's overrides
// must not become another's defaults, so fields that want leaves empty must match the pinned versions.
func (s *Source) satisfies(have, want component.Versions) bool {
	if !matches(have.Kubernetes, want.Kubernetes) {
		return false
	}
	want.Kubernetes = have.Kubernetes
	pinned, err := want.Pinned()
	if s.name == Conda && want.Runc == "" && matches(have.Runc, component.Series(pinned.Runc)) {
		pinned.Runc = have.Runc
	}
	return err == nil && have == pinned
}

// matches reports whether the exact version is what "", "1.34" or "1.34.3" asks for.
func matches(version, want string) bool {
	return want == "" || want == version || want == component.Series(version)
}

// choose returns the newest of the offered versions of a component that matches want.
func choose(name, want string, offered []string) (string, error) {
	offered = slices.DeleteFunc(slices.Clone(offered), func(version string) bool { return !component.Exact(version) })
	slices.SortFunc(offered, func(a, b string) int { return component.Compare(b, a) })
	offered = slices.Compact(offered)
	for _, version := range offered {
		if minor, _ := component.Minor(version); matches(version, want) && (want != "" || minor <= component.DefaultMinor) {
			return version, nil
		}
	}
	return "", fmt.Errorf("it has no %s (it has %s)",
		strings.TrimSpace(name+" "+want), cmp.Or(strings.Join(offered, ", "), "no supported version"))
}

// supported keeps the Kubernetes releases that drover supports.
func supported(versions []string) []string {
	return slices.DeleteFunc(slices.Clone(versions), func(version string) bool {
		_, err := component.Minor(version)
		return err != nil
	})
}

// wrapError names the source that failed, and the alternatives.
func (s *Source) wrapError(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	others := []string{
		Release + " (official downloads; --mirror names a mirror)",
		Conda + " (needs micromamba and Go)",
		Go + " (builds any version, slowly)",
	}
	others = slices.DeleteFunc(others, func(other string) bool { return strings.HasPrefix(other, s.name+" (") })
	return fmt.Errorf("source %s: %w\nOther choices for --source: %s, or the path of a file from `drover bundle`",
		s.name, err, strings.Join(others, ", "))
}
