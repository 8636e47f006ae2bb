// Package s3test serves a bucket of the AWS double on loopback, for tests of the store field.
package s3test

import (
	"context"
	"crypto/rand"
	"net/http/httptest"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/provider/s3store"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/test/awsdouble"
)

// Bucket is the name of the bucket that a Server starts with.
const Bucket = "acme-state"

// Policy has the permissions that docs/metal.md asks for.
const Policy = `{"Version": "2012-10-17", "Statement": [
	{"Effect": "Allow", "Action": ["s3:ListBucket", "s3:ListBucketVersions"], "Resource": "arn:aws:s3:::acme-state"},
	{"Effect": "Allow", "Action": ["s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:DeleteObjectVersion"], "Resource": "arn:aws:s3:::acme-state/*"}]}`

// Server is the double behind an HTTP server.
type Server struct {
	*awsdouble.Cloud
	*httptest.Server
}

// Start starts a server that ends with the test.
func Start(t testing.TB) *Server {
	s := &Server{Cloud: awsdouble.New(t, awsdouble.Options{PageSize: 3})}
	s.Server = httptest.NewServer(s.Cloud)
	t.Cleanup(s.Close)
	admin := s.User("admin")
	_, err := s.connect("", admin).Client.CreateBucket(t.Context(), &s3.CreateBucketInput{
		Bucket: new(Bucket), CreateBucketConfiguration: &types.CreateBucketConfiguration{LocationConstraint: awsdouble.Region},
	})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

// EnableVersioning turns it on for Bucket.
func (s *Server) EnableVersioning(t testing.TB) {
	t.Helper()
	if err := enableVersioning(t.Context(), s.connect("", s.User("admin")), Bucket); err != nil {
		t.Fatal(err)
	}
}

func enableVersioning(ctx context.Context, admin *s3store.Backend, bucket string) error {
	_, err := admin.Client.PutBucketVersioning(ctx, &s3.PutBucketVersioningInput{
		Bucket: &bucket, VersioningConfiguration: &types.VersioningConfiguration{Status: types.BucketVersioningStatusEnabled},
	})
	return err
}

// NewUser returns new credentials that have Policy.
func (s *Server) NewUser() awsdouble.Credentials { return s.User(rand.Text(), Policy) }

// Open returns the store under a prefix, for a new user.
func (s *Server) Open(prefix string) *s3store.Backend { return s.connect(prefix, s.NewUser()) }

func (s *Server) connect(prefix string, user awsdouble.Credentials) *s3store.Backend {
	bucket := spec.Bucket{Name: Bucket, Prefix: prefix, Endpoint: s.URL, Region: awsdouble.Region}
	keys := credentials.NewStaticCredentialsProvider(user.AccessKeyID, user.SecretAccessKey, "")
	return s3store.Connect(bucket, aws.Config{Credentials: keys})
}
