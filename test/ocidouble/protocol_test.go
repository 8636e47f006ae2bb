package ocidouble_test

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	"github.com/oracle/oci-go-sdk/v65/core"
	"github.com/oracle/oci-go-sdk/v65/identity"
	"github.com/oracle/oci-go-sdk/v65/objectstorage"

	"github.com/drover-project/drover/test/ocidouble"
)

func TestIncompleteOrExpiredSignatureIsRejected(t *testing.T) {
	run(t, func(w *fixture) {
		const body = `{"compartmentId": "` + ocidouble.Compartment + `", "cidrBlock": "10.0.0.0/16"}`
		user := must(common.ConfigurationProviderFromFile(must(w.WriteConfig(t.TempDir())), ""))
		post := func(signer common.HTTPRequestSigner, spoil func(*http.Request)) int {
			request := must(http.NewRequest(http.MethodPost, "https://iaas.invalid/20160918/vcns", strings.NewReader(body)))
			request.Header.Set("Date", time.Now().UTC().Format(http.TimeFormat))
			request.Header.Set("Content-Type", "application/json")
			equal(w, signer.Sign(request), nil)
			spoil(request)
			response, err := w.http.Do(request)
			if err != nil {
				w.Fatal(err)
			}
			defer response.Body.Close()
			return response.StatusCode
		}
		signer := common.DefaultRequestSigner(user)
		equal(w, post(signer, func(*http.Request) { time.Sleep(4 * time.Minute) }), http.StatusOK)
		equal(w, post(common.RequestSignerExcludeBody(user), func(*http.Request) {}), http.StatusUnauthorized)
		for name, spoil := range map[string]func(*http.Request){
			"late":        func(*http.Request) { time.Sleep(6 * time.Minute) },
			"unsigned":    func(r *http.Request) { r.Header.Del("Authorization") },
			"other host":  func(r *http.Request) { r.Host = "other.invalid" },
			"other query": func(r *http.Request) { r.URL.RawQuery = "a=b" },
			"other body": func(r *http.Request) {
				r.Body = io.NopCloser(strings.NewReader(strings.Replace(body, "/16", "/17", 1)))
			},
			"other key": func(r *http.Request) {
				r.Header.Set("Authorization", strings.Replace(r.Header.Get("Authorization"), "aaaauser", "aaaaother", 1))
			},
		} {
			if status := post(signer, spoil); status != http.StatusUnauthorized {
				t.Errorf("%s: %d", name, status)
			}
		}
	})
}

func TestRetryTokenCreatesOnceDespiteFaults(t *testing.T) {
	run(t, func(w *fixture) {
		create := func(name string) (core.CreateVcnResponse, error) {
			request := vcnNamed(name)
			request.OpcRetryToken = new("token")
			return w.network.CreateVcn(w.ctx, request)
		}
		for _, fault := range []ocidouble.Fault{
			ocidouble.Throttle, ocidouble.Fail, ocidouble.NotAuthorized, ocidouble.DropBefore, ocidouble.DropAfter,
		} {
			w.remains("")
			w.Inject(func(ocidouble.Call) ocidouble.Fault { return fault })
			equal(w, errOf(create("a")) != nil, true)
		}
		w.remains("Vcn a")
		w.Inject(nil)
		vcn := must(create("a"))
		w.remains("Vcn a")
		var calls []string
		for _, call := range w.Calls() {
			equal(w, call.Action+" "+call.Subject, "CreateVcn a")
			calls = append(calls, call.Error)
		}
		equal(w, strings.Join(calls, ","), "TooManyRequests,InternalServerError,NotAuthorizedOrNotFound,Dropped,Dropped,")
		w.refused(409, "InvalidatedRetryToken", errOf(create("b")))
		settle()
		w.refused(412, "NoEtagMatch", errOf(w.network.DeleteVcn(w.ctx, core.DeleteVcnRequest{VcnId: vcn.Id, IfMatch: vcn.Etag})))
		must(w.network.DeleteVcn(w.ctx, core.DeleteVcnRequest{
			VcnId: vcn.Id, IfMatch: must(w.network.GetVcn(w.ctx, core.GetVcnRequest{VcnId: vcn.Id})).Etag,
		}))
		w.refused(409, "InvalidatedRetryToken", errOf(create("a")))
	})
}

