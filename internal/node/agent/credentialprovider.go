package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/platform"
)

const (
	credentialsConfigPath = hostos.KubeDir + "/credential-providers.json"
	credentialsAPI        = "credentialprovider.kubelet.k8s.io/v1"
	// CredentialsCommand is the subcommand that the kubelet runs as an image credential provider.
	CredentialsCommand = "registry-credentials"
)

type credentialProvider struct {
	Name          string   `json:"name"`
	APIVersion    string   `json:"apiVersion"`
	MatchImages   []string `json:"matchImages"`
	CacheDuration string   `json:"defaultCacheDuration"`
	Args          []string `json:"args"`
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
	return flags, hostos.WriteJSON(credentialsConfigPath, providers)
}

// RegistryCredentials answers one request of the kubelet for an image's credentials.
func RegistryCredentials(ctx context.Context, open platform.Opener, in io.Reader, out io.Writer) error {
	a, err := newAgent(ctx, open)
	if err != nil {
		return err
	}
	if a.platform.Registry == nil {
		return errors.New("this machine's provider has no registry")
	}
	var request struct{ Image string }
	if err := json.NewDecoder(in).Decode(&request); err != nil {
		return fmt.Errorf("reading the kubelet's request: %w", err)
	}
	login, err := a.platform.Registry.Login(ctx, request.Image)
	if err != nil {
		return err
	}
	registry, _, _ := strings.Cut(request.Image, "/")
	return json.NewEncoder(out).Encode(credentialsResponse{
		typeMeta:      typeMeta{credentialsAPI, "CredentialProviderResponse"},
		CacheKeyType:  "Registry",
		CacheDuration: (time.Until(login.Expires) / 2).Round(time.Second).String(),
		Auth:          map[string]registryAuth{registry: {login.User, login.Password}},
	})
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
