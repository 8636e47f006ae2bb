package awsapi

import (
	"strings"
	"testing"

	"github.com/aws/smithy-go"
)

func TestACallsRefusalGetsItsRemedyAndKeepsItsCode(t *testing.T) {
	for code, want := range map[string]string{
		"AddressLimitExceeded": "nat: single", "VpcLimitExceeded": "more VPCs", "NatGatewayLimitExceeded": "more NAT gateways",
		"VcpuLimitExceeded": "L-1216C47A", "MaxSpotInstanceCountExceeded": "L-34B43A08", "PendingVerification": "still verifying",
		"OptInRequired": "sign-up", "TooManyLoadBalancers": "Elastic Load Balancing",
		// These have other causes too, so their code is not enough.
		"OperationNotPermitted": "", "InvalidParameterCombination": "", "RequestLimitExceeded": "",
	} {
		refusal := &smithy.GenericAPIError{Code: code, Message: "No."}
		err := addRemedies(t.Context(), nil, func() (any, error) { return nil, refusal })
		advice := strings.TrimPrefix(err.Error(), refusal.Error())
		unwanted := want == "" && advice != ""
		if !HasCode(err, code) || !strings.Contains(advice, want) || unwanted {
			t.Errorf("%s: got %q", code, err)
		}
	}
}

func TestAFailedActivityGetsItsRemedyWithoutACode(t *testing.T) {
	for message, want := range map[string]string{
		"You have requested more vCPU capacity than your current vCPU limit of 5 allows. Launching EC2 instance failed.": "L-1216C47A",
		"Max spot instance count exceeded. Launching EC2 instance failed.":                                               "L-34B43A08",
		"Your account is currently being verified. Launching EC2 instance failed.":                                       "still verifying",
		"The specified image is not eligible for Free Tier.":                                                             "another image",
		"OptInRequired: In order to use this AWS Marketplace product you need to accept terms and subscribe.":            "subscribe to the image",
	} {
		if got := WithRemedy(message); !strings.Contains(strings.TrimPrefix(got, message), want) {
			t.Errorf("got %q", got)
		}
	}
}
