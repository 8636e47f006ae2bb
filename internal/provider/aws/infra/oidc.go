package infra

import (
	"context"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// OIDCIssuer is the issuer of a cluster's service account tokens.
type OIDCIssuer struct {
	// Resource serves its documents.
	Resource cloudkit.Dependency
	// URL is empty if the issuer does not exist yet.
	URL func(context.Context) (string, error)
	// ExportedAs is optional. It returns the block that Terraform must apply before IAM can reach the issuer.
	ExportedAs func(*Export) *tf.Block
}

type oidcState struct {
	arn string
	// tags are nil if it does not exist.
	tags cloudkit.Tags
}

// AddOIDCProvider makes IAM trust an issuer, if the file asks for that.
func (s *Stack) AddOIDCProvider(issuer OIDCIssuer) cloudkit.Dependency {
	tags := s.iamTagsFor("oidc")
	return Add(s, &cloudkit.Resource[oidcState]{
		Description: resource.Description{Kind: "OIDC provider", Name: "cluster", Purpose: "IAM trusts the cluster's service account tokens", Access: true},
		Wanted:      s.Settings.OIDC,
		Find: func(ctx context.Context) (oidcState, bool, error) {
			url, err := issuer.URL(ctx)
			if url == "" {
				return oidcState{}, false, err
			}
			arn := s.OIDCProviderARN(url)
			out, err := s.IAM.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: &arn})
			if err != nil {
				return oidcState{}, false, awsapi.IgnoreNotFound(err)
			}
			// One that someone else has created for the same issuer works as well, and is left as it is.
			state := oidcState{arn, awsapi.FromIAM(out.Tags)}
			return state, s.Owns(state.tags) || s.Settings.OIDC && !s.Inputs.Destroy, nil
		},
		Create: func(ctx context.Context) (oidcState, error) {
			url, err := issuer.URL(ctx)
			if err == nil {
				in := &iam.CreateOpenIDConnectProviderInput{Url: &url, ClientIDList: []string{iampolicy.TokenAudience}, Tags: toIAM(tags)}
				_, err = s.IAM.CreateOpenIDConnectProvider(ctx, in)
			}
			return oidcState{s.OIDCProviderARN(url), tags}, awsapi.IgnoreCodes(err, "EntityAlreadyExists")
		},
		Fixes: func(state oidcState) []cloudkit.Fix {
			if !s.Owns(state.tags) {
				return nil
			}
			return s.iamTagFixes(tags, state.tags, func(ctx context.Context, set cloudkit.Tags) error {
				in := &iam.TagOpenIDConnectProviderInput{OpenIDConnectProviderArn: &state.arn, Tags: toIAM(set)}
				return cloudkit.Err(s.IAM.TagOpenIDConnectProvider(ctx, in))
			}, func(ctx context.Context, keys []string) error {
				in := &iam.UntagOpenIDConnectProviderInput{OpenIDConnectProviderArn: &state.arn, TagKeys: keys}
				return cloudkit.Err(s.IAM.UntagOpenIDConnectProvider(ctx, in))
			})
		},
		Delete: func(ctx context.Context, state oidcState) error {
			_, err := s.IAM.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: &state.arn})
			return awsapi.IgnoreNotFound(err)
		},
	}, Terraform[oidcState]{Declare: func(x *Export, state oidcState) {
		if state.tags != nil && !s.Owns(state.tags) {
			return
		}
		url, err := issuer.URL(x.Ctx)
		x.Fail(err)
		b := x.Resource("aws_iam_openid_connect_provider", "cluster", state.arn).
			Set("url", x.Ref(url)).Set("client_id_list", tf.Strings([]string{iampolicy.TokenAudience})).Set("tags", tf.Map(tags))
		if issuer.ExportedAs != nil {
			b.DependsOn(issuer.ExportedAs(x))
		}
		x.References[s.OIDCProviderARN(url)] = b.Ref("arn")
		host := tf.Call("trimprefix", b.Ref("url"), tf.String("https://"))
		for _, claim := range []string{":sub", ":aud"} {
			x.References[strings.TrimPrefix(url, "https://")+claim] = tf.Join(host, tf.String(claim))
		}
	}}, issuer.Resource)
}
