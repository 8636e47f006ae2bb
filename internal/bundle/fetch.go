package bundle

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/drover-project/drover/internal/component"
)

// Bundle is a manifest whose files are all in the cache.
type Bundle struct {
	Manifest Manifest
	cache    cache
}

// Path returns where a file of the bundle is. The file is read-only, and is never modified.
func (b *Bundle) Path(f File) string { return b.cache.path(f) }

// cacheVersion is part of every cache key. Raise it when a change alters the contents of every component.
const cacheVersion = "r1"

// part is one component, cached on its own so that bundles share it.
type part struct {
	// builder, name and version are, with the architecture, all that its files depend on.
	builder, name, version string
	// revision is raised when a change alters the contents of this component only.
	revision int
	// tools are checked before any work starts.
	tools []tool
	build buildFunc
}

// buildFunc downloads or builds a part, and stores its files in the cache.
type buildFunc func(ctx context.Context, j *job) ([]File, error)

func (p part) key(arch string) string {
	name := strings.ToLower(strings.ReplaceAll(p.name, " ", "-"))
	key := strings.Join([]string{p.builder, name, p.version, arch, cacheVersion}, "-")
	if p.revision > 0 {
		key += "." + strconv.Itoa(p.revision)
	}
	return key
}

// Fetch returns the bundle of exactly those versions, and builds or downloads what is not cached.
func (s *Source) Fetch(ctx context.Context, v component.Versions, arch string) (*Bundle, error) {
	if err := errors.Join(v.Validate(), checkArch(arch)); err != nil {
		return nil, err
	}
	parts, err := s.backend.parts(v, arch)
	if err != nil {
		return nil, s.wrapError(err)
	}
	var have Manifest
	var missing []part
	for _, p := range parts {
		if files, ok := s.cache.partFiles(p.key(arch)); ok {
			have.Files = append(have.Files, files...)
		} else {
			missing = append(missing, p)
		}
	}
	if err := checkTools(missing); err != nil {
		return nil, s.wrapError(err)
	}
	if err := s.cache.prepare(); err != nil {
		return nil, err
	}
	// A second build uses the cores that the first leaves idle while it links.
	f := &fetch{cache: s.cache, arch: arch, progress: s.progress, builds: semaphore.NewWeighted(2)}
	made, err := f.getParts(ctx, missing)
	if err != nil {
		return nil, s.wrapError(err)
	}
	have.Files = append(have.Files, made...)

	manifest := Manifest{Format: Format, Source: s.origin, Arch: arch, Versions: v}
	for _, want := range contents(v) {
		file, ok := have.Find(want.Kind, want.Name)
		if !ok {
			return nil, fmt.Errorf("source %s did not supply %s", s.name, want.Name)
		}
		manifest.Files = append(manifest.Files, file)
	}
	if err := s.cache.addManifest(s.indexName, manifest); err != nil {
		return nil, fmt.Errorf("record the bundle in the cache: %w", err)
	}
	return &Bundle{Manifest: manifest, cache: s.cache}, nil
}

// fetch is what the jobs of one call to Fetch share.
type fetch struct {
	cache  cache
	arch   string
	builds *semaphore.Weighted
	// debianLayers builds them at most once, however many jobs ask.
	debianLayers func() ([]File, error)
	// condaMu is held while micromamba runs.
	condaMu sync.Mutex

	progress   func(Progress)
	progressMu sync.Mutex
}

// getParts builds the parts in parallel, so that downloads overlap with builds.
func (f *fetch) getParts(ctx context.Context, parts []part) ([]File, error) {
	files := make([][]File, len(parts))
	group, groupCtx := errgroup.WithContext(ctx)
	f.debianLayers = sync.OnceValues(func() ([]File, error) { return f.getPart(groupCtx, debianPart) })
	for i, p := range parts {
		group.Go(func() (err error) {
			files[i], err = f.getPart(groupCtx, p)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("fetch node software: %w", ctx.Err())
		}
		return nil, err
	}
	return slices.Concat(files...), nil
}

func (f *fetch) getPart(ctx context.Context, p part) ([]File, error) {
	if files, ok := f.cache.partFiles(p.key(f.arch)); ok {
		return files, nil
	}
	j := &job{fetch: f, item: p.name + " " + p.version}
	files, err := j.run(ctx, p)
	switch {
	case err == nil:
		j.report(Progress{Step: "done", Finished: true})
		return files, nil
	case ctx.Err() != nil:
		j.report(Progress{Step: "stopped", Finished: true})
	default:
		j.report(Progress{Step: "failed", Finished: true})
	}
	return nil, fmt.Errorf("get %s: %w", j.item, err)
}

// job builds or downloads one part.
type job struct {
	*fetch
	item string
	// dir is scratch space on the cache's file system.
	dir string
}

const lockPoll = 100 * time.Millisecond

func (j *job) run(ctx context.Context, p part) ([]File, error) {
	key := p.key(j.arch)
	lock := j.cache.lock(key)
	defer lock.Close()
	locked, err := lock.TryLock()
	if err == nil && !locked {
		j.step("waiting for another drover")
		_, err = lock.TryLockContext(ctx, lockPoll)
	}
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", lock.Path(), err)
	}
	if files, ok := j.cache.partFiles(key); ok {
		return files, nil
	}

	work := j.cache.workDir(key)
	if err := os.MkdirAll(work, 0o755); err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(work) }()
	// A new name each time, since a killed run's compiler may still be writing to the last one.
	j.dir, err = os.MkdirTemp(work, "")
	if err != nil {
		return nil, err
	}
	files, err := p.build(ctx, j)
	if err != nil {
		return nil, err
	}
	return files, writeJSON(j.cache.recordPath(key), files)
}

func (j *job) report(p Progress) {
	if j.progress == nil {
		return
	}
	j.progressMu.Lock()
	defer j.progressMu.Unlock()
	p.Item = j.item
	j.progress(p)
}

func (j *job) step(step string) { j.report(Progress{Step: step}) }

// addFrom stores the files of those names in dir.
func (j *job) addFrom(dir string, files ...File) (added []File, _ error) {
	for _, f := range files {
		stored, err := j.cache.add(j.dir, f, copyOpened(func() (io.ReadCloser, error) { return os.Open(filepath.Join(dir, f.Name)) }))
		if err != nil {
			return nil, err
		}
		added = append(added, stored)
	}
	return added, nil
}

// progressWriter reports how many bytes have been written, at most once for each percent.
type progressWriter struct {
	job                   *job
	step                  string
	done, total, reported int64
}

func (j *job) progressWriter(step string, total int64) *progressWriter {
	w := &progressWriter{job: j, step: step, total: max(total, 0)}
	j.report(Progress{Step: step, Total: w.total})
	return w
}

func (w *progressWriter) Write(p []byte) (int, error) {
	w.done += int64(len(p))
	if w.total > 0 {
		// An image's archive is a little larger than its layers.
		w.done = min(w.done, w.total)
	}
	if (w.done == w.total && w.done > w.reported) || w.done-w.reported >= max(w.total/100, 256<<10) {
		w.reported = w.done
		w.job.report(Progress{Step: w.step, Done: w.done, Total: w.total})
	}
	return len(p), nil
}
