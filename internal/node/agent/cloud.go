package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
)

// Cloud is a Platform that ends machines of its own accord, and has disks and a registry.
type Cloud interface {
	Platform
	Facts(ctx context.Context) (platform.NodeInfo, error)
	RegistryLogin(ctx context.Context, image string) (platform.RegistryLogin, error)

	Notice(ctx context.Context) (platform.Notice, error)
	// Extend asks for more time for a held machine, and Release lets it go.
	Extend(ctx context.Context) error
	Release(ctx context.Context) error

	// The rest is for machines that run etcd.

	Volumes(ctx context.Context) ([]nodegroup.Volume, error)
	// CreateVolume makes this machine's zone a volume. Repeating it with the same token makes no other.
	CreateVolume(ctx context.Context, token string) error
	// Attach fails if another machine was first.
	Attach(ctx context.Context, volume string) error
	// Devices lists the paths at which an attached volume may appear.
	Devices(volume string) []string
}

const (
	cloudSettingsPath     = "/etc/drover/cloud/config"
	credentialsConfigPath = kubeDir + "/credential-providers.json"
	credentialsAPI        = "credentialprovider.kubelet.k8s.io/v1"
	// CredentialsCommand is how the kubelet runs drover for a registry's credentials.
	CredentialsCommand = "registry-credentials"
)

type credentialProvider struct {
	Name          string   `json:"name"`
	APIVersion    string   `json:"apiVersion"`
	MatchImages   []string `json:"matchImages"`
	CacheDuration string   `json:"defaultCacheDuration"`
	Args          []string `json:"args"`
}

// cloudFlags sets up what the kubelet needs of a cloud, and returns its flags for that.
func (a *agent) cloudFlags(ctx context.Context) (flags string, err error) {
	if a.cloud == nil {
		return "", nil
	}
	var facts platform.NodeInfo
	if err := persist(ctx, "the machine's metadata", func() (err error) { facts, err = a.cloud.Facts(ctx); return err }); err != nil {
		return "", err
	}
	providers := struct {
		typeMeta
		Providers []credentialProvider `json:"providers"`
	}{
		typeMeta{"kubelet.config.k8s.io/v1", "CredentialProviderConfig"},
		[]credentialProvider{{"drover", credentialsAPI, facts.Registries, "1h", []string{CredentialsCommand}}},
	}
	flags = fmt.Sprintf(" --provider-id=%s --node-labels=%s=%s,%s=%s,%s=%s --image-credential-provider-config=%s --image-credential-provider-bin-dir=%s",
		facts.ProviderID, corev1.LabelTopologyRegion, facts.Region, corev1.LabelTopologyZone, facts.Zone,
		corev1.LabelInstanceTypeStable, facts.MachineType, credentialsConfigPath, boot.BinDir)
	return flags, errors.Join(writeJSON(credentialsConfigPath, providers), writeFile(cloudSettingsPath, []byte(facts.Settings), 0o644))
}

// RegistryCredentials answers one request of the kubelet for an image's credentials.
func RegistryCredentials(ctx context.Context, platforms Platforms, in io.Reader, out io.Writer) error {
	a, err := newAgent(ctx, platforms)
	if err != nil {
		return err
	}
	if a.cloud == nil {
		return errors.New("this machine's target has no registry")
	}
	var request struct{ Image string }
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return fmt.Errorf("reading the kubelet's request: %w", err)
	}
	login, err := a.cloud.RegistryLogin(ctx, request.Image)
	if err != nil {
		return err
	}
	return json.NewEncoder(out).Encode(credentialsFor(request.Image, login))
}

type registryAuth struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

type credentialsResponse struct {
	typeMeta
	CacheKeyType  string                  `json:"cacheKeyType"`
	CacheDuration string                  `json:"cacheDuration"`
	Auth          map[string]registryAuth `json:"auth"`
}

func credentialsFor(image string, login platform.RegistryLogin) credentialsResponse {
	registry, _, _ := strings.Cut(image, "/")
	return credentialsResponse{
		typeMeta{credentialsAPI, "CredentialProviderResponse"}, "Registry",
		(time.Until(login.Expires) / 2).Round(time.Second).String(), map[string]registryAuth{registry: {login.User, login.Password}},
	}
}
