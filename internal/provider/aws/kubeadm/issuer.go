package kubeadm

import (
	"bytes"
	"context"
	"crypto/rsa"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math/big"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// IAM fetches the public key of service account tokens from the issuer's URL. That is a bucket of
// its own, so that the store never has a public policy.

const (
	discoveryKey = ".well-known/openid-configuration"
	keySetKey    = "openid/v1/jwks"
)

func issuerBucket(n awsapi.Names) string { return "drover-" + n.ID + "-oidc" }
func issuerURL(n awsapi.Names) string    { return "https://" + n.BucketHost(issuerBucket(n)) }

type issuerState struct {
	exists bool
	keySet []byte
	tags   cloudkit.Tags
}

// issuer is the public bucket with the OIDC discovery document and the key set.
type issuer struct {
	*infra.Stack
	bucket, owner *string
}

// addIssuer returns IAM's OIDC provider for it.
func addIssuer(s *infra.Stack) cloudkit.Dependency {
	i := issuer{s, new(issuerBucket(s.Names)), &s.Account}
	bucket := infra.Add(s, &cloudkit.Resource[issuerState]{
		Description: resource.Description{Kind: "bucket", Name: "oidc", Purpose: "two public documents that name the key of service account tokens"},
		Wanted:      s.Settings.OIDC, Find: i.find, Fixes: i.fixes, Settings: i.settings, Delete: i.delete,
		Create: func(ctx context.Context) (issuerState, error) {
			return issuerState{}, s.Bucket.Create(ctx, *i.bucket)
		},
	}, infra.Terraform[issuerState]{Declare: i.declare, Fixes: func(state issuerState) []cloudkit.Fix {
		if s.Placeholder {
			// There is no key until there is a store.
			return nil
		}
		return i.fixes(state)
	}})
	return s.AddOIDCProvider(infra.OIDCIssuer{
		Resource:   bucket,
		URL:        func(context.Context) (string, error) { return issuerURL(s.Names), nil },
		ExportedAs: func(x *infra.Export) *tf.Block { return x.Declared("aws_s3_object", "oidc_discovery") },
	})
}

func (i issuer) policy() iampolicy.Document {
	return iampolicy.PublicRead(i.Names, *i.bucket, discoveryKey, keySetKey)
}

func (i issuer) discovery() []byte {
	url := issuerURL(i.Names)
	return fmt.Appendf(nil, `{"issuer": %q, "jwks_uri": %q, "response_types_supported": ["id_token"], "subject_types_supported": ["public"], `+
		`"id_token_signing_alg_values_supported": ["RS256"], "claims_supported": ["sub", "iss"]}`, url, url+"/"+keySetKey)
}

// keySet gives the key the id that Kubernetes puts in its tokens.
func (i issuer) keySet() ([]byte, error) {
	block, _ := pem.Decode([]byte(i.Inputs.Keys.ServiceAccount))
	parsed, err := x509.ParsePKIXPublicKey(cloudkit.Deref(block).Bytes)
	key, isRSA := parsed.(*rsa.PublicKey)
	if !isRSA {
		return nil, errors.Join(errors.New("the service account key is not RSA"), err)
	}
	id, encode := sha256.Sum256(block.Bytes), base64.RawURLEncoding.EncodeToString
	return fmt.Appendf(nil, `{"keys":[{"use":"sig","kty":"RSA","kid":%q,"alg":"RS256","n":%q,"e":%q}]}`,
		encode(id[:]), encode(key.N.Bytes()), encode(big.NewInt(int64(key.E)).Bytes())), nil
}

func (i issuer) find(ctx context.Context) (state issuerState, exists bool, err error) {
	state.tags, state.exists, err = i.BucketTags(ctx, *i.bucket)
	if err != nil || !state.exists {
		return state, false, err
	}
	out, err := i.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: i.bucket, ExpectedBucketOwner: i.owner, Key: new(keySetKey)})
	if err == nil {
		defer out.Body.Close()
		state.keySet, err = io.ReadAll(out.Body)
	}
	return state, true, awsapi.IgnoreNotFound(err)
}

