package aws

import (
	"strings"
	"testing"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// The double has neither weights nor warm pools.
func TestAGroupThatDoesNotCountInstancesIsRefused(t *testing.T) {
	weighing := func(weight string) *scalingtypes.MixedInstancesPolicy {
		return &scalingtypes.MixedInstancesPolicy{LaunchTemplate: &scalingtypes.LaunchTemplate{Overrides: []scalingtypes.LaunchTemplateOverrides{{}, {WeightedCapacity: &weight}}}}
	}
	for _, c := range []struct {
		settings scalingtypes.AutoScalingGroup
		want     string
	}{
		{scalingtypes.AutoScalingGroup{MixedInstancesPolicy: weighing("1"), DesiredCapacityType: new("units")}, ""},
		{scalingtypes.AutoScalingGroup{MixedInstancesPolicy: weighing("4")}, "weights"},
		{scalingtypes.AutoScalingGroup{DesiredCapacityType: new("vcpu")}, "weights"},
		{scalingtypes.AutoScalingGroup{WarmPoolConfiguration: &scalingtypes.WarmPoolConfiguration{}}, "warm pool"},
	} {
		if have := (group{AutoScalingGroup: c.settings}).obstacle(); !strings.Contains(have, c.want) || c.want == "" && have != "" {
			t.Errorf("got %q, want %q", have, c.want)
		}
	}
}
