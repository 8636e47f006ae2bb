package aws

import (
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/resource"
)

// IAM fetches the public key of service account tokens from the issuer's URL. That is a bucket of
// its own, so that the store never has a public policy.

const (
	audience     = "sts.amazonaws.com"
	discoveryKey = ".well-known/openid-configuration"
	keySetKey    = "openid/v1/jwks"
)

func (n names) issuer() string { return "https://" + n.bucketHost(n.issuerBucket()) }

func (n names) providerARN(issuer string) string {
	return n.arn("iam", "", n.Account, "oidc-provider/"+strings.TrimPrefix(issuer, "https://"))
}

func (n names) discovery() []byte {
	return fmt.Appendf(nil, `{"issuer": %q, "jwks_uri": %q, "response_types_supported": ["id_token"], "subject_types_supported": ["public"], `+
		`"id_token_signing_alg_values_supported": ["RS256"], "claims_supported": ["sub", "iss"]}`, n.issuer(), n.issuer()+"/"+keySetKey)
}

// keySet names the key as Kubernetes does in its tokens.
func keySet(publicPEM string) ([]byte, error) {
	block, _ := pem.Decode([]byte(publicPEM))
	parsed, err := x509.ParsePKIXPublicKey(value(block).Bytes)
	key, isRSA := parsed.(*rsa.PublicKey)
	if !isRSA {
		return nil, errors.Join(errors.New("the service account key is not RSA"), err)
	}
	type webKey struct {
		Use string `json:"use"`
		Kty string `json:"kty"`
		Kid string `json:"kid"`
		Alg string `json:"alg"`
		N   string `json:"n"`
		E   string `json:"e"`
	}
	id, encode := sha256.Sum256(block.Bytes), base64.RawURLEncoding.EncodeToString
	return json.Marshal(struct {
		Keys []webKey `json:"keys"`
	}{[]webKey{{"sig", "RSA", encode(id[:]), "RS256", encode(key.N.Bytes()), encode(big.NewInt(int64(key.E)).Bytes())}}})
}

type issuerState struct {
	keys []byte
	tags tags
}

func (l *layout) addIssuer() needed {
	name, wanted := l.issuerBucket(), l.amazon.OIDC
	l.documents = add(l, &part[issuerState]{
		Description: resource.Description{Kind: "bucket", Name: "oidc", Purpose: "two public documents that name the key of service account tokens"}, wanted: wanted,
		find: func(ctx context.Context) (state issuerState, exists bool, err error) {
			if state.tags, exists, err = l.bucketTags(ctx, name); !exists || err != nil {
				return state, exists, err
			}
			out, err := l.s3.GetObject(ctx, &s3.GetObjectInput{Bucket: &name, ExpectedBucketOwner: &l.Account, Key: new(keySetKey)})
			if err == nil {
				defer out.Body.Close()
				state.keys, err = io.ReadAll(out.Body)
			}
			return state, true, unlessAbsent(err)
		},
		create: func(ctx context.Context) (issuerState, error) { return issuerState{}, l.createBucket(ctx, name) },
		fixes:  l.issuerFixes, handover: l.issuerHandover(),
		remove: func(ctx context.Context, _ issuerState) error {
			for _, key := range []string{keySetKey, discoveryKey} {
				if _, err := l.s3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &name, ExpectedBucketOwner: &l.Account, Key: &key}); unlessAbsent(err) != nil {
					return err
				}
			}
			return unlessAbsent(errorOf(l.s3.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: &name, ExpectedBucketOwner: &l.Account})))
		},
	})
	return l.addProvider(func(context.Context) (string, error) { return l.issuer(), nil }, l.documents)
}

func (l *layout) issuerFixes(state issuerState) []fix {
	keys, err := keySet(l.needs.Keys.ServiceAccount)
	return append(when(err != nil || !bytes.Equal(keys, state.keys), "publish the key", func(ctx context.Context) error {
		if err != nil {
			return err
		}
		return l.publish(ctx, keys)
	}), l.bucketTagFixes(l.issuerBucket(), l.tagsFor("oidc"), state.tags)...)
}

