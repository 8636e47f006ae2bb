// Package addontest serves charts on loopback.
package addontest

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/repo/v1"
)

// Repository is a chart repository, whose index is written by Helm.
type Repository struct {
	URL, Dir string
	// Requests counts the requests received.
	Requests atomic.Int32
	// Login is the user:password that it requires, if any.
	Login atomic.Pointer[string]
}

// Serve runs an empty repository until the test ends.
func Serve(t testing.TB) *Repository {
	t.Helper()
	r := &Repository{Dir: t.TempDir()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.Requests.Add(1)
		if user, password, _ := request.BasicAuth(); r.Login.Load() != nil && *r.Login.Load() != user+":"+password {
			http.Error(w, "unauthorized", http.StatusUnauthorized)
			return
		}
		http.FileServer(http.Dir(r.Dir)).ServeHTTP(w, request)
	}))
	t.Cleanup(server.Close)
	r.URL = server.URL
	return r
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Publish adds a chart of one template, and returns the path of its archive.
func (r *Repository) Publish(t testing.TB, name, version, template string, others ...*common.File) string {
	t.Helper()
	return r.add(t, &chart.Chart{
		Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: name, Version: version},
		Templates: []*common.File{{Name: "templates/all.yaml", Data: []byte(template)}}, Files: others,
	})
}

// PublishDir adds the chart in a directory, under a version.
func (r *Repository) PublishDir(t testing.TB, dir, version string) {
	t.Helper()
	loaded, err := loader.Load(dir)
	must(t, err)
	loaded.Metadata.Version = version
	r.add(t, loaded)
}

func (r *Repository) add(t testing.TB, c *chart.Chart) string {
	t.Helper()
	path, err := chartutil.Save(c, r.Dir)
	must(t, err)
	index, err := repo.IndexDirectory(r.Dir, "")
	must(t, err)
	index.SortEntries()
	must(t, index.WriteFile(filepath.Join(r.Dir, "index.yaml"), 0o644))
	return path
}

// Put serves a file, and returns its URL and checksum.
func (r *Repository) Put(t testing.TB, name, text string) (url, checksum string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(r.Dir, name), []byte(text), 0o644))
	return r.URL + "/" + name, fmt.Sprintf("%x", sha256.Sum256([]byte(text)))
}
