package metal

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/provider/metal/metalnode"
	"github.com/drover-project/drover/internal/store"
	"github.com/drover-project/drover/test/awsdouble"
	"github.com/drover-project/drover/test/s3test"
)

// bucketRig is a rig whose files have a store field. The operator has AWS keys of their own.
type bucketRig struct {
	*rig
	server   *s3test.Server
	operator awsdouble.Credentials
}

func newBucketRig(t *testing.T, names ...string) *bucketRig {
	r := &bucketRig{rig: newRig(t, names...), server: s3test.Start(t)}
	r.store = r.storeURL("prod")
	r.operator = r.server.NewUser()
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": r.operator.AccessKeyID, "AWS_SECRET_ACCESS_KEY": r.operator.SecretAccessKey, "AWS_SESSION_TOKEN": "",
		"AWS_PROFILE": "", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "AWS_EC2_METADATA_DISABLED": "true",
	} {
		t.Setenv(name, value)
	}
	r.setHostKeys(r.server.NewUser())
	return r
}

func (r *bucketRig) storeURL(prefix string) string {
	return fmt.Sprintf("s3://%s/%s?endpoint=%s&region=%s", s3test.Bucket, prefix, r.server.URL, awsdouble.Region)
}

func (r *bucketRig) setHostKeys(user awsdouble.Credentials) {
	r.Setenv(accessKeyVariable, user.AccessKeyID)
	r.Setenv(secretKeyVariable, user.SecretAccessKey)
}

// filesWith lists the files on any host, and the objects in the bucket, that contain text.
func (r *bucketRig) filesWith(text string) (found []string) {
	for name := range r.servers {
		for path, content := range r.disk(name) {
			if strings.Contains(content, text) {
				found = append(found, name+":/"+path)
			}
		}
	}
	for _, key := range r.keys() {
		if data, _, _ := r.server.Object(s3test.Bucket, key); strings.Contains(string(data), text) {
			found = append(found, key)
		}
	}
	slices.Sort(found)
	return found
}

func (r *bucketRig) keys() []string {
	keys, err := r.server.Open("").List(r.Context(), "")
	r.must(err)
	return keys
}

func (r *bucketRig) wantSecretOn(secret string, hosts ...string) {
	r.Helper()
	var want []string
	for _, name := range hosts {
		want = append(want, name+":"+metalnode.BucketAccessPath)
		info, err := os.Stat(filepath.Join(r.servers[name].Root, metalnode.BucketAccessPath))
		if err != nil || info.Mode().Perm() != 0o600 {
			r.Errorf("on %s the file is %v, %v", name, info, err)
		}
	}
	if found := r.filesWith(secret); !slices.Equal(found, want) {
		r.Errorf("the secret is in %v, want %v", found, want)
	}
}

