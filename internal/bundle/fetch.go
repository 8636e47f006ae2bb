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

// cacheVersion is part of every cache key. Raise it when a change here alters what every component holds.
const cacheVersion = "r1"

// part is one component, cached on its own so that bundles share it.
type part struct {
	// maker, name and version are all that its files depend on, besides the architecture and recipe.
	builder, name, version string
	// revision is raised when a change here alters what this component alone holds.
	revision int
	// tools are looked for before any work starts.
	tools []tool
	build func(ctx context.Context, j *job) ([]File, error)
}

func (p part) title() string { return p.name + " " + p.version }

func (p part) key(arch string) string {
	name := strings.ToLower(strings.ReplaceAll(p.name, " ", "-"))
	key := strings.Join([]string{p.builder, name, p.version, arch, cacheVersion}, "-")
	if p.revision > 0 {
		key += "." + strconv.Itoa(p.revision)
	}
	return key
}

// Fetch returns the bundle of exactly those versions, and makes whatever the cache lacks of it.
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
	f := &fetch{
		cache: s.cache, arch: arch, progress: s.progress,
		// A second build uses the cores that the first leaves idle while it links.
		builds:  semaphore.NewWeighted(2),
		started: map[string]func() ([]File, error){},
	}
	made, err := f.getParts(ctx, missing)
	if err != nil {
		return nil, s.wrapError(err)
	}
	have.Files = append(have.Files, made...)

	manifest := Manifest{Format: Format, Source: s.origin, Arch: arch, Versions: v}
	for _, want := range contents(v) {
		file, ok := have.Find(want.Kind, want.Name)
		if !ok {
			return nil, fmt.Errorf("source %s gave no %s", s.name, want.Name)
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
	cache    cache
	arch     string
	progress func(Progress)
	builds   *semaphore.Weighted
	// condaMu is held while micromamba runs.
	condaMu sync.Mutex

	mu      sync.Mutex // guards started, and keeps calls of progress apart
	started map[string]func() ([]File, error)
}

// getParts makes the parts side by side, so that downloads overlap with builds.
func (f *fetch) getParts(ctx context.Context, parts []part) ([]File, error) {
	files := make([][]File, len(parts))
	group, groupCtx := errgroup.WithContext(ctx)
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

// getPart returns a part's files, and makes them at most once however many jobs ask.
func (f *fetch) getPart(ctx context.Context, p part) ([]File, error) {
	key := p.key(f.arch)
	f.mu.Lock()
	result, ok := f.started[key]
	if !ok {
		result = sync.OnceValues(func() ([]File, error) {
			if files, ok := f.cache.partFiles(key); ok {
				return files, nil
			}
			j := &job{fetch: f, item: p.title()}
			files, err := j.run(ctx, p)
			j.finish(ctx, err)
			if err != nil {
				return nil, fmt.Errorf("get %s: %w", j.item, err)
			}
			return files, nil
		})
		f.started[key] = result
	}
	f.mu.Unlock()
	return result()
}

// job is the making of one part.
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
	if j.dir, err = os.MkdirTemp(work, ""); err != nil {
		return nil, err
	}
	files, err := p.build(ctx, j)
	if err != nil {
		return nil, err
	}
	return files, writeJSON(j.dir, j.cache.recordPath(key), files)
}

func (j *job) report(p Progress) {
	if j.progress == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	p.Item = j.item
	j.progress(p)
}

func (j *job) step(step string) { j.report(Progress{Step: step}) }

func (j *job) finish(ctx context.Context, err error) {
	step := "failed"
	switch {
	case err == nil:
		step = "done"
	case ctx.Err() != nil:
		step = "stopped"
	}
	j.report(Progress{Step: step, Finished: true})
}

// add stores what r holds as f.
func (j *job) add(f File, r io.Reader) (File, error) {
	return j.cache.add(j.dir, f, func(w io.Writer) error {
		_, err := io.Copy(w, r)
		return err
	})
}

// addFrom stores the files of those names in dir.
func (j *job) addFrom(dir string, files ...File) ([]File, error) {
	var added []File
	for _, f := range files {
		file, err := os.Open(filepath.Join(dir, f.Name))
		if err != nil {
			return nil, err
		}
		f, err = j.add(f, file)
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
		added = append(added, f)
	}
	return added, nil
}

// progressWriter is a writer that reports how many bytes have gone by, at most once a percent.
type progressWriter struct {
	job                   *job
	step                  string
	done, total, reported int64
}

func (j *job) progressWriter(step string, total int64) *progressWriter {
	m := &progressWriter{job: j, step: step, total: max(total, 0)}
	j.report(Progress{Step: step, Total: m.total})
	return m
}

func (m *progressWriter) Write(p []byte) (int, error) {
	m.done += int64(len(p))
	if m.total > 0 {
		// An image's archive is a little larger than its layers.
		m.done = min(m.done, m.total)
	}
	if (m.done == m.total && m.done > m.reported) || m.done-m.reported >= max(m.total/100, 256<<10) {
		m.reported = m.done
		m.job.report(Progress{Step: m.step, Done: m.done, Total: m.total})
	}
	return len(p), nil
}
