package aws

import (
	"reflect"
	"slices"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
)

func hasOwnRole(pool spec.Pool) bool { return len(awsconfig.PoolOf(pool).Policies) > 0 }

func bastionOf(file *awsconfig.File) *provider.Bastion {
	if file.OnAWS().Bastion == nil {
		return nil
	}
	return &provider.Bastion{Path: "aws.bastion", Instance: spec.InstanceOf(file.AWS.Bastion.Instance())}
}

// validateSpot refuses what would make Auto Scaling replace machines by itself, with no canary.
func (s *site) validateSpot(c provider.PoolChange) spec.Problems {
	changed := c.Old != nil && c.New != nil && !reflect.DeepEqual(awsconfig.InstanceOf(c.Old.Instance).Spot, awsconfig.InstanceOf(c.New.Instance).Spot)
	if !changed || !c.HasMachines || c.AppliedExternally {
		return nil
	}
	return spec.Problems{s.file.Problem("pools."+c.Name+".spot",
		"spot cannot change while pool %s has machines, since AWS would replace them outside a roll: rename the pool, and its pods move to the new one", c.Name)}
}

func (s eksSite) validateChange(c provider.PoolChange) (problems spec.Problems) {
	newManaged := !c.Exists && c.New != nil && awsconfig.InstanceOf(c.New.Instance).Managed
	if newManaged && component.Compare(c.New.Version, c.NextVersion) < 0 {
		problems = append(problems, s.file.Problem("pools."+c.Name,
			"a new managed pool must have the control plane's version: set `kubernetes: %s`", c.NextVersion))
	}
	if c.Old == nil {
		return problems
	}
	skewed := c.OldestVersion != "" && (c.OldestVersion != c.RunningVersion || c.NewestVersion != c.RunningVersion)
	if awsconfig.InstanceOf(c.Old.Instance).Managed && c.Upgrading && skewed {
		problems = append(problems, s.file.Problem("kubernetes",
			"the cloud upgrades a cluster only once its managed pools run %s too, and pool %s runs %s: run `drover up` with %[1]s first",
			c.RunningVersion, c.Name, c.OldestVersion))
	}
	if c.New == nil {
		return problems
	}
	err := checkTemplateChange(c.Old.MachineTemplate, c.New.MachineTemplate)
	if err == nil && awsconfig.InstanceOf(c.Old.Instance).Managed && c.Old.Arch != c.New.Arch {
		err = fieldError("machine", "a managed pool cannot change its architecture, or whether it has GPUs")
	}
	return slices.Concat(problems, provider.NeedsNewPool(s.file.Cluster, c.Name, err), s.validateSpot(c))
}
