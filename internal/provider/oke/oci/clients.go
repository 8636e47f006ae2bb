// Package oci wraps Oracle Cloud's SDK: clients, errors, waits, tags, and a store in Object Storage.
package oci

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/common/auth"
	engine "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
	"github.com/oracle/oci-go-sdk/v65/objectstorage"
	"github.com/oracle/oci-go-sdk/v65/workrequests"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/oke/calls"
)

// Config says how to reach OCI, and a cluster's API on it.
type Config struct {
	Credentials common.ConfigurationProvider
	Region      string
	// Endpoint, if set, replaces the address of every service. A {region} in it is filled in.
	Endpoint string
	// HTTP and Dial, if set, replace the default transports to OCI and to the Kubernetes API.
	HTTP *http.Client
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// ProfileVariable is the environment variable that selects a profile in OCI's configuration file.
const ProfileVariable = "OCI_CLI_PROFILE"

// LoadConfig finds credentials as the SDK does, and also reads the OCI CLI's environment variables.
func LoadConfig(region, profile string) (config Config, err error) {
	config = Config{Region: region, Endpoint: os.Getenv("OCI_CLI_ENDPOINT")}
	path := cmp.Or(os.Getenv("OCI_CLI_CONFIG_FILE"), os.Getenv("OCI_CONFIG_FILE"))
	profile = cmp.Or(profile, os.Getenv(ProfileVariable))
	switch method := os.Getenv("OCI_CLI_AUTH"); {
	case method == "instance_principal":
		config.Credentials, err = auth.InstancePrincipalConfigurationProvider()
	case method == "resource_principal":
		config.Credentials, err = auth.ResourcePrincipalConfigurationProvider()
	case method == "security_token":
		config.Credentials = common.CustomProfileSessionTokenConfigProvider(path, cmp.Or(profile, "DEFAULT"))
	case path != "" || profile != "":
		config.Credentials = common.CustomProfileConfigProvider(path, cmp.Or(profile, "DEFAULT"))
	default:
		config.Credentials = common.DefaultConfigProvider()
	}
	if err == nil {
		_, err = config.Credentials.KeyID()
	}
	if err != nil {
		return config, fmt.Errorf("finding OCI credentials, as in ~/.oci/config: %w", err)
	}
	return config, nil
}

// Clients are the clients of one region.
type Clients struct {
	Config
	Tenancy  string
	Engine   *calls.Engine
	Compute  *calls.Compute
	Pools    *calls.Pools
	Network  *calls.Network
	Volumes  *calls.Volumes
	Identity *calls.Identity
	Objects  *calls.Objects
	Bastions bastion.BastionClient
	Work     workrequests.WorkRequestClient
}

// Connect creates the clients. It makes no call.
func Connect(config Config) (*Clients, error) {
	tenancy, tenancyErr := config.Credentials.TenancyOCID()
	clusters, clustersErr := engine.NewContainerEngineClientWithConfigurationProvider(config.Credentials)
	compute, computeErr := core.NewComputeClientWithConfigurationProvider(config.Credentials)
	pools, poolsErr := core.NewComputeManagementClientWithConfigurationProvider(config.Credentials)
	network, networkErr := core.NewVirtualNetworkClientWithConfigurationProvider(config.Credentials)
	volumes, volumesErr := core.NewBlockstorageClientWithConfigurationProvider(config.Credentials)
	iam, iamErr := identity.NewIdentityClientWithConfigurationProvider(config.Credentials)
	objects, objectsErr := objectstorage.NewObjectStorageClientWithConfigurationProvider(config.Credentials)
	bastions, bastionsErr := bastion.NewBastionClientWithConfigurationProvider(config.Credentials)
	work, workErr := workrequests.NewWorkRequestClientWithConfigurationProvider(config.Credentials)
	err := cmp.Or(clustersErr, computeErr, poolsErr, networkErr, volumesErr, iamErr, objectsErr, bastionsErr, workErr, tenancyErr)
	if err != nil {
		return nil, fmt.Errorf("reading the OCI credentials: %w", err)
	}
	config.configure(&clusters.BaseClient, clusters.SetRegion)
	config.configure(&compute.BaseClient, compute.SetRegion)
	config.configure(&pools.BaseClient, pools.SetRegion)
	config.configure(&network.BaseClient, network.SetRegion)
	config.configure(&volumes.BaseClient, volumes.SetRegion)
	config.configure(&iam.BaseClient, iam.SetRegion)
	config.configure(&objects.BaseClient, objects.SetRegion)
	config.configure(&bastions.BaseClient, bastions.SetRegion)
	config.configure(&work.BaseClient, work.SetRegion)
	return &Clients{
		Config: config, Tenancy: tenancy, Bastions: bastions, Work: work,
		Engine: calls.NewEngine(&clusters), Compute: calls.NewCompute(&compute), Pools: calls.NewPools(&pools),
		Network: calls.NewNetwork(&network), Volumes: calls.NewVolumes(&volumes), Identity: calls.NewIdentity(&iam),
		Objects: calls.NewObjects(&objects),
	}, nil
}

func (c Config) configure(client *common.BaseClient, setRegion func(string)) {
	setRegion(c.Region)
	client.Host = cmp.Or(strings.ReplaceAll(c.Endpoint, "{region}", c.Region), client.Host)
	if c.HTTP != nil {
		client.HTTPClient = c.HTTP
	}
	// The SDK's default policy does not retry most network and pool calls.
	retryable := func(r common.OCIOperationResponse) bool { return isTransient(r.Error) }
	delay := func(r common.OCIOperationResponse) time.Duration {
		return min(250*time.Millisecond<<r.AttemptNumber, 15*time.Second) + rand.N(250*time.Millisecond)
	}
	client.Configuration.RetryPolicy = new(common.NewRetryPolicy(9, retryable, delay))
	client.Configuration.CircuitBreaker = nil
}

// InRegion returns clients for another region.
func (c *Clients) InRegion(region string) (*Clients, error) {
	config := c.Config
	config.Region = region
	return Connect(config)
}

// InHomeRegion returns clients for the tenancy's home region.
func (c *Clients) InHomeRegion(ctx context.Context) (*Clients, error) {
	regions, err := c.Regions(ctx)
	for _, region := range regions {
		if cloudkit.Deref(region.IsHomeRegion) {
			return c.InRegion(cloudkit.Deref(region.RegionName))
		}
	}
	return c, err
}

// Regions lists the regions that the tenancy subscribes to.
func (c *Clients) Regions(ctx context.Context) ([]identity.RegionSubscription, error) {
	out, err := c.Identity.ListRegionSubscriptions(ctx, identity.ListRegionSubscriptionsRequest{TenancyId: &c.Tenancy})
	return out.Items, Explain(err)
}

// tokenLifetime is a minute less than OKE allows.
const tokenLifetime = 4 * time.Minute

// Token returns a bearer token for a cluster's API. It is a signed request, which OKE verifies.
func Token(config Config, cluster string) (token string, expires time.Time, err error) {
	endpoint := common.StringToRegion(config.Region).EndpointForTemplate("containerengine", "https://containerengine.{region}.{secondLevelDomain}")
	request, err := http.NewRequest(http.MethodGet, endpoint+"/cluster_request/"+url.PathEscape(cluster), nil)
	if err != nil {
		return "", expires, err
	}
	request.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	if err := common.DefaultRequestSigner(config.Credentials).Sign(request); err != nil {
		return "", expires, fmt.Errorf("signing a token: %w", err)
	}
	request.URL.RawQuery = url.Values{"authorization": {request.Header.Get("Authorization")}, "date": {request.Header.Get("Date")}}.Encode()
	return base64.URLEncoding.EncodeToString([]byte(request.URL.String())), time.Now().Add(tokenLifetime), nil
}