// addProvider has IAM trust an issuer, whose URL is empty until it exists.
func (l *layout) addProvider(issuer func(context.Context) (string, error), needs needed) needed {
	wanted, url, arn := l.amazon.OIDC, "", new("")
	locate := func(ctx context.Context) (err error) {
		url, err = issuer(ctx)
		*arn = l.providerARN(url)
		return err
	}
	l.provider = add(l, &part[tags]{
		Description: resource.Description{Kind: "OIDC provider", Name: "cluster", Purpose: "IAM trusts the cluster's service account tokens"}, wanted: wanted,
		handover: handover[tags]{declare: declareProvider},
		find: func(ctx context.Context) (tags, bool, error) {
			if err := locate(ctx); url == "" {
				return nil, false, err
			}
			out, err := l.iam.GetOpenIDConnectProvider(ctx, &iam.GetOpenIDConnectProviderInput{OpenIDConnectProviderArn: arn})
			// One that someone else has made for EKS's issuer serves as well, and is left as it is.
			had := iamTags(value(out).Tags)
			return had, err == nil && (had[clusterTag] == l.ID || wanted && !l.needs.Destroy), unlessAbsent(err)
		},
		create: func(ctx context.Context) (tags, error) {
			if err := locate(ctx); err != nil {
				return nil, err
			}
			in := &iam.CreateOpenIDConnectProviderInput{Url: &url, ClientIDList: []string{audience}, Tags: l.tagsFor("oidc").forIAM()}
			return l.tagsFor("oidc"), unless(errorOf(l.iam.CreateOpenIDConnectProvider(ctx, in)), "EntityAlreadyExists")
		},
		fixes: func(had tags) []fix {
			if had[clusterTag] != l.ID {
				return nil
			}
			return tagFixes(l.tagsFor("oidc"), had, l.wasOurs, func(ctx context.Context, set tags) error {
				return errorOf(l.iam.TagOpenIDConnectProvider(ctx, &iam.TagOpenIDConnectProviderInput{OpenIDConnectProviderArn: arn, Tags: set.forIAM()}))
			}, func(ctx context.Context, keys []string) error {
				return errorOf(l.iam.UntagOpenIDConnectProvider(ctx, &iam.UntagOpenIDConnectProviderInput{OpenIDConnectProviderArn: arn, TagKeys: keys}))
			})
		},
		remove: func(ctx context.Context, _ tags) error {
			return unlessAbsent(errorOf(l.iam.DeleteOpenIDConnectProvider(ctx, &iam.DeleteOpenIDConnectProviderInput{OpenIDConnectProviderArn: arn})))
		},
	}, needs)
	return l.provider
}

func (n names) issuerPolicy() policy {
	name := n.issuerBucket()
	anyone := allow("s3", "GetObject").on(n.arn("s3", "", "", name+"/"+discoveryKey), n.arn("s3", "", "", name+"/"+keySetKey))
	anyone.Principal = principals{"AWS": "*"}
	return policyOf(anyone)
}

// publish writes the key last, since that is what says that the rest is done.
func (l *layout) publish(ctx context.Context, keys []byte) error {
	name := l.issuerBucket()
	_, err := l.s3.PutPublicAccessBlock(ctx, &s3.PutPublicAccessBlockInput{Bucket: &name, ExpectedBucketOwner: &l.Account,
		PublicAccessBlockConfiguration: &s3types.PublicAccessBlockConfiguration{
			BlockPublicAcls: new(true), IgnorePublicAcls: new(true), BlockPublicPolicy: new(false), RestrictPublicBuckets: new(false),
		}})
	if err != nil {
		return err
	}
	// The block that was just lifted holds for a while.
	err = poll(ctx, 30*time.Second, func(err error) bool { return hasCode(err, "AccessDenied") }, func() error {
		return errorOf(l.s3.PutBucketPolicy(ctx, &s3.PutBucketPolicyInput{Bucket: &name, ExpectedBucketOwner: &l.Account, Policy: new(l.issuerPolicy().String())}))
	})
	if err != nil {
		return fmt.Errorf("an account that blocks all public buckets cannot have aws.oidc: %w", err)
	}
	put := func(key string, data []byte) error {
		return errorOf(l.s3.PutObject(ctx, &s3.PutObjectInput{Bucket: &name, ExpectedBucketOwner: &l.Account, Key: &key, Body: bytes.NewReader(data), ContentType: new("application/json")}))
	}
	if err := put(discoveryKey, l.discovery()); err != nil {
		return err
	}
	return put(keySetKey, keys)
}
