package kubeadm

import (
	"context"
	"fmt"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// lateConsoles warns of the machines that `up` may log in to whose host key shows late. Only Nitro has a live console.
func (c *Cluster) lateConsoles(ctx context.Context, destroy bool) (warnings []string, _ error) {
	if destroy {
		return nil, nil
	}
	instances := map[string]awsconfig.Instance{}
	for key, instance := range c.File.ControlInstances() {
		instances[key] = awsconfig.InstanceOf(instance)
	}
	if c.Settings.Bastion != nil {
		instances["aws.bastion"] = c.Settings.Bastion.Instance()
	}
	for _, key := range cloudkit.SortedKeys(instances) {
		types, _ := c.Catalog.InstanceTypes(ctx, instances[key]) // the plan reports that error with its place in the file
		if len(types) > 0 && types[0].Hypervisor == ec2types.InstanceTypeHypervisorXen {
			warnings = append(warnings, fmt.Sprintf("%s.machine: %s is not a Nitro type, so its console, which has its SSH host key, can be 20 minutes late. "+
				"Until then drover cannot log in, nor reach a private API. Choose a newer type.", key, types[0].InstanceType))
		}
	}
	return warnings, nil
}
