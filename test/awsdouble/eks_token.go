package awsdouble

import (
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/netip"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	authentication "k8s.io/api/authentication/v1"
)

const (
	clusterHeader = "x-k8s-aws-id"
	maxTokenSize  = 4 << 10
)

var (
	stsHost        = regexp.MustCompile(`^sts(\.[a-z0-9-]+)?\.amazonaws\.com$`)
	tokenParameter = regexp.MustCompile(`(?i)^(action|version|x-amz-(algorithm|credential|date|expires|security-token|signature|signedheaders|user-agent))$`)
)

// TokenWebhook answers the TokenReviews of a cluster's kube-apiserver, as EKS's authenticator does. Of
// the access policies, only AmazonEKSClusterAdminPolicy on the whole cluster has an effect, which is
// membership of system:masters.
func (c *Cloud) TokenWebhook(cluster string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, httpRequest *http.Request) {
		var review authentication.TokenReview // v1beta1 has the same form, and gets its own version back
		if err := json.NewDecoder(httpRequest.Body).Decode(&review); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer := authentication.TokenReview{TypeMeta: review.TypeMeta}
		refused := attempt(func() {
			who := c.signerOf(review.Spec.Token, cluster)
			c.read(func() { answer.Status.User = c.kubernetesUser(cluster, who) })
		})
		answer.Status.Authenticated = refused == nil
		if refused != nil {
			answer.Status.Error = refused.message
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer) // a client that has left needs no answer
	})
}

// signerOf verifies a token, which is a presigned GetCallerIdentity that covers the cluster's name.
func (c *Cloud) signerOf(token, cluster string) *identity {
	encoded, prefixed := strings.CutPrefix(token, "k8s-aws-v1.")
	decoded, errDecoding := base64.RawURLEncoding.DecodeString(encoded)
	target, errParsing := url.Parse(string(decoded))
	wellFormed := prefixed && errDecoding == nil && errParsing == nil
	if !wellFormed || len(token) > maxTokenSize {
		denied.refuse("The token is not k8s-aws-v1. and a URL in unpadded base64url, of at most %d bytes", maxTokenSize)
	}
	// A client that was given the double's address signs for that in place of STS's.
	_, notAddress := netip.ParseAddr(target.Hostname())
	isSTS := notAddress == nil || target.Scheme == "https" && stsHost.MatchString(target.Host)
	if !isSTS || !oneOf(target.Path, "", "/") {
		denied.refuse("The token's URL is not STS's")
	}
	query := target.Query()
	for name, values := range query {
		if !tokenParameter.MatchString(name) || len(values) > 1 {
			denied.refuse("The token has the unexpected parameter %s", name)
		}
	}
	paramsOfForm(query).needNumber("X-Amz-Expires", 0, 900)
	httpRequest := &http.Request{Method: http.MethodGet, URL: target, Host: target.Host, Header: http.Header{}}
	httpRequest.Header.Set(clusterHeader, cluster)
	r := &request{Cloud: c, httpRequest: httpRequest, service: c.services["sts"], signed: parseSignature(httpRequest)}
	isIdentityCall := r.signed != nil && r.signed.service == "sts" && query.Get("Action") == "GetCallerIdentity"
	if !isIdentityCall || !slices.Contains(r.signed.headers, clusterHeader) {
		denied.refuse("The token is not a GetCallerIdentity with a signature that covers %s", clusterHeader)
	}
	r.authenticate(&Call{})
	return r.caller
}

func (c *Cloud) kubernetesUser(cluster string, who *identity) authentication.UserInfo {
	var e *accessEntry
	if k := c.clusters[cluster]; k != nil {
		e = k.entries[c.principalOf(who)]
	}
	if e == nil || e.role != nil && e.role != c.roleNamed(who.role) {
		denied.refuse("%s has no access entry in the cluster %s", who.arn, cluster)
	}
	session := path.Base(who.arn)
	hostname := ""
	groups := slices.Clone(e.groups)
	if e.class == nodeEntry {
		i := c.instances.byID[session]
		if i == nil || i.gone {
			denied.refuse("The session %s is not an instance's", session)
		}
		hostname, groups = i.hostname(), append(groups, "system:bootstrappers")
	}
	if p, has := e.policies[clusterAdminPolicy]; has && len(p.namespaces) == 0 {
		groups = append(groups, "system:masters")
	}
	fill := strings.NewReplacer(
		"{{SessionName}}", strings.ReplaceAll(session, "@", "-"), "{{SessionNameRaw}}", session, "{{EC2PrivateDNSName}}", hostname)
	return authentication.UserInfo{Username: fill.Replace(e.username), UID: "aws-iam-authenticator:" + Account + ":" + who.userID, Groups: groups}
}
