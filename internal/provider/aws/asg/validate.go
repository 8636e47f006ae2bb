package asg

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/spec"
)

// MaxUserData is EC2's limit, in bytes.
const MaxUserData = 16 << 10

// UserDataLimit says how a group's user data counts against EC2's limit.
type UserDataLimit struct {
	// Margin is room for what is not known yet, such as a new cluster's checksums.
	Margin int
	// Uncompressed is optional, and selects the groups whose user data is not compressed.
	Uncompressed func(provider.GroupConfig) bool
}

// Validate refuses a cluster that would move, and groups that AWS would refuse. It makes no API calls.
func Validate(c *infra.Cluster, groups []provider.GroupConfig, limit UserDataLimit) error {
	problems := c.ValidatePlacement()
	refuse := func(path, format string, args ...any) {
		problems = append(problems, c.File.Problem(path, format, args...))
	}
	for _, group := range groups {
		path := "pools." + group.Name + ".cloudInit"
		if group.Role != nodegroup.Worker {
			path = "controlPlane.apiServer"
		}
		plain, compressed := len(group.UserData)+limit.Margin, len(compress(group.UserData))+limit.Margin
		if limit.Uncompressed != nil && limit.Uncompressed(group) && plain > MaxUserData {
			refuse(path, "the user data of %s would be about %d bytes, and AWS allows %d; have it download what is large", group.Name, plain, MaxUserData)
		} else if compressed > MaxUserData {
			refuse(path, "the user data of %s would be %d bytes after compression (%d before), and AWS allows %d; have it download what is large",
				group.Name, compressed, len(group.UserData), MaxUserData)
		}
		zones := c.Placement().Zones
		for i, zone := range awsconfig.InstanceOf(group.Template.Instance).Zones {
			if c.ExistingVPC == nil && !slices.Contains(zones, zone) {
				refuse(fmt.Sprintf("pools.%s.zones.%d", group.Name, i), "the cluster is not in %s; its zones are %s", zone, strings.Join(zones, ", "))
			}
		}
	}
	if len(problems) > 0 {
		return problems
	}
	return nil
}

// HasOwnRole is for provider.PoolRules.
func HasOwnRole(pool spec.Pool) bool { return awsconfig.PoolOf(pool).HasOwnRole() }

// ValidateSpotChange refuses a change that would make Auto Scaling replace machines by itself, with no canary.
func ValidateSpotChange(file *awsconfig.File, c provider.PoolChange) spec.Problems {
	spot := func(t *provider.PoolTemplate) *awsconfig.Spot { return awsconfig.InstanceOf(t.Instance).Spot }
	changed := c.Old != nil && c.New != nil && !reflect.DeepEqual(spot(c.Old), spot(c.New))
	if !changed || !c.HasMachines || c.AppliedExternally {
		return nil
	}
	return spec.Problems{file.Problem("pools."+c.Name+".spot",
		"spot cannot change while pool %s has machines, since AWS would replace them outside a roll: rename the pool, and its pods move to the new one", c.Name)}
}
