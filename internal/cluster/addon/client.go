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

	"github.com/cenkalti/backoff/v5"
	helmkube "helm.sh/helm/v4/pkg/kube"
	corev1 "k8s.io/api/core/v1"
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
	// fieldManager is Helm's own, so that a release can pass to the helm command without conflicts.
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

// configureHelm is for the whole process. Helm's warnings go to the standard log, and quote values.
var configureHelm = sync.OnceFunc(func() {
	helmkube.ManagedFieldsManager = fieldManager
	log.SetOutput(io.Discard)
	klog.SetLogger(klog.Logger{})
})

// Connect makes a client that works until ctx ends, without touching the network.
func Connect(ctx context.Context, config *rest.Config, owner Owner) (*Client, error) {
	configureHelm()
	config = rest.CopyConfig(config)
	config.QPS, config.Timeout, config.WarningHandler = -1, requestTimeout, rest.NoWarnings{}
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

// AwaitAPI waits until the server is ready, and takes this client for an administrator.
func (c *Client) AwaitAPI(ctx context.Context, limit time.Duration) error {
	_, err := backoff.Retry(ctx, func() (*corev1.Namespace, error) {
		if err := kube.Ready(ctx, c.typed); err != nil {
			return nil, err
		}
		return c.typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	}, backoff.WithBackOff(delays()), backoff.WithMaxElapsedTime(limit))
	if err != nil {
		return fmt.Errorf("waiting for the Kubernetes API, for add-ons: %w", err)
	}
	return nil
}

// restClientGetter is how Helm takes a connection.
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
	return clientcmd.NewDefaultClientConfig(clientcmdapi.Config{}, &clientcmd.ConfigOverrides{Context: clientcmdapi.Context{Namespace: g.namespace}})
}

// ref names an object in whichever version the API serves.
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

// locate gives a namespace to a ref that lacks one, or takes it away, as its kind has it.
func (c *Client) locate(r ref, namespace string) (ref, dynamic.ResourceInterface, error) {
	mapping, err := c.mapper.RESTMapping(r.kind)
	if err != nil {
		return r, nil, err
	}
	if r.namespace = cmp.Or(r.namespace, namespace); mapping.Scope.Name() == meta.RESTScopeNameRoot {
		r.namespace = ""
	}
	return r, c.dynamic.Resource(mapping.Resource).Namespace(r.namespace), nil
}

// get returns nil for an object that is absent, or whose whole kind is.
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
