package asg

import (
	"strings"
	"testing"

	scalingtypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
)

// The double has neither weights nor warm pools.
func TestAGroupThatDoesNotCountInstancesIsRefused(t *testing.T) {
	weighing := func(weight string) *scalingtypes.MixedInstancesPolicy {
		return &scalingtypes.MixedInstancesPolicy{
			LaunchTemplate: &scalingtypes.LaunchTemplate{Overrides: []scalingtypes.LaunchTemplateOverrides{{}, {WeightedCapacity: &weight}}},
		}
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
		err := CheckRollable(awsapi.Group{AutoScalingGroup: c.settings})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}
