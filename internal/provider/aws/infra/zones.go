package infra

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// zonePreference is what decides a new cluster's zones. Its zero value prefers the first ones.
type zonePreference struct {
	offerings awsapi.Offerings
	// control and others are the machines of the control plane and etcd, and of the pools and the bastion.
	control, others []awsconfig.Instance
	// existing are the zones of subnets that an export, or a run whose store is lost, has already made.
	existing []string
}

// readZonePreference leaves out what it cannot read. The plan's checks then say so.
func (a *Account) readZonePreference(ctx context.Context) (p zonePreference) {
	for _, instance := range a.File.ControlInstances() {
		p.control = append(p.control, awsconfig.InstanceOf(instance))
	}
	for _, pool := range a.File.Pools {
		p.others = append(p.others, pool.Instance)
	}
	if bastion := a.File.OnAWS().Bastion; bastion != nil {
		p.others = append(p.others, bastion.Instance())
	}
	if a.File.EKS != nil {
		p.control = nil
	}
	var types []string
	for _, instance := range slices.Concat(p.control, p.others) {
		types = append(types, instance.Types()...)
	}
	var reading sync.WaitGroup
	reading.Go(func() { p.offerings, _ = a.Offerings(ctx, types) })
	subnets, _ := a.Subnets(ctx, awsapi.Filter("tag:"+awsapi.NameTag, a.File.Name))
	reading.Wait()
	for slot := range maxZones {
		inSlot := func(s ec2types.Subnet) bool {
			return awsapi.FromEC2(s.Tags)[awsapi.ResourceTag] == fmt.Sprint("private-", slot+1)
		}
		if subnet, exists := cloudkit.First(subnets, inSlot); exists {
			p.existing = append(p.existing, cloudkit.Deref(subnet.AvailabilityZone))
		}
	}
	return p
}

// choose takes the zones in order of their names. It gives every group a zone if it can, and then spreads the
// control plane, and then the pools.
func (p zonePreference) choose(usable []string) (chosen []string) {
	count := min(maxZones, len(usable))
	if len(p.existing) == count {
		return p.existing
	}
	served := func(instances []awsconfig.Instance, zones ...string) int {
		return len(cloudkit.Filter(instances, func(instance awsconfig.Instance) bool {
			offers := func(zone string) bool { return p.offerings.Count(zone, instance.Types()) > 0 }
			return len(instance.Zones) == 0 && slices.ContainsFunc(zones, offers)
		}))
	}
	// A pool may rely on the first zones being the default.
	chosen = cloudkit.Filter(usable[:count], func(zone string) bool {
		return slices.ContainsFunc(p.others, func(instance awsconfig.Instance) bool { return slices.Contains(instance.Zones, zone) })
	})
	all := slices.Concat(p.control, p.others)
	for len(chosen) < count {
		best := slices.MaxFunc(cloudkit.Without(usable, chosen), func(a, b string) int {
			return cmp.Or(
				cmp.Compare(served(all, append([]string{a}, chosen...)...), served(all, append([]string{b}, chosen...)...)),
				cmp.Compare(served(p.control, a), served(p.control, b)), cmp.Compare(served(p.others, a), served(p.others, b)))
		})
		chosen = append(chosen, best)
	}
	slices.Sort(chosen)
	return chosen
}
