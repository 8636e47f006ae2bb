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
)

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

// nodeInfoFlags writes the cloud SDK's configuration, and returns the kubelet's flags for the machine's identity.
func (a *agent) nodeInfoFlags(ctx context.Context) (string, error) {
	if a.platform.NodeInfo == nil {
		return "", nil
	}
	var info platform.NodeInfo
	err := persist(ctx, "the machine's metadata", func() (err error) {
		info, err = a.platform.NodeInfo(ctx)
		return err
	})
	if err != nil {
		return "", err
	}
	flags := fmt.Sprintf(" --provider-id=%s --node-labels=%s=%s,%s=%s,%s=%s", info.ProviderID,
		corev1.LabelTopologyRegion, info.Region, corev1.LabelTopologyZone, info.Zone,
		corev1.LabelInstanceTypeStable, info.MachineType)
	return flags, writeFile(cloudSettingsPath, []byte(info.SDKConfig), 0o644)
}

// registryFlags configures drover as the kubelet's credential provider, and returns the flags for that.
func (a *agent) registryFlags() (string, error) {
	if a.platform.Registry == nil {
		return "", nil
	}
	providers := struct {
		typeMeta
		Providers []credentialProvider `json:"providers"`
	}{
		typeMeta{"kubelet.config.k8s.io/v1", "CredentialProviderConfig"},
		[]credentialProvider{{"drover", credentialsAPI, a.platform.Registry.MatchImages, "1h", []string{CredentialsCommand}}},
	}
	flags := " --image-credential-provider-config=" + credentialsConfigPath + " --image-credential-provider-bin-dir=" + boot.BinDir
	return flags, writeJSON(credentialsConfigPath, providers)
}

// RegistryCredentials answers one request of the kubelet for an image's credentials.
func RegistryCredentials(ctx context.Context, open platform.Opener, in io.Reader, out io.Writer) error {
	a, err := newAgent(ctx, open)
	if err != nil {
		return err
	}
	if a.platform.Registry == nil {
		return errors.New("this machine's target has no registry")
	}
	var request struct{ Image string }
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return fmt.Errorf("reading the kubelet's request: %w", err)
	}
	login, err := a.platform.Registry.Login(ctx, request.Image)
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
