//go:build e2e && linux

package aws

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/testenv"
)

// motoGaps is a proxy for moto that adds what its EKS lacks: versions, add-ons, access
// entries, and a cluster's certificate and security group. Everything else comes from moto.
type motoGaps struct {
	moto *httputil.ReverseProxy
	mu   sync.Mutex
	// made has each add-on and access entry as it was sent, by its path.
	made map[string][]byte
}

func newMotoGaps(t *testing.T) *motoGaps {
	keys, err := pki.NewKeys()
	testenv.Must(t, err)
	g := &motoGaps{moto: httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: motoAddress}), made: map[string][]byte{}}
	g.moto.ModifyResponse = func(response *http.Response) error {
		if !strings.HasSuffix(response.Request.URL.Path, "/clusters/shop") {
			return nil
		}
		body, err := io.ReadAll(response.Body)
		body = regexp.MustCompile(`"data": "[^"]*"`).ReplaceAll(body, fmt.Appendf(nil, `"data": %q`, base64.StdEncoding.EncodeToString([]byte(keys.Kubernetes.Certificate))))
		body = regexp.MustCompile(`"securityGroupIds": \[("[^"]*")`).ReplaceAll(body, []byte(`"clusterSecurityGroupId": $1, $0`))
		response.Body = io.NopCloser(bytes.NewReader(body))
		response.Header.Set("Content-Length", fmt.Sprint(len(body)))
		return err
	}
	return g
}

func (g *motoGaps) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	kind, name, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/clusters/shop/"), "/")
	wrapper := map[string]string{"addons": "addon", "access-entries": "accessEntry"}[kind]
	switch {
	case r.URL.Path == "/cluster-versions":
		fmt.Fprint(w, `{"clusterVersions": [{"clusterVersion": "1.34", "defaultVersion": true}]}`)
	case r.URL.Path == "/addons/supported-versions":
		fmt.Fprint(w, `{"addons": [{"addonVersions": [{"addonVersion": "v1.0.0-eksbuild.1"}]}]}`)
	case r.URL.Path == "/tags/addon":
		fmt.Fprint(w, "{}")
	case wrapper == "" && kind != "pod-identity-associations":
		g.moto.ServeHTTP(w, r)
	default:
		g.mu.Lock()
		defer g.mu.Unlock()
		if r.Method == http.MethodPost {
			var named struct{ AddonName, PrincipalArn string }
			body, _ := io.ReadAll(r.Body)
			_ = json.Unmarshal(body, &named)
			g.made[named.AddonName+named.PrincipalArn] = append([]byte(`{"addonArn": "addon", `), body[1:]...)
		}
		if g.made[name] == nil {
			fmt.Fprint(w, "{}")
		} else {
			fmt.Fprintf(w, "{%q: %s}", wrapper, g.made[name])
		}
	}
}

func TestMotosEKS(t *testing.T) {
	startMoto(t)
	front := httptest.NewServer(newMotoGaps(t))
	t.Cleanup(front.Close)
	c := testenv.New(t, "shop")
	c.Env = motoEnv(front.URL)
	// moto has no Instance Connect Endpoints.
	c.Target = "protect: false\napi: {allow: [203.0.113.0/24]}\neks: {region: eu-west-1, nat: single, ssh: false}"
	for size, tags := range []string{"{}", "{team: payments}"} {
		c.Write(t, "tags: %s\npools: {web: {size: %d, image: ami-0123456789abcdef0}}", tags, size+1)
		c.Run(t, "up", "--yes", "--wait=false")
		for _, change := range c.Plan(t, "--wait=false").Changes {
			if change.Kind != "EKS add-on" || size == 0 {
				t.Errorf("it still plans to %s: %s", change, change.Reason)
			}
		}
		if status := c.Status(t); len(status.Machines) != size+1 || status.Kubernetes != "1.34" {
			t.Fatalf("got %+v", status)
		}
	}
	c.Run(t, "down", "--yes")
	// That would be refused if the cluster were still there.
	if plan := c.Plan(t); plan.ID != "" {
		t.Errorf("got %+v", plan)
	}
}
