package aws

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"time"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
)

// tokenLife is a minute short of the 15 that EKS allows, for the sake of clocks.
const tokenLife = 14 * time.Minute

// Token proves to an EKS cluster whose credentials these are. It is a signed call to STS, which the cluster makes.
func Token(ctx context.Context, config sdk.Config, cluster string) (token string, expires time.Time, err error) {
	credentials, err := config.Credentials.Retrieve(ctx)
	if err != nil {
		return "", expires, fmt.Errorf("finding credentials of AWS: %w", err)
	}
	if expires = time.Now().Add(tokenLife); credentials.CanExpire && credentials.Expires.Before(expires) {
		expires = credentials.Expires
	}
	client := sts.NewFromConfig(config, sts.WithAPIOptions(smithyhttp.SetHeaderValue("x-k8s-aws-id", cluster), smithyhttp.SetHeaderValue("X-Amz-Expires", "60")))
	call, err := sts.NewPresignClient(client).PresignGetCallerIdentity(ctx, nil)
	if err != nil {
		return "", expires, fmt.Errorf("signing a token: %w", err)
	}
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(call.URL)), expires, nil
}

func (s eksSite) RESTConfig() *rest.Config { return s.connectTo(s.located()) }

func (s *site) connectTo(placement boot.Placement) *rest.Config {
	return kube.TokenConfig(placement.Server, placement.Hosting.CACertificate, s.dial, func() (string, time.Time, error) {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		return Token(ctx, s.config, s.HostedName)
	})
}

func (s eksSite) TokenCommand() []string {
	command := []string{"token", "--cluster", s.HostedName, "--region", s.Region}
	// kubectl should act as whoever asked for the kubeconfig, in any shell.
	if profile := os.Getenv("AWS_PROFILE"); profile != "" {
		command = append(command, "--profile", profile)
	}
	return command
}

// kubernetes is the API of a cluster that has been looked for.
func (l *layout) kubernetes() (kubernetes.Interface, error) {
	return kube.Connect(l.connectTo(located(boot.Placement{}, l.cluster.known())))
}

// inKubernetes makes a call that may come before the API knows its new caller, or its new firewall.
func (l *layout) inKubernetes(ctx context.Context, limit time.Duration, call func(context.Context, kubernetes.Interface) error) error {
	client, err := l.kubernetes()
	if err != nil {
		return err
	}
	return poll(ctx, limit, func(err error) bool { return limit > 0 && !apierrors.IsInvalid(err) }, func() error {
		ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
		defer cancel()
		return call(ctx, client)
	})
}
