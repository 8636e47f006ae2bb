package eks

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// tokenLifetime is a minute short of the 15 that EKS allows, for clock skew.
const tokenLifetime = 14 * time.Minute

// Token returns a bearer token for an EKS cluster. It is a presigned call to STS, which the cluster makes.
func Token(ctx context.Context, config aws.Config, cluster string) (token string, expires time.Time, err error) {
	credentials, err := config.Credentials.Retrieve(ctx)
	if err != nil {
		return "", expires, fmt.Errorf("finding AWS credentials: %w", err)
	}
	expires = time.Now().Add(tokenLifetime)
	if credentials.CanExpire && credentials.Expires.Before(expires) {
		expires = credentials.Expires
	}
	headers := sts.WithAPIOptions(smithyhttp.SetHeaderValue("x-k8s-aws-id", cluster), smithyhttp.SetHeaderValue("X-Amz-Expires", "60"))
	call, err := sts.NewPresignClient(sts.NewFromConfig(config, headers)).PresignGetCallerIdentity(ctx, nil)
	if err != nil {
		return "", expires, fmt.Errorf("signing a token: %w", err)
	}
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(call.URL)), expires, nil
}

// restConfig takes the cluster as EKS has described it. The recorded CA may be one that EKS no longer uses, so it is
// only for when EKS cannot be asked.
func (c *Cluster) restConfig(found ekstypes.Cluster) *rest.Config {
	placement := c.Placement()
	if usable(found) {
		placement = withEndpoint(placement, found)
	}
	if c.mayNeedTunnel(found) {
		return c.withRoute(c.directConfig(placement))
	}
	return c.directConfig(placement)
}

func (c *Cluster) directConfig(placement boot.Placement) *rest.Config {
	return kube.TokenConfig(placement.Server, placement.Hosting.CACertificate, c.dial, func() (string, time.Time, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return Token(ctx, c.Config, c.HostedName)
	})
}

// callAPI makes one call to the Kubernetes API of a loaded cluster.
func (p *controlPlane) callAPI(ctx context.Context, call func(context.Context, kubernetes.Interface) error) error {
	client, err := kube.Connect(p.cluster.restConfig(p.resource.State()))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	return call(ctx, client)
}

// retryAPI is callAPI for a write, which may come before a new access entry or security group rule takes effect.
func (p *controlPlane) retryAPI(ctx context.Context, call func(context.Context, kubernetes.Interface) error) error {
	return awsapi.RetryIf(ctx, func(err error) bool { return !apierrors.IsInvalid(err) }, func() error { return p.callAPI(ctx, call) })
}

// apiAnswers reports whether the API of a loaded cluster takes drover's calls at the moment.
func (p *controlPlane) apiAnswers(ctx context.Context) bool { return p.callAPI(ctx, kube.Ready) == nil }

// The API paths of kinds.
const (
	clusterRoles        = "/apis/rbac.authorization.k8s.io/v1/clusterroles/"
	clusterRoleBindings = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/"
)

// applyObjects applies manifests that all have one name. collections are the API paths of their kinds, in their order.
func (p *controlPlane) applyObjects(ctx context.Context, collections []string, name, manifests string) error {
	for i, manifest := range strings.Split(manifests, "\n---\n") {
		err := p.retryAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
			return client.CoreV1().RESTClient().Patch(types.ApplyPatchType).AbsPath(collections[i]+name).
				Param("fieldManager", "drover").Param("force", "true").Body([]byte(manifest)).Do(ctx).Error()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// deleteObjects starts with the last collection.
func (p *controlPlane) deleteObjects(ctx context.Context, collections []string, name string) error {
	for _, collection := range slices.Backward(collections) {
		err := p.retryAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
			if err := client.CoreV1().RESTClient().Delete().AbsPath(collection + name).Do(ctx).Error(); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Managed is the cluster's provider.ManagedControlPlane.
type Managed struct{ Cluster *Cluster }

// RESTConfig implements provider.ManagedControlPlane.
func (m Managed) RESTConfig() *rest.Config {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	found, _ := m.Cluster.live.Get(ctx) // the record will do
	return m.Cluster.restConfig(found)
}

// describeOwn returns the zero value for another cluster that has taken the name.
func (c *Cluster) describeOwn(ctx context.Context) (ekstypes.Cluster, error) {
	found, err := describeCluster(ctx, c.Clients, c.HostedName)
	if !c.isThisCluster(found) {
		return ekstypes.Cluster{}, err
	}
	return found, err
}

// TokenCommand implements provider.ManagedControlPlane.
func (m Managed) TokenCommand() []string {
	command := []string{"token", "--cluster", m.Cluster.HostedName, "--region", m.Cluster.Region}
	// kubectl should act as whoever asked for the kubeconfig, in any shell.
	if profile := os.Getenv("AWS_PROFILE"); profile != "" {
		command = append(command, "--profile", profile)
	}
	role := cloudkit.Deref(m.Cluster.Settings.AssumeRole)
	for _, flag := range [][2]string{{"--role-arn", role.RoleARN}, {"--external-id", role.ExternalID}, {"--session-name", role.SessionName}} {
		if flag[1] != "" {
			command = append(command, flag[:]...)
		}
	}
	return command
}

// Versions implements provider.ManagedControlPlane.
func (m Managed) Versions(ctx context.Context) (versions provider.ManagedVersions, err error) {
	c := m.Cluster
	var found ekstypes.Cluster
	var all []ekstypes.ClusterVersionInformation
	err = cloudkit.Concurrently(ctx, cloudkit.Into(&found, c.live.Get), c.prefetchTypes, func(ctx context.Context) (err error) {
		if c.attached() {
			return nil
		}
		all, err = awsapi.AllPages(ctx, eks.NewDescribeClusterVersionsPaginator(c.EKS, nil),
			func(page *eks.DescribeClusterVersionsOutput) []ekstypes.ClusterVersionInformation {
				return page.ClusterVersions
			})
		for _, v := range all {
			if v.VersionStatus == ekstypes.VersionStatusUnsupported {
				continue
			}
			versions.Offered = append(versions.Offered, cloudkit.Deref(v.ClusterVersion))
			if v.DefaultVersion {
				versions.Default = cloudkit.Deref(v.ClusterVersion)
			}
		}
		slices.SortFunc(versions.Offered, component.Compare)
		return err
	})
	if err != nil {
		return versions, err
	}
	versions.Running = cloudkit.Deref(found.Version)
	versions.CACertificate = withEndpoint(boot.Placement{}, found).Hosting.CACertificate
	versions.Rollback, err = c.findRollback(ctx, found, all)
	return versions, err
}
