// Package iampolicy builds every IAM policy of the aws and eks providers: those of machines, of service accounts,
// and of the people who run drover. It makes no API calls.
package iampolicy

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// Document is an IAM policy document.
type Document struct {
	Version   string
	Statement []Statement
}

// Statement is one statement of a Document.
type Statement struct {
	Effect string
	// Principal is keyed by the principal's kind.
	Principal map[string]string `json:",omitempty"`
	Action    []string
	Resource  []string `json:",omitempty"`
	// Condition is keyed by operator, and then by condition key.
	Condition map[string]cloudkit.Tags `json:",omitempty"`
}

func document(statements ...Statement) Document { return Document{"2012-10-17", statements} }

func (d Document) String() string {
	text, _ := json.Marshal(d) // plain data
	return string(text)
}

// allow grants a service's actions on every resource.
func allow(service string, actions ...string) Statement {
	actions = cloudkit.Map(actions, func(action string) string { return service + ":" + action })
	return Statement{Effect: "Allow", Action: actions, Resource: []string{"*"}}
}

func (s Statement) on(resources ...string) Statement {
	s.Resource = resources
	return s
}

func (s Statement) to(kind, principal string) Statement {
	s.Principal = map[string]string{kind: principal}
	return s
}

// and adds the actions of another statement.
func (s Statement) and(other Statement) Statement {
	s.Action = slices.Concat(s.Action, other.Action)
	return s
}

func (s Statement) when(operator, key, text string) Statement {
	conditions := map[string]cloudkit.Tags{}
	maps.Copy(conditions, s.Condition)
	conditions[operator] = conditions[operator].With(cloudkit.Tags{key: text})
	s.Condition = conditions
	return s
}

func (s Statement) ifResourceTag(key, text string) Statement {
	return s.when("StringEquals", "aws:ResourceTag/"+key, text)
}

func (s Statement) ifRequestTag(key, text string) Statement {
	return s.when("StringEquals", "aws:RequestTag/"+key, text)
}

func (s Statement) ifRegion(region string) Statement {
	return s.when("StringEquals", "aws:RequestedRegion", region)
}

// TokenAudience is the audience of the service account tokens that STS accepts.
const TokenAudience = "sts.amazonaws.com"

// TrustService is the trust policy of a role that an AWS service assumes.
func TrustService(service string) Document {
	return document(allow("sts", "AssumeRole").on().to("Service", service))
}

// TrustInstances is the trust policy of a machine's role.
func TrustInstances(n awsapi.Names) Document { return TrustService(n.EC2Principal()) }

// TrustToken is the trust policy of a role that a service account assumes through OIDC.
func TrustToken(n awsapi.Names, issuer, account string) Document {
	host := strings.TrimPrefix(issuer, "https://")
	return document(allow("sts", "AssumeRoleWithWebIdentity").on().to("Federated", n.OIDCProviderARN(issuer)).
		when("StringEquals", host+":sub", "system:serviceaccount:"+strings.Replace(account, "/", ":", 1)).
		when("StringEquals", host+":aud", TokenAudience))
}

// TrustPodIdentity is the trust policy of a role that a service account assumes through EKS Pod Identity.
func TrustPodIdentity(n awsapi.Names, account string) Document {
	namespace, name, _ := strings.Cut(account, "/")
	return document(allow("sts", "AssumeRole", "TagSession").on().to("Service", "pods.eks.amazonaws.com").
		ifRequestTag("eks-cluster-arn", n.EKSClusterARN()).
		ifRequestTag("kubernetes-namespace", namespace).ifRequestTag("kubernetes-service-account", name))
}

// PublicRead is a bucket policy that lets anyone read some objects.
func PublicRead(n awsapi.Names, bucket string, keys ...string) Document {
	objects := cloudkit.Map(keys, func(key string) string { return n.ARN("s3", "", "", bucket+"/"+key) })
	return document(allow("s3", "GetObject").on(objects...).to("AWS", "*"))
}

// HandlerQueue is the queue policy that lets the node termination handler's rule send messages.
func HandlerQueue(n awsapi.Names) Document {
	return document(allow("sqs", "SendMessage").on(n.HandlerQueueARN()).to("Service", "events.amazonaws.com").
		when("ArnEquals", "aws:SourceArn", n.HandlerRuleARN()))
}
