package awsdouble

import (
	"encoding/base64"
	"time"
)

// The states of an instance.
const (
	pending      = "pending"
	running      = "running"
	stopping     = "stopping"
	stopped      = "stopped"
	shuttingDown = "shutting-down"
	terminated   = "terminated"
)

var stateCodes = map[string]int{pending: 0, running: 16, shuttingDown: 32, terminated: 48, stopping: 64, stopped: 80}

type instance struct {
	entity
	membership
	state, reason string
	image         *image
	model         string // the instance type
	subnet        *subnet
	port          *networkInterface
	volumes       []*volume
	profile       *profile
	reservation   *reservation
	keyPair       string
	hostnameType  string
	userData      []byte
	metadata      metadataOptions
	spot, routes  bool      // routes is the opposite of the source and destination check
	reclaimAt     time.Time // zero until a spot notice
	console       string
	session       *identity
	started       bool          // whether Machines has a machine for it
	lastTold      chan struct{} // closed when the latest call to Machines has returned
}

type metadataOptions struct {
	tokens, endpoint, tags string
	hops                   int
}

func metadataOptionsOf(data *params) metadataOptions {
	in := data.at("MetadataOptions")
	return metadataOptions{
		tokens:   in.choice("HttpTokens", "optional", "optional", "required"),
		endpoint: in.choice("HttpEndpoint", "enabled", "enabled", "disabled"),
		tags:     in.choice("InstanceMetadataTags", "disabled", "enabled", "disabled"),
		hops:     in.number("HttpPutResponseHopLimit", 1, 1, 64),
	}
}

func (i *instance) role() *role {
	if i.profile == nil {
		return nil
	}
	return i.profile.role
}

func (i *instance) hostname() string {
	if i.hostnameType == "resource-name" {
		return privateDNSName(i.id)
	}
	return privateDNSName(addressHost(i.port.address))
}

func stateView(state string) doc { return doc{"code": stateCodes[state], "name": state} }

func (c *Cloud) instanceView(i *instance) doc {
	view := doc{
		"instanceId": i.id, "imageId": i.image.id, "instanceType": i.model, "architecture": i.image.arch, "launchTime": i.createdAt,
		"instanceState": stateView(i.state), "keyName": opt(i.keyPair), "rootDeviceName": i.image.root, "rootDeviceType": "ebs",
		"placement":      doc{"availabilityZone": i.subnet.zone, "availabilityZoneId": zoneID(i.subnet.zone), "tenancy": "default"},
		"privateDnsName": "", "tagSet": c.tagSet(&i.entity),
		"metadataOptions": doc{
			"state": "applied", "httpTokens": i.metadata.tokens, "httpEndpoint": i.metadata.endpoint,
			"httpPutResponseHopLimit": i.metadata.hops, "instanceMetadataTags": i.metadata.tags,
		},
	}
	if i.spot {
		view["instanceLifecycle"] = "spot"
	}
	if i.reason != "" {
		view["stateReason"] = doc{"code": i.reason, "message": i.reason}
	}
	if i.gone { // it has lost its network, its disks and its profile
		return view
	}
	if i.profile != nil {
		view["iamInstanceProfile"] = doc{"arn": i.profile.arn, "id": i.profile.id}
	}
	return view.with(doc{
		"vpcId": i.subnet.vpc.id, "subnetId": i.subnet.id, "privateIpAddress": i.port.address, "ipAddress": opt(i.port.public),
		"privateDnsName": i.hostname(), "privateDnsNameOptions": doc{"hostnameType": i.hostnameType}, "sourceDestCheck": !i.routes,
		"groupSet": groupSet(i.port.groups), "networkInterfaceSet": []doc{i.port.summary()},
		"blockDeviceMapping": mapSlice(i.volumes, func(v *volume) doc {
			return doc{"deviceName": v.attachment.device, "ebs": v.attachmentSummary()}
		}),
	})
}

func describeInstances(r *request) doc {
	const set = "reservationSet"
	result := describe(r, &r.instances, listing{"InstanceId", set, 5, 1000, filters{
		"instance-id": "instanceId", "instance-state-name": "instanceState.name", "instance-type": "instanceType",
		"image-id": "imageId", "architecture": "architecture", "availability-zone": "placement.availabilityZone",
		"vpc-id": "vpcId", "subnet-id": "subnetId", "private-dns-name": "privateDnsName", "private-ip-address": "privateIpAddress",
		"instance.group-id": "groupSet.groupId", "instance.group-name": "groupSet.groupName", "instance-lifecycle": "instanceLifecycle",
		"iam-instance-profile.arn": "iamInstanceProfile.arn", "block-device-mapping.volume-id": "blockDeviceMapping.ebs.volumeId",
	}}, r.instanceView)
	views, _ := result[set].([]doc)
	return result.with(doc{set: mapSlice(views, func(view doc) doc {
		return doc{"reservationId": "r" + valuesAt(view, "instanceId")[0][1:], "ownerId": Account, "instancesSet": []doc{view}}
	})})
}

// describeTopology is empty because none of the instance types has one.
func describeTopology(*request) doc { return doc{"instanceSet": []doc{}} }

func modifyInstanceAttribute(r *request) doc {
	r.in.need("SourceDestCheck.Value")
	r.instances.get(r.in.need("InstanceId")).routes = !r.in.flag("SourceDestCheck.Value", true)
	return done()
}

func terminateInstances(r *request) doc {
	r.in.need("InstanceId.1")
	return doc{"instancesSet": mapSlice(mapSlice(r.in.atMost("InstanceId", 1000), r.instances.get), func(i *instance) doc {
		before := i.state
		r.terminate(i, userShutdown)
		return doc{"instanceId": i.id, "previousState": stateView(before), "currentState": stateView(i.state)}
	})}
}

func getConsoleOutput(r *request) doc {
	const kept = 64 << 10
	i := r.instances.get(r.in.need("InstanceId"))
	text, result := i.console, doc{"instanceId": i.id, "timestamp": r.now}
	r.unlocked = func() {
		if text == "" && r.opts.Machines != nil {
			text = r.opts.Machines.Console(i.id)
		}
		result["output"] = opt(base64.StdEncoding.EncodeToString([]byte(text[max(len(text)-kept, 0):])))
	}
	return result
}
