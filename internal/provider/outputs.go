package provider

// Outputs are the ids that other tools may need.
type Outputs struct {
	Store string `json:"store"`
	// Cluster is the cloud's id for one that it runs, if that is not its name.
	Cluster        string   `json:"cluster,omitempty"`
	Network        string   `json:"network"`
	PrivateSubnets []string `json:"privateSubnets"`
	PublicSubnets  []string `json:"publicSubnets"`
	// The next three are by pool, by role, and by role or service account.
	Groups         []NamedID `json:"groups"`
	SecurityGroups []NamedID `json:"securityGroups"`
	Roles          []NamedID `json:"roles"`
	Endpoint       string    `json:"endpoint"`
	Ingress        string    `json:"ingress,omitempty"`
	Bastion        string    `json:"bastion,omitempty"`
	Issuer         string    `json:"issuer,omitempty"`
}

// NamedID is the cloud's id for something that the file knows by a name.
type NamedID struct {
	Name string `json:"name"`
	ID   string `json:"id"`
}
