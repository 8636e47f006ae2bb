package awsdouble

// Credentials sign requests.
type Credentials struct{ AccessKeyID, SecretAccessKey, SessionToken string }

// An identity is whoever holds one set of credentials.
type identity struct {
	Credentials
	arn, userID string
	expired     bool

	user     string
	policies []*policy
	flaw     error // in a user's policies

	role     string // whose policies are looked up at each call
	instance string
}

const administrator = `{"Version":"2012-10-17","Statement":{"Effect":"Allow","Action":"*","Resource":"*"}}`

// User makes a user with these JSON identity policies, or an administrator if there are none. If a
// policy is malformed, each of the user's calls is refused with the reason.
func (c *Cloud) User(name string, policies ...string) Credentials {
	if len(policies) == 0 {
		policies = []string{administrator}
	}
	who := &identity{arn: iamARN("user/" + name), user: name}
	for _, text := range policies {
		p, err := parsePolicy(text, identityPolicy)
		if err != nil {
			who.flaw = err
			break
		}
		c.checkAgainstIAMReference(p)
		who.policies = append(who.policies, p)
	}
	c.read(func() {
		who.userID = c.newUpperID("AIDA", name, 21)
		c.issue("AKIA", who)
	})
	return who.Credentials
}

// Session returns the credentials of a session of a role, which need not exist.
func (c *Cloud) Session(role, sessionName string) (creds Credentials) {
	c.read(func() { creds = c.assume(role, sessionName).Credentials })
	return creds
}

// InstanceCredentials returns those of the instance's role, with its id as the session's name. They
// are empty unless the instance's profile has a role that trusts EC2.
func (c *Cloud) InstanceCredentials(id string) (creds Credentials) {
	c.read(func() {
		if i := c.instances.byID[id]; i != nil {
			creds = c.credentialsOf(i)
		}
	})
	return creds
}

// Expire makes credentials expire. An instance then gets new ones.
func (c *Cloud) Expire(creds Credentials) {
	c.read(func() {
		if who := c.identities[creds.AccessKeyID]; who != nil {
			who.expired = true
		}
	})
}

func (c *Cloud) credentialsOf(i *instance) Credentials {
	role := i.role()
	if role == nil || !role.trust.trusts(ec2Principal) {
		return Credentials{}
	}
	if i.session == nil || i.session.expired || i.session.role != role.name {
		i.session = c.assume(role.name, i.id)
		i.session.instance = i.id
	}
	return i.session.Credentials
}

func (c *Cloud) assume(roleName, sessionName string) *identity {
	roleID := c.newUpperID("AROA", roleName, 21)
	if role := c.roleNamed(roleName); role != nil {
		roleID = role.id
	}
	who := &identity{
		arn:    "arn:aws:sts::" + Account + ":assumed-role/" + roleName + "/" + sessionName,
		userID: roleID + ":" + sessionName,
		role:   roleName,
	}
	// Real tokens are base64, and their + / and = expose mistakes in escaping.
	who.SessionToken = "IQo+" + c.newID("token") + "/w=="
	c.issue("ASIA", who)
	return who
}

func (c *Cloud) issue(prefix string, who *identity) {
	who.AccessKeyID = c.newUpperID(prefix, who.arn, 20)
	who.SecretAccessKey = c.newID("secret")[:37] + "/+k"
	c.identities[who.AccessKeyID] = who
}
