package awsdouble

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strconv"
)

// A nodeSource is what a managed group's instances are made from, and UpdateNodegroupVersion changes.
type nodeSource struct {
	version, release string
	templateVersion  int     // of the user's template
	data             *params // for EKS's copy of it, except for the instance profile
	launchModels     []string
}

const customAMI = "CUSTOM"

func (r *request) userTemplate() (t *launchTemplate, v *templateVersion) {
	in := r.in.at("launchTemplate")
	asEKSError(func() {
		t = r.template(in.str("id"), in.str("name"))
		v = t.version(in.text("version", "$Default"))
	})
	return t, v
}

func (r *request) chooseFirstSource(n *nodegroup) {
	v := &templateVersion{}
	if !r.in.has("launchTemplate") {
		n.diskGiB = r.in.number("diskSize", 20, 1, 16384)
	} else {
		n.template, v = r.userTemplate()
		if r.in.has("diskSize") {
			eksInvalid.refuse("Disk size must be specified within the launch template.")
		}
	}
	n.amiType = r.in.text("amiType", "AL2023_x86_64_STANDARD")
	if v.data.has("ImageId") {
		n.amiType = r.in.text("amiType", customAMI)
	}
	if len(n.models) == 0 && !v.data.has("InstanceType") {
		n.models = []string{"t3.medium"}
	}
	if r.in.text("version", n.cluster.version) != n.cluster.version {
		eksInvalid.refuse("A node group is created at its cluster's version, %s", n.cluster.version)
	}
	n.nodeSource = r.nodeSource(n, v)
}

// nodeSource resolves the request's version and release, with a version of the user's template.
func (r *request) nodeSource(n *nodegroup, v *templateVersion) nodeSource {
	s := nodeSource{version: r.in.text("version", n.cluster.version), templateVersion: v.number, launchModels: n.models}
	checkNodeTemplate(n, v.data)
	if v.data.has("InstanceType") {
		s.launchModels = []string{v.data.str("InstanceType")}
	}
	image := v.data.str("ImageId")
	s.release = image
	if image == "" {
		found := r.findRelease(n.amiType, s.version, r.in.str("releaseVersion"))
		s.release, image = found.release, found.id
	} else if r.in.has("version") || r.in.has("releaseVersion") {
		eksInvalid.refuse("You cannot specify version or releaseVersion when the launch template has an image")
	}
	s.data = n.copyOf(v.data, image)

	var b launchSpec
	asEKSError(func() {
		b = r.resolve(n.template, &templateVersion{data: s.data}, n.cluster.vpc())
		for _, model := range s.launchModels {
			b.checkModel(model)
		}
	})
	if n.template != nil {
		r.authorizeLaunches(b, n.group.subnets)
	}
	return s
}

func checkNodeTemplate(n *nodegroup, data *params) {
	for _, path := range []string{"IamInstanceProfile", "NetworkInterface.1.SubnetId", "InstanceMarketOptions", "InstanceInitiatedShutdownBehavior"} {
		if data.has(path) {
			eksInvalid.refuse("The launch template of a node group must not specify %s", path)
		}
	}
	userData := userDataOf(data)
	switch {
	case data.has("InstanceType") == (len(n.models) > 0):
		eksInvalid.refuse("Instance types must be specified either in the launch template or in the node group, and not in both")
	case data.has("ImageId") != (n.amiType == customAMI):
		eksInvalid.refuse("The AMI type is CUSTOM if the launch template has an image, and only then; it is %s", n.amiType)
	case glob("AL2023*", n.amiType) && len(userData) > 0 && !bytes.Contains(userData, []byte("multipart/mixed")):
		eksInvalid.refuse("User data was not in the MIME multipart format.")
	}
}

// copyOf returns the data for EKS's own template. The user data is the user's, with nothing merged in.
func (n *nodegroup) copyOf(data *params, image string) *params {
	own := &params{fields: maps.Clone(cmp.Or(data, &params{}).fields)}
	delete(own.fields, "InstanceType")
	own.put("ImageId", &params{value: image})
	// Any security group of the user's replaces the cluster's.
	if groups := paramsOfJSON([]any{n.cluster.ownGroup.id}); !own.has("NetworkInterface") && !own.has("SecurityGroupId") {
		own.put("SecurityGroupId", groups)
	} else if own.has("NetworkInterface") && !own.has("NetworkInterface.1.SecurityGroupId") {
		port := &params{fields: maps.Clone(own.at("NetworkInterface.1").fields)}
		port.put("SecurityGroupId", groups)
		own.put("NetworkInterface", &params{fields: map[string]*params{"1": port}})
	}
	if n.diskGiB > 0 {
		device := rootDevice
		if glob("BOTTLEROCKET*", n.amiType) {
			device = dataDevice
		}
		own.put("BlockDeviceMapping", paramsOfJSON([]any{map[string]any{"DeviceName": device, "Ebs": map[string]any{"VolumeSize": n.diskGiB}}}))
	}
	return own
}

// findRelease returns the latest if none is named.
func (c *Cloud) findRelease(amiType, version, release string) *nodeImage {
	if !slices.ContainsFunc(c.releases, func(i *nodeImage) bool { return i.amiType == amiType }) {
		unmodelled("the AMI type %s", amiType)
	}
	for _, i := range slices.Backward(c.releases) {
		if i.amiType == amiType && i.kubernetes == version && cmp.Or(release, i.release) == i.release {
			return i
		}
	}
	eksInvalid.refuse("Requested release version %s is not valid for kubernetes version %s.", release, version)
	return nil
}

func updateNodegroupVersion(r *request) doc {
	c := r.Cloud
	k := r.idleCluster()
	n := r.idleNodegroup()
	v := &templateVersion{}
	switch {
	case r.in.has("launchTemplate"):
		var t *launchTemplate
		t, v = r.userTemplate()
		if t != n.template {
			eksInvalid.refuse("The launch template must be the one that the node group was created with")
		}
	case n.template != nil:
		asEKSError(func() { v = r.templates.get(n.template.id).versions[n.templateVersion-1] })
	}
	if version := r.in.text("version", k.version); version != k.version && version != n.version && !k.mayRollBackTo(version, r.now) {
		eksInvalid.refuse("The version %s is neither the node group's, %s, nor the cluster's, %s", version, n.version, k.version)
	}
	s := r.nodeSource(n, v)
	age := func(s nodeSource) int {
		return slices.Index(c.releases, c.findRelease(n.amiType, s.version, s.release))
	}
	if n.amiType != customAMI && s.version == n.version && age(s) < age(n.nodeSource) {
		eksInvalid.refuse("You cannot roll back a node group from the release %s to %s", n.release, s.release)
	}
	changes := tags{"Version": s.version, "ReleaseVersion": s.release}
	if n.template != nil {
		changes = changes.plus(tags{"LaunchTemplateName": n.template.name, "LaunchTemplateVersion": strconv.Itoa(v.number)})
	}
	roll := &nodeRoll{Cloud: c, n: n, to: s, force: r.in.flag("force", false)}
	roll.update = c.beginUpdate(&n.eksEntity, "VersionUpdate", changes)
	c.after(c.opts.EKS.Nodegroup, n.unlessDeleting(roll.start))
	return doc{"update": roll.update.view()}
}
