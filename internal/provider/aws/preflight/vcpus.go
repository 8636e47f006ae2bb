package preflight

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// A family is the instance types that share an on-demand and a spot quota.
type family struct {
	name           string
	prefixes       []string
	onDemand, spot string
}

// families are in the order in which to try their prefixes. Macs run on dedicated hosts, and have no such quota.
var families = []family{
	{"Mac", []string{"mac"}, "", ""},
	{"DL", []string{"dl"}, "L-6E869C2A", "L-85EED4F7"},
	{"HPC", []string{"hpc"}, "L-F7808C92", ""},
	{"Inf", []string{"inf"}, "L-1945791B", "L-B5D1601B"},
	{"Trn", []string{"trn"}, "L-2C3B7624", "L-6B0D517C"},
	{"G and VT", []string{"g", "vt"}, "L-DB2E81BA", "L-3819A6DF"},
	{"F", []string{"f"}, "L-74FC7D96", "L-88CF9481"},
	{"P", []string{"p"}, "L-417A185B", "L-7212CCBC"},
	{"X", []string{"x"}, "L-7295265B", "L-E3A00192"},
	{"High Memory", []string{"u"}, "L-43DA4232", ""},
	{"standard", []string{"a", "c", "d", "h", "i", "m", "r", "t", "z"}, "L-1216C47A", "L-34B43A08"},
}

// A purchase is an instance type in one market.
type purchase struct {
	machine string
	spot    bool
}

// quota has no code if none is known.
func (p purchase) quota() quota {
	found, _ := cloudkit.First(families, func(f family) bool {
		return slices.ContainsFunc(f.prefixes, func(prefix string) bool { return strings.HasPrefix(p.machine, prefix) })
	})
	if p.spot {
		return quota{"ec2", found.spot, "vCPUs of " + found.name + " spot instances"}
	}
	return quota{"ec2", found.onDemand, "vCPUs of " + found.name + " on-demand instances"}
}

// isSpot reports whether a group's nth machine is a spot instance. Auto Scaling rounds the on-demand share up.
func (g group) isSpot(n int) bool {
	mix := g.instance.Spot
	if mix == nil || n < mix.OnDemandBase {
		return false
	}
	onDemand := func(count int) int { return (count*mix.OnDemandPercent + 99) / 100 }
	return onDemand(n-mix.OnDemandBase+1) == onDemand(n-mix.OnDemandBase)
}

func (g group) quotas() (quotas []quota) {
	for n := range g.Max + g.Surge + 1 {
		if q := (purchase{g.instance.Machine, g.isSpot(n)}).quota(); q.code != "" && !slices.Contains(quotas, q) {
			quotas = append(quotas, q)
		}
	}
	return quotas
}

// accountUsage is the instances of the whole region that count against vCPU quotas.
type accountUsage struct {
	instances map[string]purchase
	types     map[string]ec2types.InstanceTypeInfo
}

func checkVCPUs(ctx context.Context, c *checker) error {
	var quotas []quota
	for _, g := range c.growing() {
		quotas = append(quotas, cloudkit.Without(g.quotas(), quotas)...)
	}
	if len(quotas) == 0 {
		return nil
	}
	var running accountUsage
	limits := make([]int, len(quotas))
	reads := []func(context.Context) error{cloudkit.Into(&running, c.readAccountUsage)}
	for i, q := range quotas {
		reads = append(reads, cloudkit.Into(&limits[i], func(ctx context.Context) (int, error) { return c.readQuota(ctx, q) }))
	}
	if err := cloudkit.Concurrently(ctx, reads...); err != nil {
		return err
	}
	for i, q := range quotas {
		c.compareVCPUs(q, limits[i], running)
	}
	return nil
}

func (c *checker) compareVCPUs(q quota, limit int, running accountUsage) {
	used := 0
	for _, instance := range running.instances {
		used += running.vCPUs(instance, q)
	}
	d := running.meter(q).demandOf(c.groups)
	state := fmt.Sprintf("the account's quota in %s is %d, of which %d are in use", c.Region, limit, used)
	switch free := max(0, limit-used); {
	case d.certain > free:
		c.lack("this needs %d more %s, and %s: %s, or %s",
			d.certain, q.what, state, d.smallerRun(c.groups), q.remedy(c.Region, used+d.toRoll))
	case d.peak > free:
		c.warn("this may need %d more %s at once, and %s: %s", d.peak, q.what, state, q.remedy(c.Region, used+d.toRoll))
	case d.toScale > free && d.toScale > d.toRoll:
		c.warn("the pools' maximums need %d more %s, and %s: %s", d.toScale, q.what, state, q.remedy(c.Region, used+d.toScale))
	case d.toRoll > free:
		c.warn("this fits, but a later roll needs %d %s in all, and the account's quota in %s is %d: %s",
			used+d.toRoll, q.what, c.Region, limit, q.remedy(c.Region, used+d.toRoll))
	}
}

// vCPUs is how much of a quota an instance takes. Fewer cores in its CPU options do not lower that.
func (u accountUsage) vCPUs(instance purchase, q quota) int {
	if instance.quota() != q {
		return 0
	}
	return int(cloudkit.Deref(cloudkit.Deref(u.types[instance.machine].VCpuInfo).DefaultVCpus))
}

func (u accountUsage) meter(q quota) meter {
	return meter{
		next: func(g group, n int) (least, likely int) {
			each := cloudkit.Map(g.instance.Types(), func(machine string) int { return u.vCPUs(purchase{machine, g.isSpot(n)}, q) })
			// A reservation has taken its share of the quota already, or is another account's.
			switch reserved := g.instance.CapacityReservation; {
			case reserved.ID != "", reserved.Preference == "capacity-reservations-only":
				return 0, 0
			case reserved.ResourceGroupARN != "":
				return 0, each[0]
			}
			return slices.Min(each), each[0]
		},
		old: func(_ group, machine provider.OldMachine) int { return u.vCPUs(u.instances[machine.ID], q) },
	}
}

// readAccountUsage keeps little of each page, since an account may have thousands of instances.
func (c *checker) readAccountUsage(ctx context.Context) (u accountUsage, err error) {
	u.instances = map[string]purchase{}
	in := &ec2.DescribeInstancesInput{
		Filters: []ec2types.Filter{awsapi.Filter("instance-state-name", "pending", "running")}, MaxResults: new(int32(1000)),
	}
	types, err := awsapi.AllPages(ctx, ec2.NewDescribeInstancesPaginator(c.EC2, in), func(page *ec2.DescribeInstancesOutput) (types []string) {
		for _, reservation := range page.Reservations {
			for _, i := range cloudkit.Filter(reservation.Instances, countsAgainstQuota) {
				u.instances[cloudkit.Deref(i.InstanceId)] = purchase{string(i.InstanceType), i.InstanceLifecycle == ec2types.InstanceLifecycleTypeSpot}
				types = append(types, string(i.InstanceType))
			}
		}
		return types
	})
	if err != nil {
		return u, err
	}
	u.types, err = c.Catalog.Describe(ctx, append(types, typesOf(c.groups)...))
	return u, err
}

// countsAgainstQuota is false if it may not, as in a capacity reservation that another account has shared.
func countsAgainstQuota(i ec2types.Instance) bool {
	onHost := cloudkit.Deref(i.Placement).Tenancy == ec2types.TenancyHost
	isPlain := cmp.Or(i.InstanceLifecycle, ec2types.InstanceLifecycleTypeSpot) == ec2types.InstanceLifecycleTypeSpot
	return isPlain && !onHost && cloudkit.Deref(i.CapacityReservationId) == ""
}
