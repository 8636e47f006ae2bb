package oci

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
)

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
