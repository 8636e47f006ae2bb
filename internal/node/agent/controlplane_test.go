package agent

import (
	"testing"
	"time"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/spec"
)

func TestRenewalIsDueBeforeAndAfterExpiry(t *testing.T) {
	issued := time.Now()
	for name, want := range map[string][4]bool{
		"apiserver": {false, true, true, true}, "etcd": {false, true, true, true},
		"kubelet-client": {false, false, false, true}, "kubelet-server": {},
	} {
		for i, day := range []time.Duration{200, 280, 350, 366} {
			certificates := []boot.Certificate{{Name: "admin", Expires: issued.Add(2 * pki.Year)}, {Name: name, Expires: issued.Add(pki.Year)}}
			if got := renewalDue(certificates, issued.Add(day*24*time.Hour)); got != want[i] {
				t.Errorf("%s on day %d: due is %t", name, day, got)
			}
		}
	}
}

func TestAPIServerFlagsIncludeTheFilesSettingsEscaped(t *testing.T) {
	for name, c := range map[string]struct {
		file spec.APIServer
		// want has "" for a flag that must be left out.
		want map[string]string
	}{
		"by default":    {want: map[string]string{"encryption-provider-config": encryptionPath, "oidc-issuer-url": "", "audit-log-path": ""}},
		"a variable":    {spec.APIServer{Args: map[string]string{"a": "$(HOME) $$"}}, map[string]string{"a": "$$(HOME) $$$$"}},
		"a flag we set": {spec.APIServer{Args: map[string]string{"shutdown-delay-duration": "9s"}}, map[string]string{"shutdown-delay-duration": "9s"}},
		"OIDC": {
			spec.APIServer{OIDC: &spec.OIDC{Issuer: "https://id.example.com", ClientID: "$(ID)", CA: "text"}},
			map[string]string{"oidc-issuer-url": "https://id.example.com", "oidc-client-id": "$$(ID)", "oidc-ca-file": oidcCAPath, "oidc-groups-claim": ""},
		},
		"audit": {spec.APIServer{Audit: &spec.Audit{KeepDays: 7}}, map[string]string{"audit-policy-file": auditPolicyPath, "audit-log-maxage": "7"}},
	} {
		got := map[string]string{}
		for _, flag := range (&agent{Config: boot.Config{APIServer: c.file}}).apiServerArguments() {
			if got[flag.Name] != "" || flag.Value == "" {
				t.Errorf("%s: --%s is repeated or empty", name, flag.Name)
			}
			got[flag.Name] = flag.Value
		}
		for flag, want := range c.want {
			if got[flag] != want {
				t.Errorf("%s: --%s is %q, want %q", name, flag, got[flag], want)
			}
		}
	}
}

func TestTheEncryptionConfigurationListsTheActiveKeyFirst(t *testing.T) {
	got, err := renderEncryptionConfig(pki.EncryptionKeys{
		{Name: "a", Secret: []byte("1"), State: pki.Retired},
		{Name: "b", Secret: []byte("2"), State: pki.Previous},
		{Name: "c", Secret: []byte("3"), State: pki.Active},
	})
	must(t, err)
	// Any other text would make a new agent rewrite the file.
	want := `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration","resources":[{"resources":["secrets"],` +
		`"providers":[{"secretbox":{"keys":[{"name":"c","secret":"Mw=="},{"name":"b","secret":"Mg=="}]}}]}]}`
	if string(got) != want {
		t.Errorf("got %s", got)
	}
}