func TestPagesMayBeShortOrEmptyAndListDeletedResources(t *testing.T) {
	run(t, func(w *fixture) {
		must(w.network.DeleteVcn(w.ctx, core.DeleteVcnRequest{VcnId: must(w.network.CreateVcn(w.ctx, vcnNamed("a"))).Id}))
		must(w.network.CreateVcn(w.ctx, vcnNamed("b")))
		settle()
		must(w.network.CreateVcn(w.ctx, vcnNamed("c")))
		seen := ""
		for request := (core.ListVcnsRequest{CompartmentId: compartment}); seen == "" || request.Page != nil; seen += "|" {
			page := must(w.network.ListVcns(w.ctx, request))
			for _, vcn := range page.Items {
				seen += " " + string(vcn.LifecycleState)
			}
			request.Page = page.OpcNextPage
		}
		equal(w, seen, "| TERMINATED AVAILABLE| PROVISIONING|")
	})
}

func TestTagsAreValidated(t *testing.T) {
	run(t, func(w *fixture) {
		request := vcnNamed("a")
		request.FreeformTags = map[string]string{"a.b": ""}
		w.refused(400, "no dots", errOf(w.network.CreateVcn(w.ctx, request)))
		request.FreeformTags = map[string]string{}
		for _, key := range "abcdefghijk" {
			request.FreeformTags[string(key)] = ""
		}
		w.refused(400, "at most 10", errOf(w.network.CreateVcn(w.ctx, request)))
		request.FreeformTags, request.DefinedTags = nil, map[string]map[string]any{"ns": {"key": "v"}}
		id := must(w.identity.CreateTagNamespace(w.ctx, identity.CreateTagNamespaceRequest{
			CreateTagNamespaceDetails: identity.CreateTagNamespaceDetails{CompartmentId: compartment, Name: new("ns"), Description: new("d")},
		})).Id
		w.refused(400, "ns.key", errOf(w.network.CreateVcn(w.ctx, request)))
		must(w.identity.CreateTag(w.ctx, identity.CreateTagRequest{
			TagNamespaceId: id, CreateTagDetails: identity.CreateTagDetails{Name: new("key"), Description: new("d")},
		}))
		vcn := must(w.network.CreateVcn(w.ctx, request))

		cascade := identity.CascadeDeleteTagNamespaceRequest{TagNamespaceId: id}
		w.refused(409, "retired", errOf(w.identity.CascadeDeleteTagNamespace(w.ctx, cascade)))
		must(w.identity.UpdateTagNamespace(w.ctx, identity.UpdateTagNamespaceRequest{
			TagNamespaceId: id, UpdateTagNamespaceDetails: identity.UpdateTagNamespaceDetails{IsRetired: new(true)},
		}))
		must(w.identity.CascadeDeleteTagNamespace(w.ctx, cascade))
		settle()
		equal(w, len(must(w.network.GetVcn(w.ctx, core.GetVcnRequest{VcnId: vcn.Id})).DefinedTags), 0)
		w.remains("Vcn a")
	})
}

