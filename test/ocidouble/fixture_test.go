package ocidouble_test

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oracle/oci-go-sdk/v65/bastion"
	"github.com/oracle/oci-go-sdk/v65/common"
	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
	"github.com/oracle/oci-go-sdk/v65/objectstorage"

	"github.com/drover-project/drover/test/ocidouble"
)

const zone = "Uocm:EU-FRANKFURT-1-AD-1"

var compartment = new(ocidouble.Compartment)

// A fixture is a double in virtual time, and SDK clients of it that do not retry.
type fixture struct {
	*testing.T
	*ocidouble.Cloud
	ctx      context.Context
	http     *http.Client
	network  core.VirtualNetworkClient
	compute  core.ComputeClient
	pools    core.ComputeManagementClient
	blocks   core.BlockstorageClient
	engine   oke.ContainerEngineClient
	identity identity.IdentityClient
	storage  objectstorage.ObjectStorageClient
	bastion  bastion.BastionClient
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		cloud := ocidouble.New(ocidouble.Options{PageSize: 2, Provision: time.Minute, Boot: 2 * time.Minute, Shutdown: time.Minute})
		client, stop := cloud.Client()
		defer stop()
		user := cloud.User()
		w := &fixture{
			T: t, Cloud: cloud, ctx: t.Context(), http: client,
			network:  must(core.NewVirtualNetworkClientWithConfigurationProvider(user)),
			compute:  must(core.NewComputeClientWithConfigurationProvider(user)),
			pools:    must(core.NewComputeManagementClientWithConfigurationProvider(user)),
			blocks:   must(core.NewBlockstorageClientWithConfigurationProvider(user)),
			engine:   must(oke.NewContainerEngineClientWithConfigurationProvider(user)),
			identity: must(identity.NewIdentityClientWithConfigurationProvider(user)),
			storage:  must(objectstorage.NewObjectStorageClientWithConfigurationProvider(user)),
			bastion:  must(bastion.NewBastionClientWithConfigurationProvider(user)),
		}
		for _, base := range []*common.BaseClient{
			&w.network.BaseClient, &w.compute.BaseClient, &w.pools.BaseClient, &w.blocks.BaseClient,
			&w.engine.BaseClient, &w.identity.BaseClient, &w.storage.BaseClient, &w.bastion.BaseClient,
		} {
			base.HTTPClient, base.Configuration = client, common.CustomClientConfiguration{RetryPolicy: new(common.NoRetryPolicy())}
		}
		test(w)
	})
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func errOf[T any](_ T, err error) error { return err }

func settle() { time.Sleep(10 * time.Minute) }

func (w *fixture) refused(status int, says string, err error) {
	w.Helper()
	failure, is := common.IsServiceError(err)
	if !is || failure.GetHTTPStatusCode() != status || !strings.Contains(failure.GetCode()+" "+failure.GetMessage(),
		says) {
		w.Errorf("want %d with %q, got %v", status, says, err)
	}
}

func equal[T comparable](w *fixture, got, want T) {
	w.Helper()
	if got != want {
		w.Errorf("got %v, want %v", got, want)
	}
}

func (w *fixture) remains(want string) {
	w.Helper()
	equal(w, strings.Join(w.Remains(), ", "), want)
}

func (w *fixture) running() []ocidouble.Instance {
	return slices.DeleteFunc(w.Instances(), func(i ocidouble.Instance) bool { return i.State != "RUNNING" })
}

func vcnNamed(name string) core.CreateVcnRequest {
	return core.CreateVcnRequest{CreateVcnDetails: core.CreateVcnDetails{
		CompartmentId: compartment, DisplayName: &name, CidrBlocks: []string{"10.0.0.0/16"},
	}}
}

func (w *fixture) subnet() core.Subnet {
	vcn := must(w.network.CreateVcn(w.ctx, vcnNamed("net")))
	settle()
	defer settle()
	return must(w.network.CreateSubnet(w.ctx, core.CreateSubnetRequest{CreateSubnetDetails: core.CreateSubnetDetails{
		CompartmentId: compartment, VcnId: vcn.Id, DisplayName: new("nodes"), CidrBlock: new("10.0.4.0/22"),
	}})).Subnet
}

func (w *fixture) image(name string) *string {
	for _, source := range must(w.engine.GetNodePoolOptions(w.ctx, oke.GetNodePoolOptionsRequest{NodePoolOptionId: new("all")})).Sources {
		if strings.HasPrefix(*source.GetSourceName(), "Oracle-Linux-8.10-"+name+"-") {
			return source.(oke.NodeSourceViaImageOption).ImageId
		}
	}
	w.Fatalf("no image %s", name)
	return nil
}
