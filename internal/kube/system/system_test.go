package system

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/component"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
)

func testConfig() Config {
	return Config{
		APIServer:  "https://192.0.2.1:6443",
		Pods:       netip.MustParsePrefix("10.244.0.0/16"),
		Services:   netip.MustParsePrefix("10.96.0.0/16"),
		DNS:        netip.MustParseAddr("10.96.0.10"),
		ProxyImage: "drover.example/kube-proxy:1",
		DNSImage:   "drover.example/coredns:1",
	}
}

// decode renders every manifest into the API's own types, refusing unknown and repeated fields.
func decode(t *testing.T, c Config) map[string]runtime.Object {
	t.Helper()
	text, err := render(c, c.manifests()...)
	if err != nil {
		t.Fatal(err)
	}
	strict := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	decoded := map[string]runtime.Object{}
	for _, document := range strings.Split("\n"+string(text), "\n---\n")[1:] {
		object, kind, err := strict.Decode([]byte(document), nil, nil)
		if err != nil {
			t.Fatalf("%v in\n%s", err, document)
		}
		decoded[kind.Kind+"/"+object.(interface{ GetName() string }).GetName()] = object
	}
	return decoded
}

func TestUpstreamDNSAndConntrackSettings(t *testing.T) {
	for _, on := range []bool{false, true} {
		c := testConfig()
		c.UpstreamDNS = on
		all := decode(t, c)
		for _, plugin := range []string{"forward", "loop"} {
			if slices.Contains(strings.Fields(all["ConfigMap/coredns"].(*corev1.ConfigMap).Data["Corefile"]), plugin) != c.UpstreamDNS {
				t.Errorf("with UpstreamDNS %t, the Corefile is wrong about %s", c.UpstreamDNS, plugin)
			}
		}
		if proxy := all["ConfigMap/kube-proxy"].(*corev1.ConfigMap).Data["config.conf"]; !strings.Contains(proxy, "maxPerCore: 0") {
			t.Errorf("kube-proxy would change the kernel's settings:\n%s", proxy)
		}
	}
}

func TestValuesAreQuoted(t *testing.T) {
	const text = "a\"b\n---\nkind: {{x}} # \\ \u2028 é"
	c := testConfig()
	c.ProxyImage, c.APIServer = text, `https://api.example/a: "b" #c`
	all := decode(t, c)
	network := all["DaemonSet/drover-network"].(*appsv1.DaemonSet).Spec.Template.Spec.Containers[0]
	if network.Image != text || !slices.Contains(network.Command, "--api="+c.APIServer) {
		t.Errorf("image %q, command %q", network.Image, network.Command)
	}
	kubeconfig, err := clientcmd.Load([]byte(all["ConfigMap/kube-proxy"].(*corev1.ConfigMap).Data["kubeconfig.conf"]))
	if err != nil {
		t.Fatal(err)
	}
	if server := kubeconfig.Clusters["default"].Server; server != c.APIServer {
		t.Errorf("server = %q", server)
	}
}

func TestProviderSuppliesTheCloudControllerManifest(t *testing.T) {
	c := testConfig()
	c.CloudControllerImage, c.ClusterName = "drover.example/controller:1", "shop"
	if _, err := objects(c); err == nil {
		t.Error("an image without a manifest was accepted")
	}
	c.cloudManifest = awsconfig.CloudController.Manifest
	container := decode(t, c)["DaemonSet/cloud-controller-manager"].(*appsv1.DaemonSet).Spec.Template.Spec.Containers[0]
	if container.Image != c.CloudControllerImage || !slices.Contains(container.Args, "--cluster-name=shop") {
		t.Errorf("image %q, args %q", container.Image, container.Args)
	}
}

func TestRolesOnlyRead(t *testing.T) {
	all := decode(t, testConfig())
	for _, name := range []string{"ClusterRole/drover:network", "ClusterRole/drover:coredns"} {
		for _, rule := range all[name].(*rbacv1.ClusterRole).Rules {
			for _, verb := range rule.Verbs {
				if !slices.Contains([]string{"get", "list", "watch"}, verb) {
					t.Errorf("%s may %s %v", name, verb, rule.Resources)
				}
			}
		}
	}
}

func TestDNSGoesStraightToAnAPIThatPodsCanReach(t *testing.T) {
	for server, want := range map[string][]string{
		"https://192.0.2.1:6443":   {"192.0.2.1", "6443"},
		"https://192.0.2.1":        {"192.0.2.1", "443"},
		"https://127.0.0.1:6443":   nil,
		"https://api.example:6443": nil,
	} {
		c := testConfig()
		c.APIServer = server
		var got []string
		for _, variable := range decode(t, c)["Deployment/coredns"].(*appsv1.Deployment).Spec.Template.Spec.Containers[0].Env {
			got = append(got, variable.Value)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", server, got, want)
		}
	}
}

func TestNetworkManifestNeedsNoDNS(t *testing.T) {
	c := testConfig()
	c.DNS, c.DNSImage = netip.Addr{}, ""
	text, err := NetworkManifest(c)
	if err != nil || !strings.Contains(string(text), "kind: DaemonSet") || strings.Contains(string(text), "coredns") {
		t.Errorf("got %v and\n%s", err, text)
	}
}

