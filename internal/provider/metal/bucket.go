package metal

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go/logging"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/spec"
)

const (
	accessKeyVariable = "DROVER_STORE_ACCESS_KEY_ID"
	secretKeyVariable = "DROVER_STORE_SECRET_ACCESS_KEY"
)

// userBucket is the bucket that the file's store field names.
type userBucket struct {
	*s3store.Backend
	// id is the store as the file has it. It is in every host's claim.
	id string
	// access is for the control-plane hosts. Its keys are empty unless drover's own variables are set.
	access metalnode.BucketAccess
}

// openBucket reads the SDK's settings, and makes no request.
func openBucket(file *spec.Cluster, bucket spec.Bucket) (*userBucket, error) {
	b := &userBucket{id: "s3://" + bucket.Name + "/" + bucket.Prefix}
	if bucket.Endpoint+bucket.Region != "" {
		b.id += "?endpoint=" + bucket.Endpoint + "&region=" + bucket.Region
	}
	keyID, secret := os.Getenv(accessKeyVariable), os.Getenv(secretKeyVariable)
	if (keyID == "") != (secret == "") {
		return nil, fmt.Errorf("set both %s and %s, or neither", accessKeyVariable, secretKeyVariable)
	}
	options := []func(*config.LoadOptions) error{config.WithRegion(bucket.Region), config.WithLogger(logging.Nop{})}
	if keyID != "" {
		options = append(options, config.WithCredentialsProvider(credentials.NewStaticCredentialsProvider(keyID, secret, "")))
	}
	loaded, err := config.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return nil, fmt.Errorf("reading the AWS SDK's settings for the store: %w", err)
	}
	// The hosts do not have this machine's settings, so they are told the result.
	bucket.Region = cmp.Or(loaded.Region, "us-east-1")
	bucket.Endpoint = cmp.Or(bucket.Endpoint, aws.ToString(s3.NewFromConfig(loaded).Options().BaseEndpoint))
	if err := spec.CheckStoreEndpoint(bucket.Endpoint); err != nil {
		return nil, file.Problem("store", "the AWS SDK's settings do not suit the store: %v", err)
	}
	b.access = metalnode.BucketAccess{Bucket: bucket, AccessKeyID: keyID, SecretAccessKey: secret}
	b.Backend = s3store.Connect(bucket, loaded)
	b.CheckServer = true
	return b, nil
}

// storeID is empty for the store that the control-plane hosts replicate.
func (p *metalProvider) storeID() string {
	if p.bucket == nil {
		return ""
	}
	return p.bucket.id
}

// checkStoreUnchanged refuses a file that names another store than its hosts use.
func (p *metalProvider) checkStoreUnchanged(hosts []host) error {
	for _, h := range hosts {
		if h.claim.owner() == p.file.Name && h.claim.storeID != p.storeID() {
			return s3store.ChangedError(p.file, cmp.Or(h.claim.storeID, "the control-plane hosts"))
		}
	}
	return nil
}

// checkHostCredentials must pass before a control-plane host is installed, or reset in order to be.
func (p *metalProvider) checkHostCredentials() error {
	if p.bucket == nil || p.bucket.access.AccessKeyID != "" {
		return nil
	}
	return fmt.Errorf("%w: a control-plane host needs credentials for the store, and never gets your own AWS keys; set %s and %s",
		nodegroup.ErrDenied, accessKeyVariable, secretKeyVariable)
}

// hasStaleAccess reports whether a control-plane host has other credentials than the environment.
func (p *metalProvider) hasStaleAccess(h host) bool {
	if p.bucket == nil || p.bucket.access.AccessKeyID == "" || h.member.Role != nodegroup.ControlPlane {
		return false
	}
	text, _ := json.Marshal(p.bucket.access) // cannot fail for this type
	return h.bucketAccessSum != fmt.Sprintf("%x", sha256.Sum256(append(text, '\n')))
}

// script writes the credentials to a file that only root can read.
func (b *userBucket) script() string {
	return writeJSONScript(scriptPath(metalnode.BucketAccessPath), b.access)
}
