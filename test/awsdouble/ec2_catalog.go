package awsdouble

import (
	"slices"
	"strings"
	"time"
)

// The catalog is what the region offers: zones, instance types and images.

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
	"m5.large":   {x86, 2, 8192, 3, 10, 0},
	"m5.xlarge":  {x86, 4, 16384, 4, 15, 0},
	"m5.8xlarge": {x86, 32, 131072, 8, 30, 0},
	"m6i.large":  {x86, 2, 8192, 3, 10, 0},
	"m7i.large":  {x86, 2, 8192, 3, 10, 0},
	"m7i.xlarge": {x86, 4, 16384, 4, 15, 0},
	"m7g.large":  {arm, 2, 8192, 3, 10, 0},
	"g5.xlarge":  {x86, 4, 16384, 4, 15, 1},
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
			"processorInfo": doc{"supportedArchitectures": []string{t.arch}},
			"vCpuInfo":      doc{"defaultVCpus": t.cpus}, "memoryInfo": doc{"sizeInMiB": t.memoryMiB},
			"networkInfo": doc{
				"maximumNetworkInterfaces": t.interfaces, "ipv4AddressesPerInterface": t.addressesEach, "maximumNetworkCards": 1,
				"defaultNetworkCardIndex": 0, "networkCards": []doc{{"networkCardIndex": 0, "maximumNetworkInterfaces": t.interfaces}},
			},
		}
		if t.gpus > 0 {
			view["gpuInfo"] = doc{"gpus": []doc{{"name": "A10G", "manufacturer": "NVIDIA", "count": t.gpus}}}
		}
		return view
	})
}

type image struct {
	entity
	owner, arch string
	created     time.Time
	alias       string         // of its owner
	diskGiB     map[string]int // by device
}

const (
	debianAccount = "136693071363"
	rootDevice    = "/dev/xvda"
	rootGiB       = 8
)

// publishBuiltInImages adds images, among them newer ones that an imprecise search would pick.
func (c *Cloud) publishBuiltInImages() {
	c.publishImage(debianAccount, "debian-13-amd64-20261101-2001", x86)
	c.publishImage(debianAccount, "debian-13-arm64-20261101-2001", arm)
	c.publishImage(debianAccount, "debian-13-backports-amd64-20261101-2001", x86)
	c.publishImage(debianAccount, "debian-12-amd64-20261101-2001", x86)
	c.publishImage(otherAccount, "debian-13-amd64-20261201-2031", x86)
	c.publishAL2023("20260101")
	c.publishBottlerocket("1.50.0-abcdef12")
}

// PublishImage adds an image that is newer than all others. Its architecture is x86_64 or arm64.
func (c *Cloud) PublishImage(owner, name, arch string) (id string) {
	c.read(func() { id = c.publishImage(owner, name, strings.Replace(arch, "amd64", x86, 1)).id })
	return id
}

func (c *Cloud) publishImage(owner, name, arch string) *image {
	created := time.Date(2026, time.November, 1, len(c.images.rows), 0, 0, 0, time.UTC)
	made := c.images.add(&image{entity{name: name, builtIn: true}, owner, arch, created, "", map[string]int{rootDevice: rootGiB}}, nil, owner)
	made.createdAt = time.Time{} // it was published elsewhere, so there is no lag
	return made
}

func describeImages(r *request) doc {
	owners := mapSlice(r.in.strs("Owner"), func(owner string) string { return strings.Replace(owner, "self", Account, 1) })
	images := r.images.rows
	if r.in.has("ImageId") {
		images = mapSlice(r.in.strs("ImageId"), r.images.get)
	}
	l := listing{set: "imagesSet", least: 5, most: 1000, filters: filters{
		"image-id": "imageId", "name": "name", "architecture": "architecture", "state": "imageState", "owner-id": "imageOwnerId",
		"root-device-type": "rootDeviceType", "virtualization-type": "virtualizationType", "image-type": "imageType",
	}}
	return list(r, l, filterSlice(images, func(i *image) bool {
		return selects(owners, i.owner) || oneOf(i.alias, owners...)
	}), idOf, func(i *image) doc {
		return doc{
			"imageId": i.id, "name": i.name, "imageOwnerId": i.owner, "imageOwnerAlias": opt(i.alias), "architecture": i.arch, "creationDate": i.created,
			"imageState": "available", "imageType": "machine", "isPublic": i.owner != Account, "virtualizationType": "hvm",
			"rootDeviceType": "ebs", "rootDeviceName": rootDevice, "tagSet": r.tagSet(&i.entity),
			"blockDeviceMapping": mapSlice(sortedKeys(i.diskGiB), func(device string) doc {
				return doc{"deviceName": device, "ebs": doc{"volumeSize": i.diskGiB[device], "volumeType": "gp3", "deleteOnTermination": true}}
			}),
		}
	})
}

// AddKeyPair makes an SSH key pair, for launch templates to name.
func (c *Cloud) AddKeyPair(name string) { c.read(func() { c.keyPairs = union(c.keyPairs, name) }) }
