package awsnode

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/drover-project/drover/internal/node/join"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

const (
	claimHeader       = "X-Drover-Claim"
	getCallerIdentity = "Action=GetCallerIdentity&Version=2011-06-15"
)

// stsIdentity is a join.Prover and a join.Verifier. A machine proves its identity by signing a call to STS that has the
// claim in a header. The control plane makes that call itself, with its own claim, and STS says whose signature it is.
// EC2 names a role's session after the instance, and nothing else may assume the cluster's roles.
type stsIdentity struct{ *asg.Fleet }

// proof is all that the machine controls. The address and the rest of the call are fixed.
type proof struct {
	Authorization string `json:"authorization"`
	Date          string `json:"date"`
	Token         string `json:"token"`
}

func (s stsIdentity) newRequest(ctx context.Context, claim join.Claim) (*http.Request, error) {
	options := s.STS.Options()
	endpoint, err := options.EndpointResolverV2.ResolveEndpoint(ctx, sts.EndpointParameters{Region: &s.Region, Endpoint: options.BaseEndpoint})
	if err != nil {
		return nil, err
	}
	url := strings.TrimSuffix(endpoint.URI.String(), "/") + "/"
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(getCallerIdentity))
	if err == nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set(claimHeader, hex.EncodeToString(slices.Concat(claim.Binding, claim.Key)))
	}
	return request, err
}

func (s stsIdentity) Prove(ctx context.Context, claim join.Claim) ([]byte, error) {
	credentials, err := s.Config.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	request, err := s.newRequest(ctx, claim)
	if err != nil {
		return nil, err
	}
	if err := v4.NewSigner().SignHTTP(ctx, credentials, request, cloudkit.Hash(getCallerIdentity, 64), "sts", s.Region, time.Now()); err != nil {
		return nil, err
	}
	return json.Marshal(proof{request.Header.Get("Authorization"), request.Header.Get("X-Amz-Date"), request.Header.Get("X-Amz-Security-Token")})
}

var (
	// A signature that leaves the claim out would be valid for any claim.
	coversClaim = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=[\w/-]+, SignedHeaders=content-length;content-type;host;x-amz-date;x-amz-security-token;x-drover-claim, Signature=[0-9a-f]{64}$`)
	printable   = regexp.MustCompile(`^[!-~]+$`)
	instanceARN = regexp.MustCompile(`^arn:[a-z-]+:sts::(\d{12}):assumed-role/([^/]+)/(i-[0-9a-f]+)$`)
)

func (p proof) wellFormed() bool {
	return coversClaim.MatchString(p.Authorization) && printable.MatchString(p.Date) && printable.MatchString(p.Token)
}

func (s stsIdentity) Verify(ctx context.Context, claim join.Claim, data []byte) (m nodegroup.Machine, err error) {
	var p proof
	if json.Unmarshal(data, &p) != nil || !p.wellFormed() {
		return m, fmt.Errorf("%w: it is not a signed call that covers this request", join.ErrRefused)
	}
	arn, err := s.signerOf(ctx, claim, p)
	if err != nil {
		return m, err
	}
	signer := instanceARN.FindStringSubmatch(arn)
	if signer == nil || signer[1] != s.Account {
		return m, fmt.Errorf("%w: %s is not an instance of this account", join.ErrRefused, arn)
	}
	role, id := signer[2], signer[3]
	// An instance that is not listed may only be too new, so that is not a refusal.
	instance, err := s.OwnInstance(ctx, id)
	if err != nil {
		return m, err
	}
	if role != instance.Tags[awsapi.IAMRoleTag] {
		return m, fmt.Errorf("%w: %s is not the role of %s", join.ErrRefused, role, id)
	}
	pool, lifecycle, err := s.Membership(ctx, id)
	m = instance.Machine()
	m.Group = pool
	if asg.IsTerminating(lifecycle) {
		m.State = nodegroup.Terminating
	}
	return m, err
}

func (s stsIdentity) signerOf(ctx context.Context, claim join.Claim, p proof) (arn string, err error) {
	request, err := s.newRequest(ctx, claim)
	if err != nil {
		return "", err
	}
	request.Header.Set("Authorization", p.Authorization)
	request.Header.Set("X-Amz-Date", p.Date)
	request.Header.Set("X-Amz-Security-Token", p.Token)
	response, err := s.Config.HTTPClient.Do(request)
	if err != nil {
		return "", fmt.Errorf("calling STS: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusForbidden {
		return "", fmt.Errorf("%w: STS does not accept its signature", join.ErrRefused)
	}
	if response.StatusCode != http.StatusOK {
		return "", errors.New("STS returned " + response.Status)
	}
	var result struct {
		ARN string `xml:"GetCallerIdentityResult>Arn"`
	}
	err = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&result)
	return result.ARN, err
}