func (i issuer) fixes(state issuerState) []cloudkit.Fix {
	keySet, err := i.keySet()
	publish := cloudkit.FixIf(err != nil || !bytes.Equal(keySet, state.keySet), "publish the key", i.publish)
	return append(publish, i.BucketTagFixes(*i.bucket, i.TagsFor("oidc"), state.tags)...)
}

// publish writes the key set last, because that shows that the rest is done.
func (i issuer) publish(ctx context.Context) error {
	keySet, err := i.keySet()
	if err != nil {
		return err
	}
	block := &s3types.PublicAccessBlockConfiguration{
		BlockPublicAcls: new(true), IgnorePublicAcls: new(true), BlockPublicPolicy: new(false), RestrictPublicBuckets: new(false),
	}
	access := &s3.PutPublicAccessBlockInput{Bucket: i.bucket, ExpectedBucketOwner: i.owner, PublicAccessBlockConfiguration: block}
	if _, err := i.S3.PutPublicAccessBlock(ctx, access); err != nil {
		return err
	}
	// The previous public access block stays in effect for a while.
	policy := &s3.PutBucketPolicyInput{Bucket: i.bucket, ExpectedBucketOwner: i.owner, Policy: new(i.policy().String())}
	whileBlocked := cloudkit.Retry.WithTimeout(30 * time.Second).If(func(err error) bool { return awsapi.HasCode(err, "AccessDenied") })
	if err := whileBlocked.Do(ctx, func() error { return cloudkit.Err(i.S3.PutBucketPolicy(ctx, policy)) }); err != nil {
		return fmt.Errorf("an account that blocks all public buckets cannot have aws.oidc: %w", err)
	}
	put := func(key string, data []byte) error {
		return cloudkit.Err(i.S3.PutObject(ctx, &s3.PutObjectInput{
			Bucket: i.bucket, ExpectedBucketOwner: i.owner, Key: &key, Body: bytes.NewReader(data), ContentType: new("application/json"),
		}))
	}
	if err := put(discoveryKey, i.discovery()); err != nil {
		return err
	}
	return put(keySetKey, keySet)
}

func (i issuer) delete(ctx context.Context, _ issuerState) error {
	for _, key := range []string{keySetKey, discoveryKey} {
		_, err := i.S3.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: i.bucket, ExpectedBucketOwner: i.owner, Key: &key})
		if awsapi.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return awsapi.IgnoreNotFound(cloudkit.Err(i.S3.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: i.bucket, ExpectedBucketOwner: i.owner})))
}

func (i issuer) declare(x *infra.Export, state issuerState) {
	name, published := *i.bucket, state.keySet != nil
	bucket := x.Resource("aws_s3_bucket", "oidc", infra.ImportID(state.exists, name)).
		Set("bucket", tf.String(name)).Set("tags", tf.Map(i.TagsFor("oidc"))).Ref("id")
	access := x.Resource("aws_s3_bucket_public_access_block", "oidc", infra.ImportID(published, name)).Set("bucket", bucket).
		Set("block_public_acls", tf.Bool(true)).Set("ignore_public_acls", tf.Bool(true)).
		Set("block_public_policy", tf.Bool(false)).Set("restrict_public_buckets", tf.Bool(false))
	policy := x.Resource("aws_s3_bucket_policy", "oidc", infra.ImportID(published, name)).
		Set("bucket", bucket).Set("policy", x.Policy(i.policy())).DependsOn(access)
	keySet, err := i.keySet()
	object := func(title, key string, content []byte) *tf.Block {
		b := x.Resource("aws_s3_object", title, infra.ImportID(published, name+"/"+key)).Set("bucket", bucket).Set("key", tf.String(key)).
			Set("content_type", tf.String("application/json")).Set("content", tf.String(string(content)))
		if published && bytes.Equal(keySet, state.keySet) {
			b.Ignore("content", "force_destroy").Comment("An import cannot read these.")
		}
		return b
	}
	object("oidc_discovery", discoveryKey, i.discovery()).DependsOn(policy)
	if !i.Placeholder {
		x.Fail(err)
		object("oidc_keys", keySetKey, keySet).Comment("The public half of the key that signs service account tokens.")
	}
}
