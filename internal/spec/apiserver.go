package spec

import (
	"crypto/x509"
	"encoding/pem"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/api/validate/content"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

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

// kube-apiserver reads "_" in a flag's name as "-", so allowing it would give each flag a second name.
var isFlagName = yamlpos.Pattern(`[a-z][a-z0-9]*(-[a-z0-9]+)*`)

// reservedFlags are the flags that a file may not set, as patterns for path.Match.
var reservedFlags = []struct {
	why      string
	patterns []string
}{
	{"drover connects the API server to etcd", []string{"etcd-*"}},
	{"drover encrypts Secrets with it", []string{"encryption-provider-config*"}},
	{"drover chooses where the API server listens", []string{"advertise-address", "bind-address", "secure-port"}},
	{"use network.services", []string{"service-cluster-ip-range"}},
	{"drover holds the service-account keys", []string{"service-account-key-file", "service-account-signing-*"}},
	{"drover issues the API server's certificate; add to apiServer.names instead", []string{"tls-cert-file", "tls-private-key-file"}},
	{"drover holds the cluster's CAs and their certificates", []string{
		"client-ca-file", "kubelet-client-*", "kubelet-certificate-authority", "requestheader-*", "proxy-client-*",
	}},
	{"machines join with no shared token", []string{"enable-bootstrap-token-auth"}},
	{"it would replace the Node and RBAC authorizers; add to authorization-mode instead", []string{"authorization-config"}},
}

func (k *Checker) checkAPIServer(s *APIServer, e yamlpos.Entry) {
	if !k.Given(e) {
		return
	}
	for i, name := range s.Names {
		k.Require(e.Get("names").Item(i), isCertificateName(name),
			"invalid name %s: write a DNS name in lowercase or an IP address, with no scheme or port", yamlpos.Quote(name))
	}
	k.checkArgs(s, e.Get("args"))
	if oidc := e.Get("oidc"); k.Given(oidc) {
		k.checkOIDC(oidc)
	}
	if audit := e.Get("audit"); k.Given(audit) {
		k.checkAuditPolicy(audit.Get("policy"))
	}
}

func isCertificateName(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return addr.Zone() == ""
	}
	return len(content.IsDNS1123Subdomain(strings.TrimPrefix(name, "*."))) == 0
}

// checkArgs checks the extra flags, and removes the dashes from their names.
func (k *Checker) checkArgs(s *APIServer, args yamlpos.Entry) {
	if !k.Given(args) || len(s.Args) == 0 {
		return
	}
	s.Args = map[string]string{}
	for _, e := range args.Entries {
		name := strings.TrimPrefix(e.Key, "--")
		_, repeated := s.Args[name]
		s.Args[name] = e.Text
		switch reason := s.whyReserved(name); {
		case !k.Given(e):
		case !isFlagName(name):
			k.RefuseKey(e, `invalid flag %s: write its name in lowercase letters, digits and hyphens, as in "event-ttl: 2h"`, yamlpos.Quote(e.Key))
		case repeated:
			k.RefuseKey(e, "duplicate flag %s: it is given with and without dashes", yamlpos.Label(name))
		case reason != "":
			k.RefuseKey(e, "the flag %s cannot be set: %s", yamlpos.Label(name), reason)
		case strings.ContainsFunc(e.Text, unicode.IsControl):
			k.Refuse(e, "the flag %s cannot hold line breaks or other control characters", yamlpos.Label(name))
		default:
			problem := flagValueProblem(name, e.Text)
			k.Require(e, problem == "", "%s %s", name, problem)
		}
	}
}

// whyReserved returns why the file may not set a flag, or "".
func (s *APIServer) whyReserved(flag string) string {
	switch {
	case s.OIDC != nil && (strings.HasPrefix(flag, "oidc-") || flag == "authentication-config"):
		return "use apiServer.oidc, or leave that out to use flags alone"
	case s.Audit != nil && strings.HasPrefix(flag, "audit-"):
		return "use apiServer.audit, or leave that out to use flags alone"
	}
	for _, reserved := range reservedFlags {
		for _, glob := range reserved.patterns {
			if matched, _ := path.Match(glob, flag); matched {
				return reserved.why
			}
		}
	}
	return ""
}

// flagValueProblem checks the flags that could let a node reach objects other than its own.
func flagValueProblem(flag, value string) string {
	// These flags are read as CSV, where quotes are not part of an item.
	items := strings.FieldsFunc(value, func(char rune) bool { return char == ',' || char == '"' })
	has := func(item string) bool { return slices.Contains(items, item) }
	switch {
	case flag == "authorization-mode" && has("AlwaysAllow"):
		return "cannot have AlwaysAllow, which lets anyone do anything"
	case flag == "authorization-mode" && (!has("Node") || !has("RBAC")):
		return "must keep Node and RBAC, as in Node,RBAC,Webhook"
	case flag == "enable-admission-plugins" && !has("NodeRestriction"):
		return "must keep NodeRestriction, which stops a node from changing others"
	case flag == "disable-admission-plugins" && has("NodeRestriction"):
		return "cannot have NodeRestriction, which stops a node from changing others"
	}
	return ""
}

func (k *Checker) checkOIDC(oidc yamlpos.Entry) {
	for _, e := range oidc.Fields() {
		k.Require(e, e.Key == "ca" || !strings.ContainsFunc(e.Text, unicode.IsControl), "%s cannot hold line breaks or other control characters", e.Key)
	}
	k.CheckForm(oidc.Get("issuer"), isIssuer, "an https URL with no user, query or fragment")
	k.CheckForm(oidc.Get("clientID"), func(id string) bool { return id != "" }, "the id that the provider gave the client")
	for _, e := range []yamlpos.Entry{oidc.Get("usernamePrefix"), oidc.Get("groupsPrefix")} {
		for _, reserved := range []string{"system:", "drover:", "kubeadm:"} {
			if k.Given(e) && strings.HasPrefix(e.Text, reserved) {
				k.Refuse(e, "%s cannot start with %s, which is reserved for the cluster's own", e.Key, reserved)
			}
		}
	}
	// The text is never quoted, since a private key may have been pasted by mistake.
	if ca := oidc.Get("ca"); k.Given(ca) && ca.Text != "" && !onlyCertificates(ca.Text) {
		k.Refuse(ca, `ca must be PEM certificates and no key, written under "ca: |"`)
	}
}

func isIssuer(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme == "https" && u.Hostname() != "" && u.User == nil && !strings.ContainsAny(text, "?# ")
}

func onlyCertificates(text string) bool {
	count := 0
	for block, rest := pem.Decode([]byte(text)); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err != nil || block.Type != "CERTIFICATE" {
			return false
		}
		count++
	}
	// Decode skips a block that is damaged.
	return count > 0 && count == strings.Count(text, "-----BEGIN")
}
