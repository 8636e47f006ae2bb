package spec

// Instance is what a machine is made of. A change needs new machines.
type Instance struct {
	TypeAndImage
	// Extra has the provider's own fields.
	Extra Extension `json:"+instance,omitempty"`
}

// TypeAndImage are the fields of an Instance that drover itself resolves.
type TypeAndImage struct {
	Machine string `json:"machine,omitempty" needs:"machine-types" instead:"there are no machine types to choose from" jsonschema_description:"The machine type, x86 or Arm. The default is m7i.large on AWS, and on oke VM.Standard.E5.Flex or, for virtual nodes, Pod.Standard.E4.Flex."`
	Image   string `json:"image,omitempty" needs:"machine-types" instead:"there are no machine images to choose from" jsonschema_description:"The id of the machine image. The default is looked up once, and pinned: Debian 13 on aws, the image that EKS recommends on eks, and by imageType and imageOS on oke."`
}

// InstanceOf converts a provider's struct for an instance, which embeds TypeAndImage, to an Instance.
func InstanceOf[T any](typed T) Instance {
	var instance Instance
	instance.Extra, _ = UnmarshalFlat([]byte(NewExtension(typed)), &instance) // it was encoded just now
	return instance
}

// Firewall is a field that clouds share, for a provider to embed in its own.
type Firewall struct {
	SecurityGroups []string `json:"securityGroups,omitempty" instead:"it is a setting of a cloud" jsonschema_description:"Up to four security groups, in addition to drover's own."`
}

// Placement has the network fields that clouds share, for a provider to embed in its own.
type Placement struct {
	Zones         []string `json:"zones,omitempty" instead:"it is a setting of a cloud" jsonschema_description:"Which of the cluster's zones the pool uses, or on oke the numbers of availability domains. The default is all."`
	Subnets       []string `json:"subnets,omitempty" instead:"it is a setting of a cloud" jsonschema_description:"Subnets of an existing network, in place of the cluster's."`
	PublicAddress bool     `json:"publicAddress,omitempty" instead:"it is a setting of a cloud" jsonschema_description:"Put the machines in the public subnets, each with a public address."`
}
