package aws_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
)

const (
	userBucket = "acme-state"
	userPrefix = "prod/shop.drover/"
	storeField = "\nstore: s3://acme-state/prod"
	// neighborKey belongs to another cluster in the same bucket.
	neighborKey = "prod/other.drover/public/settings.json"
)

func (r *rig) createUserBucket() *s3.Client {
	client := s3.NewFromConfig(r.admin())
	location := &s3types.CreateBucketConfiguration{LocationConstraint: awsdouble.Region}
	got(client.CreateBucket(r.ctx, &s3.CreateBucketInput{Bucket: new(userBucket), CreateBucketConfiguration: location}))(r)
	got(client.PutObject(r.ctx, &s3.PutObjectInput{Bucket: new(userBucket), Key: new(neighborKey), Body: strings.NewReader("{}")}))(r)
	return client
}

func (r *rig) userBucketKeys() (keys []string) {
	pages := s3.NewListObjectsV2Paginator(s3.NewFromConfig(r.admin()), &s3.ListObjectsV2Input{Bucket: new(userBucket)})
	for pages.HasMorePages() {
		for _, object := range got(pages.NextPage(r.ctx))(r).Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys
}

func TestLifecycleInAUsersBucket(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = plain + storeField
		admin := r.createUserBucket()
		before := r.Remains()
		r.ResetCalls()
		r.plan(file)
		r.wroteNothing()
		r.up(file)
		r.must(r.tryUp(file+"\ntags: {team: web}", cluster.Options{}))
		if _, key, found := r.Object(userBucket, userPrefix+"keys/cluster.json"); !found || key == "" {
			t.Errorf("the cluster's keys: found %t, KMS key %q", found, key)
		}
		if slices.ContainsFunc(r.Remains(), func(resource string) bool { return strings.Contains(resource, bucket) }) {
			t.Error("drover created a bucket of its own")
		}
		_, err := admin.GetBucketTagging(r.ctx, &s3.GetBucketTaggingInput{Bucket: new(userBucket)})
		r.fails(err, "NoSuchTagSet")
		r.user = r.userWithPolicy("reader", r.file(file))
		r.plan(file)

		// An administrator could delete the bucket.
		r.user = r.User("admin")
		r.down(file, before...)
		if keys := r.userBucketKeys(); !slices.Equal(keys, []string{neighborKey}) {
			t.Errorf("the bucket has %v", keys)
		}
	})
}

func TestDownLeavesOnlyTheFinalBackupInAUsersBucket(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file, backup = plain + storeField, store.FinalBackupPrefix + "shop.tar"
		r.createUserBucket()
		r.up(file)
		got(r.cluster(file).Provider.Store().Put(r.ctx, backup, []byte("backup"), store.Always))(r)
		got(r.tryDown(file))(r)
		if keys := r.userBucketKeys(); !slices.Equal(keys, []string{neighborKey, userPrefix + backup}) {
			t.Errorf("the bucket has %v", keys)
		}
		if _, _, err := r.cluster(file).Provider.Store().Get(r.ctx, backup); err != nil {
			t.Errorf("the backup cannot be decrypted: %v", err)
		}
	})
}

