package awsdouble

import (
	"slices"
	"strings"
)

// The catalog is what the region offers: zones and instance types.

var zones = []string{Region + "a", Region + "b", Region + "c", Region + "d"}

func zoneID(zone string) string { return "euw1-az" + string(rune('1'+slices.Index(zones, zone))) }

func checkZone(zone string) string {
	if !slices.Contains(zones, zone) {
		invalidValue.refuse("Value (%s) for parameter availabilityZone is invalid. The zones are %s.", zone, strings.Join(zones, ", "))
	}
	return zone
}

func describeZones(r *request) doc {
	names := mapSlice(r.in.strs("ZoneName"), checkZone)
	l := listing{set: "availabilityZoneInfo", filters: filters{
		"state": "zoneState", "zone-name": "zoneName", "zone-id": "zoneId", "zone-type": "zoneType",
		"opt-in-status": "optInStatus", "region-name": "regionName",
	}}
	return list(r, l, filterSlice(zones, func(zone string) bool { return selects(names, zone) }), itself, func(zone string) doc {
		return doc{
			"zoneName": zone, "zoneId": zoneID(zone), "zoneState": "available", "zoneType": "availability-zone",
			"regionName": Region, "optInStatus": "opt-in-not-required",
		}
	})
}

const (
	x86 = "x86_64"
	arm = "arm64"
)

type instanceType struct {
	arch                                             string
	cpus, memoryMiB, interfaces, addressesEach, gpus int
}

var instanceTypes = map[string]instanceType{
	"t3.micro":   {x86, 2, 1024, 2, 2, 0},
	"t3.medium":  {x86, 2, 4096, 3, 6, 0},
	"t4g.nano":   {arm, 2, 512, 2, 2, 0},
	"t4g.micro":  {arm, 2, 1024, 2, 2, 0},
	"t4g.medium": {arm, 2, 4096, 3, 6, 0},
	"m4.large":   {x86, 2, 8192, 2, 10, 0},
	"m5.large":   {x86, 2, 8192, 3, 10, 0},
	"m5.xlarge":  {x86, 4, 16384, 4, 15, 0},
	"m5.8xlarge": {x86, 32, 131072, 8, 30, 0},
	"m6i.large":  {x86, 2, 8192, 3, 10, 0},
	"m7i.large":  {x86, 2, 8192, 3, 10, 0},
	"m7i.xlarge": {x86, 4, 16384, 4, 15, 0},
	"m7g.large":  {arm, 2, 8192, 3, 10, 0},
	"g5.xlarge":  {x86, 4, 16384, 4, 15, 1},

	"m7i-flex.large": {x86, 2, 8192, 3, 10, 0},
}

func describeInstanceTypes(r *request) doc {
	all, names := sortedKeys(instanceTypes), r.in.atMost("InstanceType", 100)
	if unknown := without(names, all...); len(unknown) > 0 {
		refuse("InvalidInstanceType", "The following supplied instance types do not exist: [%s]", strings.Join(unknown, ", "))
	}
	l := listing{set: "instanceTypeSet", least: 5, most: 100, filters: filters{
		"instance-type": "instanceType", "processor-info.supported-architecture": "processorInfo.supportedArchitectures",
	}}
	return list(r, l, filterSlice(all, func(name string) bool { return selects(names, name) }), itself, func(name string) doc {
		t := instanceTypes[name]
		view := doc{
			"instanceType": name, "hypervisor": "nitro", "supportedUsageClasses": []string{"on-demand", "spot"},
			"freeTierEligible": oneOf(name, freeTierTypes...),
			"processorInfo":    doc{"supportedArchitectures": []string{t.arch}},
			"vCpuInfo":         doc{"defaultVCpus": t.cpus}, "memoryInfo": doc{"sizeInMiB": t.memoryMiB},
			"networkInfo": doc{
				"maximumNetworkInterfaces": t.interfaces, "ipv4AddressesPerInterface": t.addressesEach, "maximumNetworkCards": 1,
				"defaultNetworkCardIndex": 0, "networkCards": []doc{{"networkCardIndex": 0, "maximumNetworkInterfaces": t.interfaces}},
			},
		}
		if strings.HasPrefix(name, "m4.") {
			view["hypervisor"] = "xen"
		}
		if t.gpus > 0 {
			view["gpuInfo"] = doc{"gpus": []doc{{"name": "A10G", "manufacturer": "NVIDIA", "count": t.gpus}}}
		}
		return view
	})
}

// AddKeyPair makes an SSH key pair, for launch templates to name.
func (c *Cloud) AddKeyPair(name string) { c.read(func() { c.keyPairs = union(c.keyPairs, name) }) }
