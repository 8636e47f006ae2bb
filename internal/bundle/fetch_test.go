package bundle

import (
	"context"
	"errors"
	"maps"
	"math/rand"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/component"
)

func TestACachedBundleNeedsNoSource(t *testing.T) {
	m, cache := newMirror(t), t.TempDir()
	first := must(m.open(t, cache).Fetch(t.Context(), published, "amd64"))(t)
	m.publishKubernetes(t, "1.34.4")
	m.takeRequests()

	s, want := m.open(t, cache), published
	for _, want.Kubernetes = range []string{"", "1.34", "1.34.3"} {
		v := must(s.Resolve(t.Context(), want))(t)
		if diff := cmp.Diff(first.Manifest, must(s.Fetch(t.Context(), v, "amd64"))(t).Manifest); diff != "" {
			t.Error(diff)
		}
	}
	if requests := m.takeRequests(); len(requests) > 0 {
		t.Errorf("asked for %v", requests)
	}

	newest := must(component.Versions{Kubernetes: "1.34.4"}.Pinned())(t)
	if got := must(s.Newest(t.Context(), "1.34"))(t); got != newest {
		t.Errorf("Newest gave %+v", got)
	}
	if got := must(s.Resolve(t.Context(), component.Versions{}))(t); got != newest {
		t.Errorf("a cached bundle's overrides became the default: %+v", got)
	}
}

func TestBundlesShareComponents(t *testing.T) {
	m := newMirror(t)
	s := m.open(t, t.TempDir())
	must(s.Fetch(t.Context(), published, "amd64"))(t)
	m.publishKubernetes(t, "1.34.4")
	m.takeRequests()
	next := published
	next.Kubernetes = "1.34.4"
	checkIntact(t, must(s.Fetch(t.Context(), next, "amd64"))(t))
	for _, path := range m.takeRequests() {
		if path != "/v2/" && !strings.Contains(path, "/kube") {
			t.Errorf("a new Kubernetes asked for %s", path)
		}
	}
}

func TestMirrorsDoNotShareComponents(t *testing.T) {
	cache := t.TempDir()
	must(newMirror(t).open(t, cache).Fetch(t.Context(), published, "amd64"))(t)
	second := newMirror(t)
	must(second.open(t, cache).Fetch(t.Context(), published, "amd64"))(t)
	if len(second.takeRequests()) == 0 {
		t.Error("one mirror's files were used for another mirror")
	}
}

func TestDamageToTheCacheIsRepaired(t *testing.T) {
	m := newMirror(t)
	s := m.open(t, t.TempDir())
	b := must(s.Fetch(t.Context(), published, "amd64"))(t)
	runc, _ := b.Manifest.Find(Program, "runc")
	path, record := b.Path(runc), must(filepath.Glob(s.cache.recordPath("*-runc-*")))(t)[0]
	overwrite := func(data []byte) error { return errors.Join(os.Chmod(path, 0o755), os.WriteFile(path, data, 0o755)) }
	for _, c := range []struct {
		name      string
		damage    func() error
		downloads int
	}{
		{"missing", func() error { return os.Remove(path) }, 2},
		{"truncated", func() error { return errors.Join(overwrite([]byte("ru")), makeReadOnly(path, Program)) }, 2},
		{"overwritten", func() error { return overwrite(make([]byte, runc.Size)) }, 2},
		{"truncated record", func() error { return os.Truncate(record, 10) }, 2},
		{"copied", func() error { return os.Chtimes(path, time.Now(), time.Now()) }, 0},
	} {
		check(t, c.damage())
		m.takeRequests()
		checkIntact(t, must(s.Fetch(t.Context(), published, "amd64"))(t))
		if requests := m.takeRequests(); len(requests) != c.downloads {
			t.Errorf("%s: asked for %v", c.name, requests)
		}
	}
	if mode := must(os.Stat(path))(t).Mode(); mode != 0o555 && runtime.GOOS != "windows" {
		t.Errorf("runc has the mode %s", mode)
	}
}

