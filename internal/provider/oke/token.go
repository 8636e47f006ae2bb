package oke

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"k8s.io/client-go/rest"

	"github.com/drover-project/drover/internal/kube"
)

// tokenLife is a minute short of what OKE allows.
const tokenLife = 4 * time.Minute

// Token proves to a cluster whose credentials these are. It is a signed request, which OKE checks.
func Token(config Config, cluster string) (token string, expires time.Time, err error) {
	address := common.StringToRegion(config.Region).EndpointForTemplate("containerengine", "https://containerengine.{region}.{secondLevelDomain}") + "/cluster_request/" + url.PathEscape(cluster)
	request, err := http.NewRequest(http.MethodGet, address, nil)
	if err != nil {
		return "", expires, err
	}
	request.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
	if err := common.DefaultRequestSigner(config.Credentials).Sign(request); err != nil {
		return "", expires, fmt.Errorf("signing a token: %w", err)
	}
	request.URL.RawQuery = url.Values{"authorization": {request.Header.Get("Authorization")}, "date": {request.Header.Get("Date")}}.Encode()
	return base64.URLEncoding.EncodeToString([]byte(request.URL.String())), time.Now().Add(tokenLife), nil
}

func (s *site) RESTConfig() *rest.Config {
	at := s.located()
	return kube.TokenConfig(at.Server, at.Hosting.CACertificate, s.Dial, func() (string, time.Time, error) { return Token(s.Config, at.Hosting.Name) })
}

func (s *site) TokenCommand() []string {
	command := []string{"token", "--cluster", s.located().Hosting.Name, "--region", s.Region}
	if profile := os.Getenv(profileVariable); profile != "" {
		command = append(command, "--profile", profile)
	}
	return command
}
