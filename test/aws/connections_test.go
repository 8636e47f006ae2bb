//go:build e2e && linux

package aws

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/testenv"
	"github.com/drover-project/drover/test/webload"
)

// maxConnectionAge and the slowest request, of 5 s, together fit in the deregistration delay of 10 s.
const maxConnectionAge = "3s"

// distantPort is the listener of distantApps. The load balancer does not care that they speak no TLS.
const distantPort = 443

var distantURL = fmt.Sprintf("http://127.0.0.1:%d/", distantPort)

// distantApps run on the control plane. So every connection to them enters through a worker that is
// replaced, and ends at a pod that gets no SIGTERM. The Service starts with the one that has no maximum age.
var distantApps = distantPod("unlimited", "0s") + distantPod("limited", maxConnectionAge) + `
apiVersion: v1
kind: Service
metadata: {name: distant}
spec:
  type: NodePort
  externalTrafficPolicy: Cluster
  selector: {app: unlimited}
  ports: [{port: 8080, nodePort: 30443}]
`

func distantPod(name, maxAge string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  nodeSelector: {node-role.kubernetes.io/control-plane: ""}
  tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
  containers:
    - name: web
      image: %[2]s
      imagePullPolicy: Never
      env: [{name: POD, value: %[1]s}, {name: MAX_CONNECTION_AGE, value: %[3]s}]
      readinessProbe: {httpGet: {path: /ready, port: 8080}, periodSeconds: 1, timeoutSeconds: 5}
---`, name, testenv.WebImage, maxAge)
}

// awaitAnswers waits for enough answers in a row, each on a new connection, that every node will have carried one.
func awaitAnswers(t *testing.T, url, from string) {
	t.Helper()
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	testenv.Eventually(t, "answers from "+from, func() error {
		for range 30 {
			response, err := client.Get(url)
			if err != nil {
				return err
			}
			body, _ := io.ReadAll(response.Body)
			_ = response.Body.Close()
			if !strings.HasPrefix(string(body), "hello from "+from) {
				return fmt.Errorf("got %q", body)
			}
		}
		return nil
	})
}

func (s *shop) awaitApps(t *testing.T) {
	s.kube.Ctl(t, "rollout", "status", "deployment/web", "--timeout=3m")
	awaitAnswers(t, "http://127.0.0.1/", "web")
	awaitAnswers(t, distantURL, "unlimited")
}

// heldConnection is one that neither end ever closes. It shows that the load balancer does not help an app.
type heldConnection struct {
	// node is the instance that it enters through.
	node  string
	ended chan struct{}
	// answers are counted by the state of its node in the target group.
	answers map[string]int
	err     error
	// nodeState is that of its instance when a request failed.
	nodeState string
}

func (s *shop) distantListener() awsdouble.Listener {
	listeners := s.aws.Listeners()
	return listeners[slices.IndexFunc(listeners, func(l awsdouble.Listener) bool { return l.Port == distantPort })]
}

// holdConnection connects to the app that has no maximum age, and then gives new connections to the other.
func (s *shop) holdConnection(t *testing.T) *heldConnection {
	client := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{}}
	held := &heldConnection{ended: make(chan struct{}), answers: map[string]int{}}
	testenv.Must(t, webload.Request(client, distantURL))
	testenv.Eventually(t, "the other connections to close", func() error {
		nodes := s.aws.balancers.flowsTo(s.distantListener())
		held.node = strings.Join(nodes, "")
		return testenv.Expect(len(nodes) == 1, "there are connections through %v", nodes)
	})
	go func() {
		defer close(held.ended)
		defer client.CloseIdleConnections()
		for ; t.Context().Err() == nil; time.Sleep(100 * time.Millisecond) {
			state := "unused"
			for _, target := range s.distantListener().Targets {
				if target.Instance == held.node {
					state = target.State
				}
			}
			held.err = webload.Request(client, distantURL)
			if held.err != nil {
				break
			}
			held.answers[state]++
		}
		for _, i := range s.aws.Instances() {
			if i.ID == held.node {
				held.nodeState = i.State
			}
		}
	}()
	s.kube.Ctl(t, "set", "selector", "service/distant", "app=limited")
	awaitAnswers(t, distantURL, "limited")
	return held
}

func (c *heldConnection) checkEndedWithItsNode(t *testing.T) {
	t.Helper()
	select {
	case <-c.ended:
	case <-time.After(time.Minute):
		t.Fatalf("a connection through %s outlived that instance", c.node)
	}
	t.Logf("with no maximum age, a connection had %v answers by its target's state, and then: %v", c.answers, c.err)
	if c.answers["draining"] == 0 || c.answers["unused"] == 0 || c.nodeState == "running" {
		t.Errorf("it should have lasted until its instance, which was %q, was terminated", c.nodeState)
	}
}
