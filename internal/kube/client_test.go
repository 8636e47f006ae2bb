package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestReadyNamesTheChecksThatFail(t *testing.T) {
	passing := strings.Repeat("[+]poststarthook/start-apiextensions-informers ok\n", 60)
	for _, test := range []struct {
		status       int
		report, want string
	}{
		{200, "ok", "<nil>"},
		{500, "[-]etcd failed: reason withheld\n" + passing + "[-]shutdown failed: reason withheld\nreadyz check failed", "these checks fail: etcd, shutdown"},
		{403, `{"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": 403, "message": "no such role"}`, "no such role"},
		{502, "no backend", "no backend"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, test.report, test.status) }))
		t.Cleanup(server.Close)
		client, err := Connect(&rest.Config{Host: server.URL})
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(Ready(t.Context(), client)); !strings.Contains(got, test.want) || strings.ContainsAny(got, "[{") {
			t.Errorf("want %q, got %s", test.want, got)
		}
	}
}
