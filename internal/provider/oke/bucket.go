package oke

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/cloudkit"

	"github.com/oracle/oci-go-sdk/v65/objectstorage"

	"github.com/drover-project/drover/internal/store"
)

// bucket is a cluster's store. Its name has the compartment, since a tenancy's buckets share one namespace.
type bucket struct {
	*services
	name, compartment string
	namespace         *cloudkit.Lazy[string]
}

func (b *bucket) Location() string { return "oci://" + b.name }

func (b *bucket) space(ctx context.Context) (*string, error) {
	name, err := b.namespace.Get(ctx)
	return &name, err
}

func (b *bucket) object(ctx context.Context, key string) (out objectstorage.GetObjectResponse, err error) {
	namespace, err := b.space(ctx)
	if err != nil {
		return out, err
	}
	if out, err = b.objects.GetObject(ctx, objectstorage.GetObjectRequest{NamespaceName: namespace, BucketName: &b.name, ObjectName: &key}); unseen(err) {
		return out, store.ErrNotFound
	}
	return out, explain(err)
}

func (b *bucket) Open(ctx context.Context, key string) (io.ReadCloser, error) {
	out, err := b.object(ctx, key)
	return out.Content, err
}

func (b *bucket) Get(ctx context.Context, key string) ([]byte, store.Version, error) {
	out, err := b.object(ctx, key)
	if err != nil {
		return nil, "", err
	}
	defer out.Content.Close()
	data, err := io.ReadAll(out.Content)
	return data, store.Version(value(out.ETag)), err
}

func (b *bucket) Upload(ctx context.Context, key, path string) error {
	// No software is stored here: OKE's images bring their own.
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return done(b.Put(ctx, key, data, store.Always))
}

// rewindable lets the SDK send a body again.
type rewindable struct{ *bytes.Reader }

func (rewindable) Close() error { return nil }

func (b *bucket) Put(ctx context.Context, key string, data []byte, when store.Version) (store.Version, error) {
	namespace, err := b.space(ctx)
	if err != nil {
		return "", err
	} else if !fs.ValidPath(key) {
		return "", fmt.Errorf("%q is not a key of the store", key)
	}
	in := objectstorage.PutObjectRequest{NamespaceName: namespace, BucketName: &b.name, ObjectName: &key, ContentLength: new(int64(len(data)))}
	if when == store.IfAbsent {
		in.IfNoneMatch = new("*")
	} else if when != store.Always {
		in.IfMatch = new(string(when))
	}
	put := func() (objectstorage.PutObjectResponse, error) {
		in.PutObjectBody = rewindable{bytes.NewReader(data)}
		return b.objects.PutObject(ctx, in)
	}
	out, err := put()
	if unseen(err) && in.IfMatch == nil {
		details := objectstorage.CreateBucketDetails{Name: &b.name, CompartmentId: &b.compartment, PublicAccessType: objectstorage.CreateBucketDetailsPublicAccessTypeNopublicaccess}
		if _, err := b.objects.CreateBucket(ctx, objectstorage.CreateBucketRequest{NamespaceName: namespace, CreateBucketDetails: details}); err != nil && !busy(err) {
			return "", fmt.Errorf("creating the bucket %s: %w", b.name, explain(err))
		}
		out, err = put()
	}
	if busy(err) || unseen(err) && in.IfMatch != nil {
		// A write whose answer was lost may have been repeated.
		if stored, version, err := b.Get(ctx, key); err == nil && bytes.Equal(stored, data) {
			return version, nil
		}
		return "", store.ErrConflict
	}
	return store.Version(value(out.ETag)), explain(err)
}

func (b *bucket) Delete(ctx context.Context, key string, when store.Version) error {
	namespace, err := b.space(ctx)
	if err != nil {
		return err
	}
	in := objectstorage.DeleteObjectRequest{NamespaceName: namespace, BucketName: &b.name, ObjectName: &key}
	if when != store.Always {
		in.IfMatch = new(string(when))
	}
	switch _, err = b.objects.DeleteObject(ctx, in); {
	case busy(err), unseen(err) && in.IfMatch != nil:
		return store.ErrConflict
	case unseen(err):
		return nil
	}
	return explain(err)
}

func (b *bucket) List(ctx context.Context, prefix string) ([]string, error) {
	namespace, err := b.space(ctx)
	if err != nil {
		return nil, err
	}
	found, err := pages(func(start *string) ([]objectstorage.ObjectSummary, *string, error) {
		out, err := b.objects.ListObjects(ctx, objectstorage.ListObjectsRequest{NamespaceName: namespace, BucketName: &b.name, Prefix: optional(prefix), Start: start})
		return out.Objects, out.NextStartWith, err
	})
	if unseen(err) || len(found) == 0 && err == nil {
		return nil, nil
	}
	return each(found, func(o objectstorage.ObjectSummary) string { return value(o.Name) }), err
}

// forget takes the record away late, so that nothing is built on what is left, and the lease last.
func (b *bucket) forget(ctx context.Context) error {
	err := store.CheckErasable(ctx, b)
	if err != nil {
		return err
	}
	keys, err := b.List(ctx, "")
	turn := func(key string) int {
		switch {
		case strings.HasPrefix(key, store.LocksPrefix):
			return 2
		case key == store.RecordKey:
			return 1
		}
		return 0
	}
	slices.SortStableFunc(keys, func(a, b string) int { return turn(a) - turn(b) })
	for _, key := range keys {
		if err == nil {
			err = b.Delete(ctx, key, store.Always)
		}
	}
	namespace, spaceErr := b.space(ctx)
	if err = cmp.Or(err, spaceErr); err == nil {
		if err = done(b.objects.DeleteBucket(ctx, objectstorage.DeleteBucketRequest{NamespaceName: namespace, BucketName: &b.name})); unseen(err) {
			return nil
		}
	}
	return err
}

// once makes a call that creates something. Its retry token is stored first, so that a run which
// comes after a crash repeats that call, and makes nothing twice.
func (b *bucket) once(ctx context.Context, name, request string, create func(token *string) error) error {
	if rehearsalOf(ctx) != nil {
		return create(nil)
	}
	key := askedPrefix + name + "/" + request
	token, _, err := b.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) {
		token = []byte(rand.Text())
		_, err = b.Put(ctx, key, token, store.Always)
	}
	if err != nil {
		return err
	}
	// After a refusal nothing was made, and the token would not suit a corrected call.
	if err = create(new(string(token))); err == nil || status(err)/100 == 4 && !passing(err) {
		return cmp.Or(err, b.Delete(ctx, key, store.Always))
	}
	return err
}

const askedPrefix = "asked/"

// dropTokens forgets those that a crash left. Used again after a deletion, one would make nothing.
func (b *bucket) dropTokens(ctx context.Context, name string) error {
	keys, err := b.List(ctx, askedPrefix+name+"/")
	for _, key := range keys {
		err = cmp.Or(err, b.Delete(ctx, key, store.Always))
	}
	return err
}

func (b *bucket) fetchNamespace(ctx context.Context) (string, error) {
	out, err := b.objects.GetNamespace(ctx, objectstorage.GetNamespaceRequest{})
	return value(out.Value), explain(err)
}
