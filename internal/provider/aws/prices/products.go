package prices

// hoursInMonth is what AWS's own calculator uses.
const hoursInMonth = 730

// Product is something that AWS bills.
type Product struct {
	service string
	// usage is its usage type, without the prefix that names the region.
	usage string
	// filters narrow the listing, and are those that are not empty.
	filters [6]filter
	// perMonth turns a price for AWS's unit into one for a month of drover's.
	perMonth float64
}

type filter struct{ field, value string }

func product(service, usage string, perMonth float64, filters ...filter) Product {
	p := Product{service: service, usage: usage, perMonth: perMonth}
	copy(p.filters[:], filters)
	return p
}

func family(name string) filter { return filter{"productFamily", name} }

// The products that are counted. An endpoint is billed in each of its zones, and extended support on top of the cluster.
var (
	NATGateway        = product("AmazonEC2", "NatGateway-Hours", hoursInMonth, family("NAT Gateway"))
	PublicAddress     = product("AmazonVPC", "PublicIPv4:InUseAddress", hoursInMonth, filter{"group", "VPCPublicIPv4Address"})
	InterfaceEndpoint = product("AmazonVPC", "VpcEndpoint-Hours", hoursInMonth, family("VpcEndpoint"))
	LoadBalancer      = product("AWSELB", "LoadBalancerUsage", hoursInMonth, family("Load Balancer-Network"))
	Key               = product("awskms", "KMS-Keys", 1, family("Encryption Key"))
	EKSCluster        = product("AmazonEKS", "AmazonEKS-Hours:perCluster", hoursInMonth, filter{"operation", "CreateOperation"})
	ExtendedSupport   = product("AmazonEKS", "AmazonEKS-Hours:extendedSupport", hoursInMonth, filter{"operation", "ExtendedSupport"})
	// Throughput is one MiB/s of a gp3 disk. AWS lists a GiB/s.
	Throughput = product("AmazonEC2", "EBS:VolumeP-Throughput.gp3", 1.0/1024, family("Provisioned Throughput"), filter{"volumeApiName", "gp3"})
)

// Instance is an on-demand instance that runs Linux.
func Instance(machine string) Product {
	return product("AmazonEC2", "BoxUsage:"+machine, hoursInMonth, filter{"instanceType", machine}, filter{"operatingSystem", "Linux"},
		filter{"tenancy", "Shared"}, filter{"preInstalledSw", "NA"}, filter{"capacitystatus", "Used"}, filter{"licenseModel", "No License required"})
}

// usageName is what usage types call a volume type.
func usageName(volumeType string) string {
	if volumeType == "io1" {
		return "piops"
	}
	return volumeType
}

// Storage is one GiB of a disk.
func Storage(volumeType string) Product {
	return product("AmazonEC2", "EBS:VolumeUsage."+usageName(volumeType), 1, family("Storage"), filter{"volumeApiName", volumeType})
}

// IOPS is one provisioned operation per second. The tier is empty, or for io2 also .tier2 or .tier3.
func IOPS(volumeType, tier string) Product {
	return product("AmazonEC2", "EBS:VolumeP-IOPS."+usageName(volumeType)+tier, 1, family("System Operation"), filter{"volumeApiName", volumeType})
}
