package aws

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
)

// A machine proves who it is by signing a call to STS that has the claim in a header. The control
// plane makes that call itself, with its own claim, and STS says whose signature it is. EC2 names
// a role's session for the instance, and nothing else may assume the cluster's roles.

const (
	claimHeader = "X-Drover-Claim"
	whoAmI      = "Action=GetCallerIdentity&Version=2011-06-15"
)

// proof is all that the machine has a say in. The address and the rest of the call are fixed.
type proof struct {
	Authorization string `json:"authorization"`
	Date          string `json:"date"`
	Token         string `json:"token"`
}

func (g *Guest) identityCall(ctx context.Context, claim join.Claim) (*http.Request, error) {
	options := g.sts.Options()
	endpoint, err := options.EndpointResolverV2.ResolveEndpoint(ctx, sts.EndpointParameters{Region: &g.Region, Endpoint: options.BaseEndpoint})
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, strings.TrimSuffix(endpoint.URI.String(), "/")+"/", strings.NewReader(whoAmI))
	if err == nil {
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set(claimHeader, hex.EncodeToString(slices.Concat(claim.Binding, claim.Key)))
	}
	return request, err
}

// Prove implements join.Prover.
func (g *Guest) Prove(ctx context.Context, claim join.Claim) ([]byte, error) {
	credentials, err := g.config.Credentials.Retrieve(ctx)
	if err != nil {
		return nil, err
	}
	call, err := g.identityCall(ctx, claim)
	if err != nil {
		return nil, err
	}
	if err := v4.NewSigner().SignHTTP(ctx, credentials, call, digest(whoAmI, 64), "sts", g.Region, time.Now()); err != nil {
		return nil, err
	}
	return json.Marshal(proof{call.Header.Get("Authorization"), call.Header.Get("X-Amz-Date"), call.Header.Get("X-Amz-Security-Token")})
}

var (
	// A signature that leaves the claim out would be good for any claim.
	wellFormed = regexp.MustCompile(`^AWS4-HMAC-SHA256 Credential=[\w/-]+, SignedHeaders=content-length;content-type;host;x-amz-date;x-amz-security-token;x-drover-claim, Signature=[0-9a-f]{64}$`)
	printable  = regexp.MustCompile(`^[!-~]+$`)
	roleARN    = regexp.MustCompile(`^arn:[a-z-]+:sts::(\d{12}):assumed-role/([^/]+)/(i-[0-9a-f]+)$`)
)

// Verify implements join.Verifier.
func (g *Guest) Verify(ctx context.Context, claim join.Claim, data []byte) (m nodegroup.Machine, err error) {
	var p proof
	if json.Unmarshal(data, &p) != nil || !wellFormed.MatchString(p.Authorization) || !printable.MatchString(p.Date) || !printable.MatchString(p.Token) {
		return m, fmt.Errorf("%w: it is not a signed call that covers this request", join.ErrRefused)
	}
	arn, err := g.signerOf(ctx, claim, p)
	if err != nil {
		return m, err
	}
	signer := roleARN.FindStringSubmatch(arn)
	if signer == nil || signer[1] != g.Account {
		return m, fmt.Errorf("%w: %s is not an instance of this account", join.ErrRefused, arn)
	}
	role, id := signer[2], signer[3]
	// An instance that is not listed may only be too new, so that is no refusal.
	i, err := g.instance(ctx, id)
	if err != nil {
		return m, err
	}
	if role != i.tags[iamRoleTag] {
		return m, fmt.Errorf("%w: %s is not the role of %s", join.ErrRefused, role, id)
	}
	pool, lifecycle, err := g.membership(ctx, id)
	if m = i.machine(); ending(lifecycle) {
		m.State = nodegroup.Terminating
	}
	m.Group = pool
	return m, err
}

func (g *Guest) signerOf(ctx context.Context, claim join.Claim, p proof) (arn string, err error) {
	call, err := g.identityCall(ctx, claim)
	if err != nil {
		return "", err
	}
	call.Header.Set("Authorization", p.Authorization)
	call.Header.Set("X-Amz-Date", p.Date)
	call.Header.Set("X-Amz-Security-Token", p.Token)
	response, err := g.config.HTTPClient.Do(call)
	if err != nil {
		return "", fmt.Errorf("asking STS: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusForbidden {
		return "", fmt.Errorf("%w: STS does not accept its signature", join.ErrRefused)
	} else if response.StatusCode != http.StatusOK {
		return "", errors.New("STS answered " + response.Status)
	}
	var answer struct {
		ARN string `xml:"GetCallerIdentityResult>Arn"`
	}
	err = xml.NewDecoder(io.LimitReader(response.Body, 64<<10)).Decode(&answer)
	return answer.ARN, err
}