func TestLifecycleWithABucket(t *testing.T) {
	r := newBucketRig(t, "a", "b", "c", "d", "w")
	original := map[string]map[string]string{}
	for name := range r.servers {
		original[name] = r.disk(name)
	}
	_, err := r.plan(r.command("a, b, c", "w"))
	r.must(err)
	if slices.ContainsFunc(r.server.Calls()[1:], func(call awsdouble.Call) bool { return call.Mutating }) {
		t.Error("a plan wrote to the bucket")
	}
	if cluster := r.create("a, b, c", "w"); !cluster.Features.DurableStore {
		t.Error("the final backup would not go to the bucket")
	}
	r.converge(r.command("a, b, c", "w"))
	first := os.Getenv(secretKeyVariable)
	r.wantSecretOn(first, "a", "b", "c")
	r.wantSecretOn(r.operator.SecretAccessKey)
	if _, err := os.Stat(r.servers["a"].Root + "/var/lib/drover/store"); err == nil {
		t.Error("a replica was created")
	}

	// Without drover's variables the operator uses their own keys, and the hosts keep theirs.
	r.setHostKeys(awsdouble.Credentials{})
	r.converge(r.command("a, b, c", "w"))
	r.wantSecretOn(first, "a", "b", "c")

	second := r.server.NewUser()
	r.setHostKeys(second)
	plan, err := r.plan(r.command("a, b, c", "w"))
	r.must(err)
	if shown := fmt.Sprintf("%#v %v", plan.Changes(), plan.Notes); strings.Contains(shown, second.SecretAccessKey) {
		t.Errorf("the plan shows the secret: %s", shown)
	}
	r.converge(r.command("a, b, c", "w"), "update host a", "update host b", "update host c")
	r.wantSecretOn(first)

	// The store needs no majority of the hosts.
	r.wipe("a")
	r.wipe("b")
	r.converge(r.command("a, b, c", "w"), "update host a", "update host b")
	cluster := r.command("a, b, d", "w").Open(r.identity)
	r.must(cluster.Nodes.Add(t.Context(), controlPlane, "", "d"))
	r.must(cluster.Nodes.Remove(t.Context(), r.machine(cluster, "c").ID, true))
	r.wantSecretOn(second.SecretAccessKey, "a", "b", "d")

	want := []string{"prod/other.drover/cluster.json", "prod/shop.drover/kept/shop.tar"}
	for _, key := range want {
		_, err := r.server.Open("").Put(t.Context(), key, nil, store.Always)
		r.must(err)
	}
	r.must(r.down(r.command("a, b, d", "w")))
	if keys := r.keys(); !slices.Equal(keys, want) {
		t.Errorf("the bucket has %v", keys)
	}
	for name := range r.servers {
		if diff := cmp.Diff(original[name], r.disk(name)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestHostsNeverGetTheOperatorsOwnKeys(t *testing.T) {
	r := newBucketRig(t, "a", "b", "c")
	r.create("a", "")
	r.setHostKeys(awsdouble.Credentials{})
	_, err := r.plan(r.command("a, b, c", ""))
	r.wantError(err, "host b", "host c", accessKeyVariable)
	cluster := r.command("a, b, c", "").Open(r.identity)
	r.wantError(cluster.Nodes.Add(t.Context(), controlPlane, "", "b"), accessKeyVariable)

	// A restore resets each control-plane host, and could not install it again.
	r.wantError(cluster.Nodes.Remove(t.Context(), r.machine(cluster, "a").ID, true), accessKeyVariable)
	if !r.machine(cluster, "a").Boot.Done {
		t.Error("the host was reset")
	}
	r.wantSecretOn(r.operator.SecretAccessKey)
}

func TestTheStoreCannotBeAddedChangedOrRemoved(t *testing.T) {
	for name, prefixes := range map[string][2]string{"added": {"", "one"}, "changed": {"one", "two"}, "removed": {"one", ""}} {
		t.Run(name, func(t *testing.T) {
			r := newBucketRig(t, "a", "b", "c", "w")
			use := func(prefix string) {
				r.store = ""
				if prefix != "" {
					r.store = r.storeURL(prefix)
				}
			}
			use(prefixes[0])
			r.create("a, b, c", "w")
			disk, keys := r.disk("a"), r.keys()
			use(prefixes[1])
			const refusal = "cannot be added, changed or removed"
			// Commands ask for orphans when they find no record, and list the machines when they find one.
			_, err := r.command("a, b, c", "w").OrphanedClusterIDs(t.Context())
			r.wantError(err, refusal)
			r.wantError(r.down(r.command("a, b, c", "w")), refusal)
			if name == "removed" {
				_, _, err = store.Lock(t.Context(), r.command("a, b, c", "w").Store(), "up")
				r.wantError(err, refusal, r.storeURL("one/shop.drover/"))
			}
			r.servers["c"].SetDown(true)
			_, err = r.plan(r.command("a, b, c", "w"))
			r.wantError(err, refusal)
			if !cmp.Equal(disk, r.disk("a")) || !slices.Equal(keys, r.keys()) {
				t.Error("a host or the bucket was changed")
			}
		})
	}
}

func TestBadSettingsForTheBucketAreRefused(t *testing.T) {
	r := newBucketRig(t, "a")
	r.store = "s3://" + s3test.Bucket
	t.Setenv("AWS_ENDPOINT_URL", r.server.URL)
	t.Setenv("AWS_REGION", awsdouble.Region)
	command := r.command("a", "")
	if bucket := command.bucket.access.Bucket; bucket.Endpoint != r.server.URL || bucket.Region != awsdouble.Region {
		t.Errorf("the hosts would not use the SDK's settings: %+v", bucket)
	}
	// New makes no request.
	t.Setenv("AWS_ENDPOINT_URL", "ftp://127.0.0.1:9")
	_, err := New(command.file, r.home, false)
	r.wantError(err, "must use https")
	t.Setenv(secretKeyVariable, "")
	_, err = New(command.file, r.home, false)
	r.wantError(err, "set both")
}
