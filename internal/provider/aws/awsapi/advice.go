package awsapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/smithy-go"
)

// A remedy is what to do about a refusal that has one of the lower-case texts. A failed scaling activity has
// only a message, so they are parts of messages as well as codes.
type remedy struct {
	texts  []string
	advice string
}

// remedies are for refusals that come from the account's standing or quotas. The first that matches is given.
var remedies = []remedy{
	{
		[]string{"image is not eligible for free tier"},
		"the account is on AWS's Free plan: choose another image, or change to a paid plan under Billing in the console",
	},
	{
		[]string{"not eligible for free tier"},
		"the account is on AWS's Free plan: set machine to a type that it allows, such as m7i-flex.large, or change to a paid plan under Billing in the console",
	},
	{
		[]string{"vcpulimitexceeded", "your current vcpu limit", "instancelimitexceeded"},
		"ask in Service Quotas, under EC2, for more on-demand vCPUs of this family (L-1216C47A for the standard ones), with room for a roll's surge, or use fewer or smaller machines",
	},
	{
		[]string{"maxspotinstancecountexceeded", "max spot instance count exceeded"},
		"ask in Service Quotas, under EC2, for more spot vCPUs of this family (L-34B43A08 for the standard ones), with room for a roll's surge, or use fewer or smaller machines",
	},
	{
		[]string{"natgatewaylimitexceeded"},
		"ask in Service Quotas, under VPC, for more NAT gateways in each zone, or delete unused ones",
	},
	{
		[]string{"vpclimitexceeded", "internetgatewaylimitexceeded"},
		"ask in Service Quotas, under VPC, for more VPCs in the region, delete an unused one, or name an existing one with vpc",
	},
	{
		[]string{"addresslimitexceeded"},
		"ask in Service Quotas, under EC2, for more Elastic IPs (L-0263D0A3), release unused ones, or write nat: single, which needs one",
	},
	{
		[]string{"toomanyloadbalancers", "toomanytargetgroups"},
		"ask in Service Quotas, under Elastic Load Balancing, for more, or delete unused ones",
	},
	{
		[]string{"does not support creating load balancers"},
		"AWS bars some new accounts from them: open a case with AWS Support to have that lifted, and then run this again; `drover down` removes what exists so far",
	},
	{
		[]string{"pendingverification", "is currently being verified", "in this region is being validated"},
		"AWS is still verifying the account for this region, and sends an email when it has finished: run this again then",
	},
	{
		[]string{"account is currently blocked"},
		"open a case with AWS Support to have the account verified, and then run this again",
	},
	{
		[]string{"in order to use this aws marketplace product"},
		"subscribe to the image in AWS Marketplace, or choose another",
	},
	{
		[]string{"optinrequired", "subscriptionrequiredexception"},
		"a new account cannot use this service until its sign-up is complete: check its payment method and its plan in the console, and then run this again",
	},
}

func adviceFor(refusal string) string {
	refusal = strings.ToLower(refusal)
	for _, r := range remedies {
		if slices.ContainsFunc(r.texts, func(text string) bool { return strings.Contains(refusal, text) }) {
			return r.advice
		}
	}
	return ""
}

// HasRemedy reports whether a refusal comes from the account's standing or quotas, so that no retry can help.
func HasRemedy(refusal string) bool { return adviceFor(refusal) != "" }

// WithRemedy adds advice to the text of a refusal, if there is any.
func WithRemedy(refusal string) string {
	if advice := adviceFor(refusal); advice != "" {
		return refusal + "\n" + advice
	}
	return refusal
}

// addRemedies is WithRemedy for the errors of calls.
func addRemedies(_ context.Context, _ any, next func() (any, error)) error {
	_, err := next()
	if refusal, ok := errors.AsType[smithy.APIError](err); ok {
		if advice := adviceFor(refusal.ErrorCode() + ": " + refusal.ErrorMessage()); advice != "" {
			return fmt.Errorf("%w\n%s", err, advice)
		}
	}
	return err
}