func TestDynamicGroupsAndPoliciesAreCheckedAgainstTheirCompartment(t *testing.T) {
	run(t, func(w *fixture) {
		group := func(in string) error {
			return errOf(w.identity.CreateDynamicGroup(w.ctx, identity.CreateDynamicGroupRequest{
				CreateDynamicGroupDetails: identity.CreateDynamicGroupDetails{
					CompartmentId: &in, Name: new("g"), Description: new("d"), MatchingRule: new("tag.ns.key.value = 'v'"),
				},
			}))
		}
		w.refused(400, "tenancy", group(ocidouble.Compartment))
		equal(w, group(ocidouble.Tenancy), nil)
		w.refused(409, "already exists", group(ocidouble.Tenancy))
		policy := func(over string) error {
			return errOf(w.identity.CreatePolicy(w.ctx, identity.CreatePolicyRequest{CreatePolicyDetails: identity.CreatePolicyDetails{
				CompartmentId: compartment, Name: new("p"), Description: new("d"), Statements: []string{"Allow dynamic-group g to {CLUSTER_JOIN} in compartment id " + over},
			}}))
		}
		w.refused(400, "outside", policy(ocidouble.OtherCompartment))
		equal(w, policy(ocidouble.Compartment), nil)
		equal(w, len(must(w.identity.ListAvailabilityDomains(w.ctx, identity.ListAvailabilityDomainsRequest{
			CompartmentId: compartment,
		})).Items), 3)
		equal(w, *must(w.identity.ListRegionSubscriptions(w.ctx, identity.ListRegionSubscriptionsRequest{
			TenancyId: new(ocidouble.Tenancy),
		})).Items[0].RegionName, ocidouble.Region)
		w.remains("DynamicGroup g, Policy p")
	})
}

func TestObjectWritesAreConditional(t *testing.T) {
	run(t, func(w *fixture) {
		space, bucket := must(w.storage.GetNamespace(w.ctx, objectstorage.GetNamespaceRequest{})).Value, new("b")
		put := func(name, text string, ifMatch, ifNoneMatch *string) (objectstorage.PutObjectResponse, error) {
			return w.storage.PutObject(w.ctx, objectstorage.PutObjectRequest{
				NamespaceName: space, BucketName: bucket, ObjectName: &name, IfMatch: ifMatch, IfNoneMatch: ifNoneMatch,
				PutObjectBody: io.NopCloser(strings.NewReader(text)), ContentLength: new(int64(len(text))),
			})
		}
		w.refused(404, "BucketNotFound", errOf(put("c/1", "a", nil, nil)))
		must(w.storage.CreateBucket(w.ctx, objectstorage.CreateBucketRequest{
			NamespaceName: space, CreateBucketDetails: objectstorage.CreateBucketDetails{Name: bucket, CompartmentId: compartment},
		}))
		first := must(put("c/1", "a", nil, new("*")))
		w.refused(412, "IfNoneMatchFailed", errOf(put("c/1", "b", nil, new("*"))))
		second := must(put("c/1", "b", first.ETag, nil))
		w.refused(412, "IfMatchFailed", errOf(put("c/1", "c", first.ETag, nil)))
		got := must(w.storage.GetObject(w.ctx, objectstorage.GetObjectRequest{NamespaceName: space, BucketName: bucket, ObjectName: new("c/1")}))
		equal(w, string(must(io.ReadAll(got.Content)))+*got.ETag, "b"+*second.ETag)
		for _, name := range []string{"a", "c/2", "c/3"} {
			must(put(name, "x", nil, nil))
		}
		list := must(w.storage.ListObjects(w.ctx, objectstorage.ListObjectsRequest{NamespaceName: space, BucketName: bucket, Prefix: new("c/")}))
		equal(w, *list.Objects[0].Name+" "+*list.NextStartWith, "c/1 c/3")
		must(w.storage.DeleteObject(w.ctx, objectstorage.DeleteObjectRequest{
			NamespaceName: space, BucketName: bucket, ObjectName: new("c/1"), IfMatch: second.ETag,
		}))
		w.refused(409, "BucketNotEmpty", errOf(w.storage.DeleteBucket(w.ctx, objectstorage.DeleteBucketRequest{NamespaceName: space, BucketName: bucket})))
		w.remains("Bucket b, Object b/a, Object b/c/2, Object b/c/3")
	})
}