func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	m, cache := newMirror(t), t.TempDir()
	bundles := make([]*Bundle, 4)
	var group errgroup.Group
	for i := range bundles {
		s := m.open(t, cache)
		group.Go(func() (err error) {
			bundles[i], err = s.Fetch(t.Context(), published, "amd64")
			return err
		})
	}
	check(t, group.Wait())
	for _, b := range bundles {
		checkIntact(t, b)
	}
	requests := slices.DeleteFunc(m.takeRequests(), func(path string) bool { return path == "/v2/" })
	slices.Sort(requests)
	if diff := cmp.Diff(slices.Compact(slices.Clone(requests)), requests); diff != "" {
		t.Errorf("asked twice: %s", diff)
	}
}

func TestProgressEndsEveryItemOnce(t *testing.T) {
	m := newMirror(t)
	reports := map[string][]Progress{}
	s := openMirror(t, Options{Cache: t.TempDir(), Mirror: m.URL + "/upstream", Progress: func(p Progress) {
		reports[p.Item] = append(reports[p.Item], p)
	}})
	must(s.Fetch(t.Context(), published, "amd64"))(t)
	if len(reports) != 13 || reports["containerd 2.1.5"] == nil {
		t.Errorf("the items are %v", slices.Sorted(maps.Keys(reports)))
	}
	for item, all := range reports {
		if slices.IndexFunc(all, func(p Progress) bool { return p.Finished }) != len(all)-1 ||
			!slices.ContainsFunc(all, func(p Progress) bool { return p.Total > 0 && p.Done == p.Total }) {
			t.Errorf("%s: %+v", item, all)
		}
	}
}

func TestCancelledFetchReturnsTheContextError(t *testing.T) {
	m := newMirror(t)
	ctx, cancel := context.WithCancel(t.Context())
	m.setFault(func(_ http.ResponseWriter, r *http.Request) bool {
		cancel()
		<-r.Context().Done()
		return true
	})
	_, err := m.open(t, t.TempDir()).Fetch(ctx, published, "amd64")
	if !errors.Is(err, context.Canceled) || strings.Contains(err.Error(), "--source") {
		t.Errorf("got %v", err)
	}
}

func TestKilledFetchesFinishAndLeaveNothing(t *testing.T) {
	if mirror := os.Getenv("TEST_KILLED_MIRROR"); mirror != "" {
		must(openMirror(t, Options{Cache: os.Getenv("TEST_KILLED_CACHE"), Mirror: mirror}).Fetch(t.Context(), published, "amd64"))(t)
		return
	}
	m, random := newMirror(t), rand.New(rand.NewSource(1))
	for range 8 {
		cache := t.TempDir()
		var left atomic.Int32
		// A whole fetch makes 44 requests.
		left.Store(1 + random.Int31n(44))
		ctx, kill := context.WithCancel(t.Context())
		m.setFault(func(_ http.ResponseWriter, r *http.Request) bool {
			if left.Add(-1) != 0 {
				return false
			}
			kill()
			<-r.Context().Done()
			return true
		})
		child := exec.CommandContext(ctx, must(os.Executable())(t), "-test.run=^"+t.Name()+"$")
		child.Env = append(child.Environ(), "TEST_KILLED_MIRROR="+m.URL+"/upstream", "TEST_KILLED_CACHE="+cache)
		if out, err := child.CombinedOutput(); err == nil || ctx.Err() == nil {
			t.Fatalf("the fetch was not killed: %v\n%s", err, out)
		}
		b := must(m.open(t, cache).Fetch(t.Context(), published, "amd64"))(t)
		checkIntact(t, b)
		if files := must(os.ReadDir(filepath.Join(b.cache.dir, "files")))(t); len(files) != len(b.Manifest.Files) {
			t.Errorf("the cache holds %d files for a bundle of %d", len(files), len(b.Manifest.Files))
		}
	}
}
