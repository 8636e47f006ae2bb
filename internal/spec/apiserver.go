package spec

// APIServer holds the settings of the Kubernetes API server. Its JSON leaves out whatever is unset,
// so that a new field does not change the revision of a control plane that does not use it.
type APIServer struct {
	Names []string          `json:"names,omitempty" jsonschema_description:"Extra DNS names, which may start with *., or IP addresses for the API server's certificate."`
	Args  map[string]string `json:"args,omitempty" jsonschema_description:"Extra kube-apiserver flags, by name, with or without the dashes. Values are plain text: $(VAR) is not expanded. Those that drover owns are refused."`
	OIDC  *OIDC             `json:"oidc,omitempty" jsonschema_description:"Lets users sign in with an OpenID Connect provider."`
	Audit *Audit            `json:"audit,omitempty" jsonschema_description:"Keeps an audit log on each control-plane machine. {} turns it on."`
}

// OIDC describes an OpenID Connect provider whose tokens the API server accepts.
type OIDC struct {
	Issuer         string `json:"issuer,omitempty" jsonschema:"required" jsonschema_description:"The provider's https URL, exactly as its tokens give it."`
	ClientID       string `json:"clientID,omitempty" jsonschema:"required" jsonschema_description:"The client id for which tokens must be issued."`
	UsernameClaim  string `json:"usernameClaim,omitempty" jsonschema_description:"The claim that holds the user's name. The default is sub."`
	UsernamePrefix string `json:"usernamePrefix,omitempty" jsonschema_description:"A prefix for each user name. The default is the issuer and #, or none for the claim email."`
	GroupsClaim    string `json:"groupsClaim,omitempty" jsonschema_description:"The claim that lists the user's groups. Leave out to take no groups from the provider."`
	GroupsPrefix   string `json:"groupsPrefix,omitempty" jsonschema_description:"A prefix for each group. The default is oidc:. If it is empty, the provider can put anyone in system:masters."`
	CA             string `json:"ca,omitempty" jsonschema_description:"The PEM certificates of the CA that issued the provider's certificate. The default is the public CAs."`
}

// SetDefaults implements yamlpos.Defaulter.
func (o *OIDC) SetDefaults() { o.GroupsPrefix = "oidc:" }

// Audit turns on the API server's audit log.
type Audit struct {
	Policy   string `json:"policy,omitempty" jsonschema_description:"An audit.k8s.io/v1 Policy, as YAML text, in which a misspelt key is an error. Leave out for drover's default."`
	KeepDays int    `json:"keepDays,omitempty" jsonschema:"minimum=1" jsonschema_description:"How many days old logs are kept. The default is 30."`
}

// SetDefaults implements yamlpos.Defaulter.
func (a *Audit) SetDefaults() { a.KeepDays = 30 }