func TestBadConfigIsRefused(t *testing.T) {
	for want, corrupt := range map[string]func(*Config){
		"https URL":          func(c *Config) { c.APIServer = "192.0.2.1:6443" },
		"ranges":             func(c *Config) { c.Pods = netip.Prefix{} },
		"outside":            func(c *Config) { c.DNS = netip.MustParseAddr("10.97.0.10") },
		"kube-proxy's image": func(c *Config) { c.ProxyImage = "" },
		"CoreDNS's image":    func(c *Config) { c.DNSImage = "" },
	} {
		c := testConfig()
		corrupt(&c)
		if _, err := objects(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %q", err, want)
		}
	}
}

// api stores what is applied to it, by path.
type api struct {
	sync.Mutex
	config  *rest.Config
	objects map[string]string
	written []string
	refuse  func(path string) (status int)
}

func newAPI(t *testing.T) *api {
	a := &api{objects: map[string]string{}, refuse: func(string) int { return 0 }}
	server := httptest.NewServer(a)
	t.Cleanup(server.Close)
	a.config = &rest.Config{Host: server.URL}
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	a.Lock()
	defer a.Unlock()
	if r.Method == http.MethodPatch {
		if status := a.refuse(r.URL.Path); status != 0 {
			w.WriteHeader(status)
			return
		}
		body, _ := io.ReadAll(r.Body)
		a.objects[r.URL.Path] = string(body)
		a.written = append(a.written, r.URL.Path)
	}
	if object, ok := a.objects[r.URL.Path]; ok {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, object)
	} else {
		w.WriteHeader(http.StatusNotFound)
	}
}

func (a *api) apply(t *testing.T, c Config) {
	t.Helper()
	if err := Apply(t.Context(), a.config, c, component.CloudController{}); err != nil {
		t.Fatal(err)
	}
}

func TestApplyRetriesWhileTheServerStarts(t *testing.T) {
	a := newAPI(t)
	tries := map[string]int{}
	a.refuse = func(path string) int {
		tries[path]++
		return map[int]int{1: http.StatusForbidden, 2: http.StatusNotFound}[tries[path]]
	}
	a.apply(t, testConfig())
	if want := len(decode(t, testConfig())); len(a.written) != want {
		t.Fatalf("wrote %d objects, want %d", len(a.written), want)
	}
	for _, path := range a.written[len(a.written)-3:] {
		if !strings.HasPrefix(path, "/apis/apps/") {
			t.Errorf("%s was written after a workload", path)
		}
	}
}

func TestApplyNamesTheCause(t *testing.T) {
	a := newAPI(t)
	a.refuse = func(string) int { return http.StatusUnauthorized }
	if err := Apply(t.Context(), a.config, testConfig(), component.CloudController{}); !apierrors.IsUnauthorized(err) {
		t.Errorf("with bad credentials: %v", err)
	}

	a = newAPI(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	tries := map[string]int{}
	a.refuse = func(path string) int {
		tries[path]++
		if tries[path] > 1 && path == dnsConfigMap {
			cancel()
		}
		return http.StatusForbidden
	}
	all, err := objects(testConfig())
	if err != nil {
		t.Fatal(err)
	}
	configMap := all[slices.IndexFunc(all, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "ConfigMap" && o.GetName() == "coredns"
	})]
	err = applyWithRetries(ctx, dynamic.NewForConfigOrDie(a.config), configMap)
	if !errors.Is(err, context.Canceled) || !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "ConfigMap coredns") {
		t.Errorf("when interrupted: %v", err)
	}
}

const (
	dnsConfigMap  = "/api/v1/namespaces/kube-system/configmaps/coredns"
	dnsDeployment = "/apis/apps/v1/namespaces/kube-system/deployments/coredns"
)

func TestOperatorsEditsSurvive(t *testing.T) {
	a, c := newAPI(t), testConfig()
	a.apply(t, c)
	a.objects[dnsConfigMap] = strings.Replace(a.objects[dnsConfigMap], "errors", "whoami", 1)
	a.objects[dnsDeployment] = strings.Replace(a.objects[dnsDeployment], `"replicas":2`, `"replicas":5`, 1)

	c.DNSImage = "drover.example/coredns:2"
	a.apply(t, c)
	var deployment appsv1.Deployment
	if err := json.Unmarshal([]byte(a.objects[dnsDeployment]), &deployment); err != nil {
		t.Fatal(err)
	}
	if replicas, image := *deployment.Spec.Replicas, deployment.Spec.Template.Spec.Containers[0].Image; replicas != 5 || image != c.DNSImage {
		t.Errorf("got %d replicas of %s, want 5 of the new image", replicas, image)
	}
	if !strings.Contains(a.objects[dnsConfigMap], "whoami") {
		t.Error("the edit to the Corefile was undone")
	}

	c.UpstreamDNS = true
	a.apply(t, c)
	if !strings.Contains(a.objects[dnsConfigMap], "forward") {
		t.Error("drover's new Corefile was not written")
	}

	const replaced = `{"apiVersion":"v1","kind":"ConfigMap","data":{"Corefile":"mine"}}`
	a.objects[dnsConfigMap] = replaced
	a.apply(t, c)
	if a.objects[dnsConfigMap] != replaced {
		t.Error("the operator's own ConfigMap was overwritten")
	}
}

func TestAnotherPodNetworkKeepsOnlyTheLoadBalancerHealthCheck(t *testing.T) {
	c := testConfig()
	c.NetworkPods = "k8s-app=cilium"
	all := decode(t, c)
	command := all["DaemonSet/drover-serving"].(*appsv1.DaemonSet).Spec.Template.Spec.Containers[0].Command
	if all["DaemonSet/drover-network"] != nil || !slices.Contains(command, "--other=k8s-app=cilium") {
		t.Errorf("got %q beside %v", command, all["DaemonSet/drover-network"])
	}
}
