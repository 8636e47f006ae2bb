// Package oke runs clusters on Oracle OKE, with pools of every mode.
package oke

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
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

	"github.com/drover-project/drover/internal/provider/oke/calls"
)

// Config is how OCI, and a cluster on it, are reached.
type Config struct {
	Credentials common.ConfigurationProvider
	Region      string
	// Endpoint, if set, stands for every service. A {region} in it is filled in.
	// HTTP and Dial, if set, replace the usual ways to OCI and to the API.
	Endpoint string
	HTTP     *http.Client
	Dial     func(ctx context.Context, network, address string) (net.Conn, error)
}

// LoadConfig finds credentials as the SDK does, and heeds the variables of Oracle's command line.
func LoadConfig(region, profile string) (config Config, err error) {
	config = Config{Region: region, Endpoint: os.Getenv("OCI_CLI_ENDPOINT")}
	path, profile := cmp.Or(os.Getenv("OCI_CLI_CONFIG_FILE"), os.Getenv("OCI_CONFIG_FILE")), cmp.Or(profile, os.Getenv(profileVariable))
	switch method := os.Getenv("OCI_CLI_AUTH"); {
	case method == "instance_principal":
		config.Credentials, err = auth.InstancePrincipalConfigurationProvider()
	case method == "resource_principal":
		config.Credentials, err = auth.ResourcePrincipalConfigurationProvider()
	case method == "security_token":
		config.Credentials = common.CustomProfileSessionTokenConfigProvider(path, cmp.Or(profile, "DEFAULT"))
	case path+profile != "":
		config.Credentials = common.CustomProfileConfigProvider(path, cmp.Or(profile, "DEFAULT"))
	default:
		config.Credentials = common.DefaultConfigProvider()
	}
	if err == nil {
		_, err = config.Credentials.KeyID()
	}
	if err != nil {
		return config, fmt.Errorf("finding credentials of OCI, as in ~/.oci/config: %w", err)
	}
	return config, nil
}

const profileVariable = "OCI_CLI_PROFILE"

//go:generate go run ../../../tools/genclients/main.go

// services are the clients of one region.
type services struct {
	Config
	engine   *calls.Engine
	compute  *calls.Compute
	pools    *calls.Pools
	network  *calls.Network
	volumes  *calls.Volumes
	identity *calls.Identity
	objects  *calls.Objects
	bastions bastion.BastionClient
	work     workrequests.WorkRequestClient
	tenancy  string
}

func connect(c Config) (*services, error) {
	var (
		errs        [10]error
		s           = &services{Config: c}
		credentials = c.Credentials
		clusters    engine.ContainerEngineClient
		compute     core.ComputeClient
		pools       core.ComputeManagementClient
		network     core.VirtualNetworkClient
		volumes     core.BlockstorageClient
		objects     objectstorage.ObjectStorageClient
	)
	clusters, errs[0] = engine.NewContainerEngineClientWithConfigurationProvider(credentials)
	compute, errs[1] = core.NewComputeClientWithConfigurationProvider(credentials)
	pools, errs[2] = core.NewComputeManagementClientWithConfigurationProvider(credentials)
	network, errs[3] = core.NewVirtualNetworkClientWithConfigurationProvider(credentials)
	volumes, errs[4] = core.NewBlockstorageClientWithConfigurationProvider(credentials)
	objects, errs[5] = objectstorage.NewObjectStorageClientWithConfigurationProvider(credentials)
	s.bastions, errs[6] = bastion.NewBastionClientWithConfigurationProvider(credentials)
	s.work, errs[7] = workrequests.NewWorkRequestClientWithConfigurationProvider(credentials)
	s.identity, errs[8] = s.identityIn(c.Region)
	if s.tenancy, errs[9] = credentials.TenancyOCID(); cmp.Or(errs[:]...) != nil {
		return nil, fmt.Errorf("reading the credentials of OCI: %w", cmp.Or(errs[:]...))
	}
	for base, setRegion := range map[*common.BaseClient]func(string){
		&clusters.BaseClient: clusters.SetRegion, &compute.BaseClient: compute.SetRegion, &pools.BaseClient: pools.SetRegion,
		&network.BaseClient: network.SetRegion, &volumes.BaseClient: volumes.SetRegion, &objects.BaseClient: objects.SetRegion,
		&s.bastions.BaseClient: s.bastions.SetRegion, &s.work.BaseClient: s.work.SetRegion,
	} {
		setRegion(c.Region)
		s.aim(base, c.Region)
	}
	s.engine, s.compute, s.pools = calls.NewEngine(&clusters), calls.NewCompute(&compute), calls.NewPools(&pools)
	s.network, s.volumes, s.objects = calls.NewNetwork(&network), calls.NewVolumes(&volumes), calls.NewObjects(&objects)
	return s, nil
}

func (s *services) identityIn(region string) (*calls.Identity, error) {
	client, err := identity.NewIdentityClientWithConfigurationProvider(s.Credentials)
	if err != nil {
		return nil, err
	}
	client.SetRegion(region)
	s.aim(&client.BaseClient, region)
	return calls.NewIdentity(&client), nil
}

func (s *services) aim(base *common.BaseClient, region string) {
	base.Host = cmp.Or(strings.ReplaceAll(s.Endpoint, "{region}", region), base.Host)
	base.Interceptor = holdBack
	if s.HTTP != nil {
		base.HTTPClient = s.HTTP
	}
	// The SDK's own default leaves most network and pool calls with no retry.
	policy := common.NewRetryPolicy(9, func(r common.OCIOperationResponse) bool { return passing(r.Error) }, func(r common.OCIOperationResponse) time.Duration {
		return min(250*time.Millisecond<<r.AttemptNumber, 15*time.Second) + rand.N(250*time.Millisecond)
	})
	base.Configuration.RetryPolicy, base.Configuration.CircuitBreaker = &policy, nil
}

// pages reads every page. One may be empty although more follow.
func pages[T any](read func(page *string) (items []T, next *string, err error)) (all []T, err error) {
	for page := (*string)(nil); ; {
		items, next, err := read(page)
		if all, page = append(all, items...), next; err != nil || next == nil {
			return all, explain(err)
		}
	}
}
