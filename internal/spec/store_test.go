package spec_test

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

func readStore(store string) (*spec.Cluster, error) {
	const file = "apiVersion: drover/v1\nkind: Cluster\nname: shop\nmetal: {}\ncontrolPlane: {hosts: [a]}\nstore: "
	return spectest.Read("cluster.yaml", strings.NewReader(file+store))
}

func TestStoreGivesEachClusterItsOwnDirectory(t *testing.T) {
	for store, want := range map[string]spec.Bucket{
		"s3://acme":          {Name: "acme", Prefix: "shop.drover/"},
		"s3://acme/prod/eu/": {Name: "acme", Prefix: "prod/eu/shop.drover/"},
		"s3://acme/k8s?endpoint=http://10.0.0.5:9000/&region=rack-1": {
			Name: "acme", Prefix: "k8s/shop.drover/", Endpoint: "http://10.0.0.5:9000", Region: "rack-1",
		},
	} {
		cluster, err := readStore(store)
		if err != nil {
			t.Fatal(err)
		}
		if got := cluster.StoreBucket(); *got != want {
			t.Errorf("%s is %+v", store, got)
		}
	}
}

func TestAnInvalidStoreIsRefusedWithoutShowingIt(t *testing.T) {
	for store, want := range map[string]string{
		`""`:                            "write s3://BUCKET/PREFIX",
		"https://acme/hunter2":          "write s3://BUCKET/PREFIX",
		"s3://id:hunter2@acme/prod":     "may not contain credentials",
		"s3://id:hunter2/more@acme":     "write s3://BUCKET/PREFIX",
		"s3://acme?secretKey=hunter2":   "only parameters are endpoint and region",
		"s3://Acme/prod":                "a bucket's name",
		"s3://acme/prod/../hunter2":     "its prefix",
		"s3://acme/prod//eu":            "its prefix",
		"s3://acme/prod/*":              "its prefix",
		"s3://acme/other.drover/public": "may end in .drover",
		"s3://acme?region=a+b":          "its region",

		"s3://acme?endpoint=s3.example.com":                    "must be a URL",
		"s3://acme?endpoint=https://id:hunter2@s3.example.com": "may not contain credentials",
		"s3://acme?endpoint=http://s3.example.com":             "must use https",
		"s3://acme?endpoint=http://203.0.113.7":                "must use https",
	} {
		_, err := readStore(store)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", store, err, want)
		}
	}
}

func TestStoreIsRefusedOnLocal(t *testing.T) {
	_, err := spectest.Read("cluster.yaml", strings.NewReader("apiVersion: drover/v1\nkind: Cluster\nname: shop\nlocal: {}\nstore: s3://acme"))
	if err == nil || !strings.Contains(err.Error(), "drover chooses where the store is") {
		t.Errorf("got %v", err)
	}
}
