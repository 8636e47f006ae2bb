package addon

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"helm.sh/helm/v4/pkg/helmpath"
	"helm.sh/helm/v4/pkg/registry"
	"oras.land/oras-go/v2/registry/remote"
	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/credentials"

	"github.com/drover-project/drover/internal/spec"
)

// ociChart is a chart in an OCI registry.
type ociChart struct {
	reference string
	plainHTTP bool
	client    auth.Client
}

// newOCIChart uses loginFromEnv, or else the logins of `helm registry login` and Docker.
func newOCIChart(ctx context.Context, a *Addon) (*ociChart, error) {
	address, _ := url.Parse(a.Repository) // validated when the file was read
	c := &ociChart{reference: address.Host + strings.TrimSuffix(address.Path, "/") + "/" + a.Chart, plainHTTP: spec.IsLoopback(address)}
	c.client.Client = &http.Client{Transport: contextTransport{ctx, registry.NewTransport(false)}}
	if a.LoginFromEnv != "" {
		user, password, err := a.login()
		c.client.Credential = auth.StaticCredential(address.Host, auth.Credential{Username: user, Password: password})
		return c, err
	}
	options := credentials.StoreOptions{DetectDefaultNativeStore: true}
	helmLogins, err := credentials.NewStore(helmpath.ConfigPath(registry.CredentialsFileBasename), options)
	if err != nil {
		return nil, err
	}
	var logins credentials.Store = helmLogins
	if dockerLogins, err := credentials.NewStoreFromDocker(options); err == nil {
		logins = credentials.NewStoreWithFallbacks(helmLogins, dockerLogins)
	}
	c.client.Credential = credentials.Credential(logins)
	return c, nil
}

func pull(ctx context.Context, a *Addon) ([]byte, error) {
	c, err := newOCIChart(ctx, a)
	if err != nil {
		return nil, err
	}
	options := []registry.ClientOption{registry.ClientOptHTTPClient(c.client.Client), registry.ClientOptAuthorizer(c.client)}
	if c.plainHTTP {
		options = append(options, registry.ClientOptPlainHTTP())
	}
	client, err := registry.NewClient(options...)
	if err != nil {
		return nil, err
	}
	pulled, err := client.Pull(c.reference + ":" + a.Version)
	if err != nil {
		return nil, unreachable(err)
	}
	return pulled.Chart.Data, nil
}

// tagsOf does not use Helm's client, which omits every version that begins with a v.
func tagsOf(ctx context.Context, a *Addon) (versions []string, _ error) {
	c, err := newOCIChart(ctx, a)
	if err != nil {
		return nil, err
	}
	repository, err := remote.NewRepository(c.reference)
	if err != nil {
		return nil, err
	}
	repository.Client, repository.PlainHTTP = &c.client, c.plainHTTP
	err = repository.Tags(ctx, "", func(tags []string) error {
		for _, tag := range tags {
			// Tags write + as _. A tag such as 2 or 2.1 is an alias, not a chart version.
			if version := strings.ReplaceAll(tag, "_", "+"); strings.Count(version, ".") >= 2 {
				versions = append(versions, version)
			}
		}
		return nil
	})
	return versions, err
}
