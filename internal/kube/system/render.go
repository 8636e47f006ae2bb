package system

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"text/template"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/drover-project/drover/internal/node/podnet"
)

//go:embed manifests
var manifests embed.FS

const cloudTemplate = "the cloud controller's manifest"

// NetworkManifest returns the pod network's objects as YAML for kubectl apply, which the
// benchmark's plain kubeadm cluster needs. It reads only APIServer, Pods, Services and ProxyImage.
func NetworkManifest(c Config) ([]byte, error) {
	if err := c.validateNetwork(); err != nil {
		return nil, err
	}
	return render(c, "network.yaml")
}

func (c Config) manifests() []string {
	network := "network.yaml"
	if c.NetworkPods != "" {
		network = "serving.yaml"
	}
	names := []string{"rbac.yaml", "proxy.yaml", network, "dns.yaml"}
	if c.CloudControllerImage != "" {
		names = append(names, cloudTemplate)
	}
	return names
}

// objects returns everything that Apply installs.
func objects(c Config) ([]*unstructured.Unstructured, error) {
	if err := cmp.Or(c.validateNetwork(), c.validateDNS()); err != nil {
		return nil, err
	}
	text, err := render(c, c.manifests()...)
	if err != nil {
		return nil, err
	}
	var all []*unstructured.Unstructured
	decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(text))
	for {
		object := &unstructured.Unstructured{}
		err := decoder.Decode(object)
		if errors.Is(err, io.EOF) {
			return all, nil
		}
		if err != nil {
			return nil, fmt.Errorf("reading the system manifests: %w", err)
		}
		all = append(all, object)
	}
}

func render(c Config, names ...string) ([]byte, error) {
	templates, err := template.New("").Funcs(template.FuncMap{
		"quote":             quote,
		"directAPI":         directAPI,
		"networkHealthPort": func() int { return podnet.HealthPort },
	}).ParseFS(manifests, "manifests/*")
	if err == nil && c.cloudManifest != "" {
		_, err = templates.New(cloudTemplate).Parse(c.cloudManifest)
	}
	if err != nil {
		return nil, fmt.Errorf("parsing the system manifests: %w", err)
	}
	var text bytes.Buffer
	for _, name := range names {
		text.WriteString("---\n")
		if err := templates.ExecuteTemplate(&text, name, c); err != nil {
			return nil, fmt.Errorf("rendering %s: %w", name, err)
		}
	}
	return text.Bytes(), nil
}

// quote writes a value as a YAML string on one line. Every escape that Go writes is valid in YAML.
func quote(value any) string {
	return strconv.QuoteToASCII(fmt.Sprint(value))
}

// directAPI returns the API server's address if an ordinary pod is sure to reach it, or else nil:
// a name may be known only to the node, and loopback is the pod's own.
func directAPI(apiServer string) *netip.AddrPort {
	server, _ := url.Parse(apiServer) // validateNetwork has checked it
	address, err := netip.ParseAddrPort(net.JoinHostPort(server.Hostname(), cmp.Or(server.Port(), "443")))
	if err == nil && address.Addr().IsGlobalUnicast() {
		return &address
	}
	return nil
}