func TestMachinesReachOnlyTheirPartOfAUsersBucket(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		const file = plain + storeField
		r.createUserBucket()
		r.up(file)
		access := r.cluster(file).Provider.Open(r.record().Identity).BootAccess()
		want := []string{"acme-state/prod/shop.drover", "acme-state.s3.eu-west-1.amazonaws.com/prod/shop.drover", ""}
		if !slices.Equal(access.Fetch[len(access.Fetch)-3:], want) {
			t.Errorf("the agent is fetched from %q", access.Fetch[3:])
		}
		for pool, readsKeys := range map[string]bool{"web": false, "control-plane": true} {
			instance := r.instances(pool)[0]
			backend := r.platformIn(access.ClusterRef, instance).Store
			_, _, err := backend.Get(r.ctx, store.SettingsKey)
			r.must(err)
			_, _, keysErr := backend.Get(r.ctx, "keys/cluster.json")
			_, _, missingErr := backend.Get(r.ctx, boot.ImagesKey)
			_, putErr := backend.Put(r.ctx, store.ControlPrefix+"a", nil, store.Always)
			if (keysErr == nil) != readsKeys || (putErr == nil) != readsKeys || !errors.Is(missingErr, store.ErrNotFound) {
				t.Errorf("%s: keys %v, put %v, a missing object %v", pool, keysErr, putErr, missingErr)
			}
			other := access.ClusterRef
			other.StorePrefix = "prod/other.drover/"
			neighbor := r.platformIn(other, instance).Store
			_, _, getErr := neighbor.Get(r.ctx, store.SettingsKey)
			_, listErr := neighbor.List(r.ctx, "")
			if !errors.Is(getErr, nodegroup.ErrDenied) || !errors.Is(listErr, nodegroup.ErrDenied) {
				t.Errorf("%s, in another cluster's prefix: get %v, list %v", pool, getErr, listErr)
			}
		}
	})
}

func TestABucketWithADotInItsNameIsFetchedByPath(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		fetch := r.cluster(plain + "\nstore: s3://state.example").Provider.Open(provider.Identity{}).BootAccess().Fetch
		if got := fetch[len(fetch)-2]; got != "s3.eu-west-1.amazonaws.com/state.example/shop.drover" {
			t.Errorf("the agent is fetched from %s", got)
		}
	})
}

func TestTheStoreCannotBeAddedChangedOrRemoved(t *testing.T) {
	for name, fields := range map[string][2]string{
		"added": {"", storeField}, "changed": {storeField, storeField + "2"}, "removed": {storeField, ""},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, slowCloud, func(r *rig) {
				r.createUserBucket()
				r.up(plain + fields[0])
				r.user = r.User("admin")
				r.ResetCalls()
				r.fails(r.tryUp(plain+fields[1], cluster.Options{}), "cannot be added, changed or removed")
				_, err := r.tryDown(plain + fields[1])
				r.fails(err, "cannot be added, changed or removed")
				r.wroteNothing()
			})
		})
	}
}

func TestACopyOfTheStoreIsRefused(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		r.createUserBucket()
		r.up(plain)
		record, _, _ := r.Object(bucket, store.RecordKey)
		got(r.cluster(plain+storeField).Provider.Store().Put(r.ctx, store.RecordKey, record, store.Always))(r)
		r.fails(r.tryUp(plain+storeField, cluster.Options{}), "a bucket that drover created", "cannot be added")
	})
}

func TestAnUnusableBucketIsRefusedBeforeAnythingIsCreated(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		r.user = r.User("admin")
		r.fails(r.tryUp(plain+storeField, cluster.Options{}), "the bucket acme-state does not exist")
		r.ForeignBucket(userBucket)
		r.fails(r.tryUp(plain+storeField, cluster.Options{}), "another account's")
		r.wroteNothing()
	})
}

func TestAStoreThatMachinesCouldNotUseIsRefused(t *testing.T) {
	for _, c := range []struct{ target, query, want string }{
		{"aws", "?endpoint=https://s3.example.com", "cannot have an endpoint"},
		{"aws", "?region=us-east-1", "must be in the cluster's region"},
		{"eks", "", "drover chooses where the store is"},
	} {
		const header = "apiVersion: drover/v1\nkind: Cluster\nname: shop\napi: {private: true}\n"
		_, err := spectest.Read("cluster.yaml", strings.NewReader(header+c.target+": {region: eu-west-1}"+storeField+c.query))
		if !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%s %s: got %v", c.target, c.query, err)
		}
	}
}

func TestAClusterInAUsersBucketIsExportedWithoutIt(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) {
		r.createUserBucket()
		r.up(plain + storeField)
		text := r.export(plain + storeField).text
		if !strings.Contains(text, "acme-state/prod/shop.drover/public/*") || strings.Contains(text, `"aws_s3_bucket"`) {
			t.Errorf("the export is:\n%s", text)
		}
	})
}
