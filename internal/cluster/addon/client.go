package addon

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"sync"
	"time"

	helmkube "helm.sh/helm/v4/pkg/kube"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/discovery/cached/memory"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/drover-project/drover/internal/kube"
)

const (
	ownerLabel       = "drover/cluster"
	originAnnotation = "drover/mark"
	// fieldManager is Helm's own, so that the helm command can take over a release without conflicts.
	fieldManager   = "helm"
	requestTimeout = time.Minute
	parallel       = 16
)

// Client reads and changes one cluster's add-ons.
type Client struct {
	owner     Owner
	config    *rest.Config
	typed     kubernetes.Interface
	dynamic   dynamic.Interface
	metadata  metadata.Interface
	discovery discovery.CachedDiscoveryInterface
	mapper    meta.ResettableRESTMapper
}

// configureHelm affects the whole process. Helm's warnings go to the standard log, and may quote secret values.
var configureHelm = sync.OnceFunc(func() {
	helmkube.ManagedFieldsManager = fieldManager
	log.SetOutput(io.Discard)
	klog.SetLogger(klog.Logger{})
})

// Connect returns a client that works until ctx ends. It makes no request.
func Connect(ctx context.Context, config *rest.Config, owner Owner) (*Client, error) {
	configureHelm()
	config = rest.CopyConfig(config)
	config.QPS = -1
	config.Timeout = requestTimeout
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return contextTransport{ctx, next} })
	typed, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	cached := memory.NewMemCacheClient(typed.Discovery())
	return &Client{
		owner: owner, config: config, typed: typed, dynamic: dynamic.NewForConfigOrDie(config), metadata: metadata.NewForConfigOrDie(config),
		discovery: cached, mapper: restmapper.NewDeferredDiscoveryRESTMapper(cached),
	}, nil
}

// AwaitAPI waits until the API server is ready and accepts this client as an administrator.
func (c *Client) AwaitAPI(ctx context.Context, timeout time.Duration) error {
	err := polling.WithTimeout(timeout).Do(ctx, func() error {
		if err := kube.Ready(ctx, c.typed); err != nil {
			return err
		}
		_, err := c.typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		return err
	})
	if err != nil {
		return fmt.Errorf("waiting for the Kubernetes API, for add-ons: %w", err)
	}
	return nil
}

// restClientGetter is the connection in the form that Helm needs.
type restClientGetter struct {
	*Client
	namespace string
}

func (g restClientGetter) ToRESTConfig() (*rest.Config, error) { return rest.CopyConfig(g.config), nil }

func (g restClientGetter) ToDiscoveryClient() (discovery.CachedDiscoveryInterface, error) {
	return g.discovery, nil
}

func (g restClientGetter) ToRESTMapper() (meta.RESTMapper, error) { return g.mapper, nil }

func (g restClientGetter) ToRawKubeConfigLoader() clientcmd.ClientConfig {
	overrides := &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: g.namespace}}
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, overrides)
}

// ref identifies an object in any API version.
type ref struct {
	kind            schema.GroupKind
	namespace, name string
}

func refOf(o object) ref { return ref{kindOf(o), o.GetNamespace(), o.GetName()} }

func (r ref) String() string {
	if r.namespace == "" {
		return r.kind.Kind + " " + r.name
	}
	return r.kind.Kind + " " + r.namespace + "/" + r.name
}

// locate gives a namespaced ref the default namespace if it has none, and clears that of a cluster-scoped ref.
func (c *Client) locate(r ref, namespace string) (ref, dynamic.ResourceInterface, error) {
	mapping, err := c.mapper.RESTMapping(r.kind)
	if err != nil {
		return r, nil, err
	}
	r.namespace = cmp.Or(r.namespace, namespace)
	if mapping.Scope.Name() == meta.RESTScopeNameRoot {
		r.namespace = ""
	}
	return r, c.dynamic.Resource(mapping.Resource).Namespace(r.namespace), nil
}

// get returns nil if the object or its kind does not exist.
func (c *Client) get(ctx context.Context, r ref) (live object, _ error) {
	_, objects, err := c.locate(r, "")
	if err == nil {
		live, err = objects.Get(ctx, r.name, metav1.GetOptions{})
	}
	if meta.IsNoMatchError(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	return live, err
}
