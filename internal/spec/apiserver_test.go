package spec_test

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"strconv"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec"
)

// inAPIServer returns a local cluster whose apiServer has these lines, from line 7 and column 5.
func inAPIServer(lines ...string) string {
	return onLocal + "controlPlane:\n  apiServer:\n    " + strings.Join(lines, "\n    ") + "\n"
}

// withRules returns a cluster with an audit policy whose rules are at line 11 and column 16.
func withRules(rules string) string {
	return inAPIServer("audit:", "  policy: |", "    apiVersion: audit.k8s.io/v1", "    kind: Policy", "    rules: "+rules)
}

func certificate(t *testing.T) string {
	t.Helper()
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func fullAPIServer(t *testing.T) string {
	return withRules(`[{level: None, nonResourceURLs: ["/healthz*"]}, {level: Request, resources: [{group: "", resources: [pods/log]}]}]`) +
		`        metadata: {name: mine}
        omitStages: [RequestReceived]
    names: [api.shop.example, "*.shop.example", 203.0.113.7]
    args: {--event-ttl: 2h, v: 2, authorization-mode: "Node,RBAC,Webhook"}
    oidc: {issuer: "https://id.example/a", clientID: 007, groupsClaim: groups, ca: ` + strconv.Quote(certificate(t)) + "}\n"
}

func TestAPIServerSurvivesEncodingJSON(t *testing.T) {
	s := mustRead(t, fullAPIServer(t)).ControlPlane.APIServer
	same(t, s.Args, map[string]string{"event-ttl": "2h", "v": "2", "authorization-mode": "Node,RBAC,Webhook"})
	same(t, s.OIDC.ClientID, "007")
	encoded, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	var back spec.APIServer
	if err := json.Unmarshal(encoded, &back); err != nil {
		t.Fatal(err)
	}
	same(t, back, s)
}

func TestAPIServerJSONLeavesOutWhatIsUnset(t *testing.T) {
	for file, want := range map[string]string{
		onLocal:                              `{"size":1}`,
		inAPIServer("names: []", "args: {}"): `{"size":1}`,
		inAPIServer("audit: {}"):             `{"size":1,"apiServer":{"audit":{"keepDays":30}}}`,
		inAPIServer(`oidc: {issuer: "https://a", clientID: b}`): `{"size":1,"apiServer":{"oidc":{"issuer":"https://a","clientID":"b","groupsPrefix":"oidc:"}}}`,
	} {
		got, err := json.Marshal(mustRead(t, file).ControlPlane)
		if err != nil {
			t.Fatal(err)
		}
		same(t, string(got), want)
	}
}

func TestCertificateNames(t *testing.T) {
	for _, name := range []string{"", "https://a.example", "a.example:6443", "a b", "10.0.0.0/8", "fe80::1%eth0"} {
		refused(t, inAPIServer("names: ["+strconv.Quote(name)+"]"), "7:13: invalid name")
	}
}

func TestUnsafeFlagsAreRefused(t *testing.T) {
	for _, flag := range strings.Fields(`etcd-servers --etcd-prefix encryption-provider-config encryption-provider-config-automatic-reload
		advertise-address secure-port service-cluster-ip-range service-account-key-file service-account-signing-key-file client-ca-file
		tls-cert-file tls-private-key-file kubelet-client-key kubelet-client-certificate kubelet-certificate-authority
		requestheader-allowed-names proxy-client-key-file authorization-config enable-bootstrap-token-auth`) {
		refused(t, inAPIServer("args: {"+flag+": x}"), "7:12: cannot be set")
	}
	for _, flag := range []string{"etcd_servers", "---etcd-servers", "etcd-servers=x", "-v", `""`} {
		refused(t, inAPIServer("args: {"+flag+": x}"), "7:12: invalid flag")
	}
	refused(t, inAPIServer("args: {v: 1, --v: 2}"), "7:18: duplicate flag")
	refused(t, inAPIServer(`args: {v: "1\n"}`), "7:15: control characters")
	refused(t, inAPIServer("args: {authorization-mode: RBAC}"), "7:32: keep Node and RBAC")
	refused(t, inAPIServer(`args: {authorization-mode: 'Node,RBAC,"AlwaysAllow"'}`), "7:32: AlwaysAllow")
	refused(t, inAPIServer("args: {enable-admission-plugins: AlwaysPullImages}"), "7:38: keep NodeRestriction")
	refused(t, inAPIServer("args: {disable-admission-plugins: NodeRestriction}"), "7:39: cannot have NodeRestriction")

	mustRead(t, inAPIServer("args: {oidc-client-id: a, audit-log-path: b}"))
	refused(t, inAPIServer("args: {audit-log-path: b}", "audit: {}"), "7:12: use apiServer.audit")
	refused(t, inAPIServer("args: {oidc-client-id: a}", `oidc: {issuer: "https://a", clientID: b}`), "7:12: use apiServer.oidc")
}

func TestOIDC(t *testing.T) {
	refused(t, inAPIServer("oidc: {}"), "7:5: needs clientID", "7:5: needs issuer")
	for _, issuer := range []string{"", "http://a", "https://", "https://a?b", "https://a#", "https://u@a"} {
		refused(t, inAPIServer("oidc: {issuer: "+strconv.Quote(issuer)+", clientID: a}"), "7:20: an https URL")
	}
	with := func(line string) string {
		return inAPIServer("oidc:", "  issuer: https://a", "  clientID: b", "  "+line)
	}
	refused(t, with(`groupsPrefix: "system:"`), "10:21: reserved")
	refused(t, with(`groupsClaim: "a\nb"`), "10:20: control characters")
	key := string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: []byte("key")}))
	for _, ca := range []string{"ca.pem", certificate(t) + key, certificate(t) + certificate(t)[:90]} {
		refused(t, with("ca: "+strconv.Quote(ca)), "10:11: PEM certificates")
	}
}

func TestAuditPolicy(t *testing.T) {
	refused(t, withRules("[]"), "11:9: needs rules")
	refused(t, withRules("[{level: All}]"), "11:25: write None, Metadata")
	refused(t, withRules("[{level: None, user: [a]}]"), `11:31: did you mean "users"?`)
	refused(t, withRules("[{level: None, omitStages: [a]}]"), "11:44: RequestReceived")
	refused(t, withRules("[{level: None, nonResourceURLs: [a]}]"), "11:49: starts with /")
	refused(t, withRules("[{level: None, nonResourceURLs: [/a], namespaces: [b]}]"), "11:31: cannot have resources")
	refused(t, withRules("[{level: None, resources: [{group: apps/v1}]}]"), "11:51: no version")
	refused(t, withRules("[{level: None, resources: [{resourceNames: [a]}]}]"), "11:43: needs resources")
	refused(t, strings.Replace(withRules("[{level: None}]"), "Policy", "Pod", 1), "10:15: write Policy")
	refused(t, inAPIServer("audit: {policy: policy.yaml}"), "7:21: the text of an audit Policy")
	refused(t, inAPIServer(`audit: {policy: "a: [b"}`), "7:21: of the audit policy")
	refused(t, inAPIServer("audit: {keepDays: 0}"), "7:23: the least is 1")
}
