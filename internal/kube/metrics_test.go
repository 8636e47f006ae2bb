package kube

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/node/boot"
)

func serveMetrics(t *testing.T, status int, text string) kubernetes.Interface {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, text)
	}))
	t.Cleanup(server.Close)
	client, err := Connect(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestDeprecationsAreTheAPIsThatAReleaseRemoves(t *testing.T) {
	got, err := Deprecations(t.Context(), serveMetrics(t, http.StatusOK, `# TYPE apiserver_requested_deprecated_apis gauge
apiserver_requested_deprecated_apis{group="",removed_release="",resource="endpoints",subresource="",version="v1"} 1
apiserver_requested_deprecated_apis{group="networking.k8s.io",removed_release="1.37",resource="servicecidrs",subresource="",version="v1beta1"} 1
apiserver_requested_deprecated_apis_total{group="other",removed_release="1.37"} 1
`))
	same(t, "error", err, nil)
	same(t, "deprecations", got, []boot.Deprecation{{API: "servicecidrs of networking.k8s.io/v1beta1", Removed: "1.37"}})
	_, err = Deprecations(t.Context(), serveMetrics(t, http.StatusForbidden, ""))
	same(t, "a refusal is an error", err != nil, true)
}

func TestKeysAreLoadedAtTheStartAndByAReloadThatWorked(t *testing.T) {
	const start, reload = "process_start_time_seconds 1.7e+09\n", "apiserver_encryption_config_controller_automatic_reload_last_timestamp_seconds"
	for text, want := range map[string]int64{
		start: 1700000000000,
		start + reload + `{apiserver_id_hash="sha256:ab",status="success"} 1.7000000605e+09`: 1700000060500,
		start + reload + `{apiserver_id_hash="sha256:ab",status="failure"} 1.7000000605e+09`: 1700000000000,
	} {
		got, err := KeysLoaded(t.Context(), serveMetrics(t, http.StatusOK, text))
		same(t, "error", err, nil)
		same(t, text, got.UnixMilli(), want)
	}
}
