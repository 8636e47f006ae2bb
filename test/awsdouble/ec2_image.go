package awsdouble

import (
	"fmt"
	"strings"
	"time"
)

type image struct {
	entity
	owner, arch, state, root string
	created, deprecated      time.Time
	alias                    string         // of its owner
	diskGiB                  map[string]int // by device
}

const (
	debianAccount    = "136693071363"
	canonicalAccount = "099720109477"
	rootDevice       = "/dev/xvda"
	ubuntuRootDevice = "/dev/sda1"
	rootGiB          = 8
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
	c.publishUbuntu("20261101")
}

// PublishImage adds an image that is newer than all others. Its architecture is x86_64 or arm64.
func (c *Cloud) PublishImage(owner, name, arch string) (id string) {
	c.read(func() { id = c.publishImage(owner, name, strings.Replace(arch, "amd64", x86, 1)).id })
	return id
}

// PublishUbuntu releases images of 24.04 and 26.04, and makes them current. The date is like 20261101,
// which is that of the first ones.
func (c *Cloud) PublishUbuntu(date string) { c.read(func() { c.publishUbuntu(date) }) }

// DeprecateImage makes an image deprecated from now on.
func (c *Cloud) DeprecateImage(id string) { c.read(func() { c.images.get(id).deprecated = c.now }) }

// SetImageSize sets that of the snapshot of an image's root disk.
func (c *Cloud) SetImageSize(id string, gib int) {
	c.read(func() {
		i := c.images.get(id)
		i.diskGiB[i.root] = gib
	})
}

// SetImageState takes a state such as pending or failed.
func (c *Cloud) SetImageState(id, state string) { c.read(func() { c.images.get(id).state = state }) }

// DeregisterImage removes an image. Its instances keep running.
func (c *Cloud) DeregisterImage(id string) { c.read(func() { c.images.remove(c.images.get(id)) }) }

func (c *Cloud) publishImage(owner, name, arch string) *image {
	c.imagesPublished++
	made := c.images.add(&image{
		entity: entity{name: name, builtIn: true}, owner: owner, arch: arch, state: "available", root: rootDevice,
		created: time.Date(2026, time.November, 1, c.imagesPublished, 0, 0, 0, time.UTC), diskGiB: map[string]int{rootDevice: rootGiB},
	}, nil, owner)
	made.createdAt = time.Time{} // it was published elsewhere, so there is no lag
	return made
}

func (c *Cloud) publishUbuntu(date string) {
	for _, release := range [][2]string{{"noble", "24.04"}, {"resolute", "26.04"}} {
		for _, arch := range []string{"amd64", arm} {
			name := fmt.Sprintf("ubuntu/images/hvm-ssd-gp3/ubuntu-%s-%s-%s-server-%s", release[0], release[1], arch, date)
			i := c.publishImage(canonicalAccount, name, strings.Replace(arch, "amd64", x86, 1))
			i.alias = "amazon"
			i.root = ubuntuRootDevice
			i.diskGiB = map[string]int{ubuntuRootDevice: rootGiB}
			for _, spelling := range release {
				c.setImageParameters(i, "/aws/service/canonical/ubuntu/server/"+spelling+"/stable/", []string{"current", date},
					tags{arch + "/hvm/ebs-gp3/ami-id": i.id})
			}
		}
	}
}

func describeImages(r *request) doc {
	owners := mapSlice(r.in.strs("Owner"), func(owner string) string { return strings.Replace(owner, "self", Account, 1) })
	images := r.images.rows
	if r.in.has("ImageId") {
		images = mapSlice(r.in.strs("ImageId"), r.images.get)
	} else if !r.in.flag("IncludeDeprecated", false) {
		// An owner always sees its own.
		images = filterSlice(images, func(i *image) bool { return i.deprecated.IsZero() || i.owner == Account })
	}
	l := listing{set: "imagesSet", least: 5, most: 1000, filters: filters{
		"image-id": "imageId", "name": "name", "architecture": "architecture", "state": "imageState", "owner-id": "imageOwnerId",
		"root-device-type": "rootDeviceType", "virtualization-type": "virtualizationType", "image-type": "imageType",
	}}
	return list(r, l, filterSlice(images, func(i *image) bool {
		return selects(owners, i.owner) || oneOf(i.alias, owners...)
	}), idOf, r.imageView)
}

func (c *Cloud) imageView(i *image) doc {
	view := doc{
		"imageId": i.id, "name": i.name, "imageOwnerId": i.owner, "imageOwnerAlias": opt(i.alias), "architecture": i.arch, "creationDate": i.created,
		"imageState": i.state, "imageType": "machine", "isPublic": i.owner != Account, "virtualizationType": "hvm",
		"rootDeviceType": "ebs", "rootDeviceName": i.root, "tagSet": c.tagSet(&i.entity),
		"blockDeviceMapping": mapSlice(sortedKeys(i.diskGiB), func(device string) doc {
			return doc{"deviceName": device, "ebs": doc{"volumeSize": i.diskGiB[device], "volumeType": "gp3", "deleteOnTermination": true}}
		}),
	}
	if !i.deprecated.IsZero() {
		view["deprecationTime"] = i.deprecated
	}
	return view
}
