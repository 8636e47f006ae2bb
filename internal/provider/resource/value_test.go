package resource_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/drover-project/drover/internal/provider/resource"
)

func TestCompareIgnoresOrderAndRepeats(t *testing.T) {
	current := append(resource.Settings("zones", "a", "b", "c"), resource.Settings("size", "1")...)
	wanted := append(resource.Settings("size", "2"), resource.Settings("zones", "d", "c", "d")...)
	want := []resource.Value{{Name: "size", Old: "1", New: "2"}, {Name: "zones", Old: "a"}, {Name: "zones", Old: "b"}, {Name: "zones", New: "d"}}
	if diff := cmp.Diff(want, resource.Compare(current, wanted)); diff != "" {
		t.Error(diff)
	}
}

func TestWhatOpensTooMuchHasAWarning(t *testing.T) {
	for warning, texts := range map[string][]string{
		resource.OpenToAll:  {"tcp 22 from 0.0.0.0/0", "::/0", "10.0.0.0/8, 0.0.0.0/0", "LoadBalancer for port 80 from anyone"},
		resource.OpenToMany: {"128.0.0.0/1", "2000::/3"},
		resource.Administrator: {
			"arn:aws-cn:iam::aws:policy/AdministratorAccess", "arn:aws:iam::aws:policy/IAMFullAccess", "cluster-admin", "system:masters",
			"allow * on *", "allow ec2:*, iam:* on *", "allow all but s3:* on *", "Allow group a to manage all-resources in tenancy", "web: * on *",
		},
		"": {
			"10.0.0.0/8", "fc00::/7", "100.0.0.0/16", "allow s3:* on *", "deny * on *", "allow ec2:Describe* on *", "web: get on *",
			"web: * on *.apps", "arn:aws:iam::aws:policy/ReadOnlyAccess", "my-cluster-admin-tool",
		},
	} {
		for _, text := range texts {
			if got := resource.Compare(nil, resource.Grants("a", text))[0].Warning; got != warning {
				t.Errorf("%s: got %q, want %q", text, got, warning)
			}
		}
	}
}
