package preflight

import (
	"context"
	"math"
	"slices"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/prices"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// What a gp3 disk has at no extra cost, and the size of each of io2's tiers.
const (
	gp3IOPS       = 3000
	gp3Throughput = 125
	io2Tier       = 32000
)

// A bill is changes in what is billed, in the order in which they were first named.
type bill []billed

type billed struct {
	name, unit string
	product    prices.Product
	quantity   int
}

func (b *bill) add(name, unit string, product prices.Product, quantity int) {
	i := slices.IndexFunc(*b, func(item billed) bool { return item.name == name })
	if i < 0 {
		*b = append(*b, billed{name, unit, product, quantity})
	} else {
		(*b)[i].quantity += quantity
	}
}

// cost is nil if nothing that is billed changes, or if it cannot be worked out.
func (c *checker) cost(ctx context.Context, list prices.List) *provider.Cost {
	var b bill
	for _, g := range c.groups {
		if g.Role != nodegroup.Bastion {
			c.billGroup(&b, g)
		}
	}
	for _, add := range []func(context.Context, *bill) error{c.billBastion, c.billResources, c.billSupport} {
		if add(ctx, &b) != nil {
			return nil
		}
	}
	b = cloudkit.Filter(b, func(item billed) bool { return item.quantity != 0 })
	if len(b) == 0 {
		return nil
	}
	var products []prices.Product
	for _, item := range b {
		products = append(products, cloudkit.Without([]prices.Product{item.product}, products)...)
	}
	monthly, err := list.Monthly(ctx, products)
	if err != nil || len(monthly) == 0 {
		return nil
	}
	cost := &provider.Cost{Currency: list.Currency(), NotCounted: c.notCounted()}
	for _, item := range b {
		price, listed := monthly[item.product]
		if !listed {
			cost.NotCounted = append(cost.NotCounted, item.name+", which has no list price")
			continue
		}
		line := provider.CostItem{Name: item.name, Quantity: item.quantity, Unit: item.unit, Price: round(price, 1e6)}
		line.Monthly = round(price*float64(item.quantity), 100)
		cost.Items = append(cost.Items, line)
		cost.Monthly = round(cost.Monthly+line.Monthly, 100)
	}
	return cost
}

func round(amount, parts float64) float64 { return math.Round(amount*parts) / parts }

func (c *checker) notCounted() []string {
	omitted := []string{"traffic", "requests", "stored objects and logs", "what Kubernetes creates", "images' licences", "discounts", "tax"}
	changes := func(g group) bool { return g.Launches()+len(g.Removed)+len(g.Released) > 0 }
	changing := cloudkit.Filter(c.groups, changes)
	if slices.ContainsFunc(changing, func(g group) bool { return g.instance.Spot != nil }) {
		omitted = append(omitted, "spot's real price, which is below the on-demand price used here")
	}
	if slices.ContainsFunc(c.groups, func(g group) bool { return g.Max > g.Want && g.grows() }) {
		omitted = append(omitted, "machines that an autoscaler adds")
	}
	if slices.ContainsFunc(changing, func(g group) bool { return len(g.Replaced) > 0 }) {
		omitted = append(omitted, "a roll's extra machines")
	}
	return omitted
}

func (c *checker) billGroup(b *bill, g group) {
	for _, old := range slices.Concat(g.Replaced, g.Removed, g.Released) {
		instance := awsconfig.InstanceOf(old.Template.Instance)
		if instance.Machine == "" {
			instance = g.instance
		}
		b.addMachines(g.Name, instance, -1)
	}
	b.addMachines(g.Name, g.instance, max(0, g.Want-g.Size)+len(g.Replaced))
	// A volume outlives its member.
	if hasEtcd := g.Role == nodegroup.Etcd || g.Role == nodegroup.ControlPlane && c.File.Etcd == nil; hasEtcd {
		b.add("etcd's volumes, gp3", "GiB", prices.Storage("gp3"), max(0, g.Want-g.Size)*awsapi.EtcdVolumeGiB)
	}
}

func (b *bill) addMachines(group string, instance awsconfig.Instance, count int) {
	prefix := group + ": "
	b.add(prefix+instance.Machine, "", prices.Instance(instance.Machine), count)
	b.addDisks(prefix, instance.Disk, count)
	for _, volume := range instance.Volumes {
		b.addDisks(prefix, volume.Disk, count)
	}
	if instance.PublicAddress {
		b.add(prefix+"public addresses", "", prices.PublicAddress, count)
	}
}

func (b *bill) addDisks(prefix string, disk awsconfig.Disk, count int) {
	name := prefix + disk.Type
	b.add(name+" disks", "GiB", prices.Storage(disk.Type), disk.Size*count)
	switch disk.Type {
	case "gp3":
		b.add(name+" IOPS", "IOPS", prices.IOPS(disk.Type, ""), max(0, disk.IOPS-gp3IOPS)*count)
		b.add(name+" throughput", "MiB/s", prices.Throughput, max(0, disk.Throughput-gp3Throughput)*count)
	case "io1":
		b.add(name+" IOPS", "IOPS", prices.IOPS(disk.Type, ""), disk.IOPS*count)
	case "io2":
		b.add(name+" IOPS", "IOPS", prices.IOPS(disk.Type, ""), min(disk.IOPS, io2Tier)*count)
		b.add(name+" IOPS above 32,000", "IOPS", prices.IOPS(disk.Type, ".tier2"), min(max(0, disk.IOPS-io2Tier), io2Tier)*count)
		b.add(name+" IOPS above 64,000", "IOPS", prices.IOPS(disk.Type, ".tier3"), max(0, disk.IOPS-2*io2Tier)*count)
	}
}

func (c *checker) billBastion(ctx context.Context, b *bill) error {
	name := string(nodegroup.Bastion)
	change, changes := c.change(groupKind, name)
	if !changes {
		return nil
	}
	machines, err := c.Machines.Get(ctx)
	old, runs := cloudkit.First(machines, func(i awsapi.Instance) bool { return i.Tags[awsapi.RoleTag] == name })
	if runs {
		b.addMachines(name, (&awsconfig.Bastion{Machine: string(old.InstanceType)}).Instance(), -1)
	}
	if change.Action == resource.Create || change.Action == resource.Update && runs {
		b.addMachines(name, c.Settings.Bastion.Instance(), 1)
	}
	return err
}

func (c *checker) billResources(ctx context.Context, b *bill) error {
	for _, change := range c.run.Resources {
		count := map[resource.Action]int{resource.Create: 1, resource.Delete: -1}[change.Action]
		if count == 0 {
			continue
		}
		switch change.Kind {
		case natKind:
			b.add("NAT gateways", "", prices.NATGateway, count)
		case addressKind:
			b.add("public addresses of NAT gateways", "", prices.PublicAddress, count)
		case endpointKind:
			if change.Name != s3Endpoint {
				b.add("interface endpoints, in each zone", "", prices.InterfaceEndpoint, count*len(c.Placement().Zones))
			}
		case balancerKind:
			if err := c.AllSubnets().Load(ctx); err != nil {
				return err
			}
			b.add("load balancers", "", prices.LoadBalancer, count)
			if change.Name != internalBalancer {
				b.add("public addresses of load balancers", "", prices.PublicAddress, count*len(c.PlannedSubnets(true)))
			}
		case eksKind:
			b.add("EKS control plane", "", prices.EKSCluster, count)
		case storeKeyKind, bucketKind:
			if change.Kind == storeKeyKind || change.Name == c.Names.Bucket() {
				b.add("KMS keys", "", prices.Key, count)
			}
		}
	}
	return nil
}

func (c *checker) billSupport(ctx context.Context, b *bill) error {
	if c.run.RunningVersion == c.run.NextVersion || c.File.Attached() {
		return nil
	}
	for version, count := range map[string]int{c.run.RunningVersion: -1, c.run.NextVersion: 1} {
		info, err := describeVersion(ctx, c.Clients, version)
		if err != nil {
			return err
		}
		if inExtendedSupport(info) {
			b.add("EKS extended support", "", prices.ExtendedSupport, count)
		}
	}
	return nil
}
