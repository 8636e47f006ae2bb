package awsapi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// OnFreePlan reports whether the account is on the Free plan, which launches only some instance types. It makes
// the one call that drover needs of the Free Tier API without that service's SDK.
func (s Scope) OnFreePlan(ctx context.Context) (bool, error) {
	const region, body = "us-east-1", "{}"
	if s.partition().name != "aws" {
		return false, nil
	}
	endpoint := cmp.Or(os.Getenv("AWS_ENDPOINT_URL_FREETIER"), cloudkit.Deref(s.Config.BaseEndpoint), "https://freetier."+region+".api.aws")
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(body))
	if err != nil {
		return false, err
	}
	request.Header.Set("Content-Type", "application/x-amz-json-1.0")
	request.Header.Set("X-Amz-Target", "AWSFreeTierService.GetAccountPlanState")
	credentials, err := s.Config.Credentials.Retrieve(ctx)
	if err != nil {
		return false, err
	}
	if err := v4.NewSigner().SignHTTP(ctx, credentials, request, cloudkit.Hash(body, 64), "freetier", region, time.Now()); err != nil {
		return false, err
	}
	response, err := s.Config.HTTPClient.Do(request)
	if err != nil {
		return false, err
	}
	defer response.Body.Close()
	var answer struct {
		Plan    string `json:"accountPlanType"`
		Error   string `json:"__type"`
		Message string `json:"message"`
	}
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&answer)
	code := answer.Error[strings.LastIndex(answer.Error, "#")+1:]
	switch {
	case err == nil && response.StatusCode == http.StatusOK:
		return answer.Plan == "FREE", nil
	case code == "ResourceNotFoundException":
		// The account is older than the plans.
		return false, nil
	case code != "":
		return false, &smithy.GenericAPIError{Code: code, Message: answer.Message}
	}
	return false, fmt.Errorf("the Free Tier API answered %s", response.Status)
}
