package agent

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	oidcAuthorityPath = pkiDir + "/oidc-ca.crt"
	auditPolicyPath   = pkiDir + "/audit-policy.yaml"
	auditDir          = "/var/log/kubernetes"
)

//go:embed audit-policy.yaml
var defaultAuditPolicy string

// apiServerArguments are drover's, then the file's, which win.
func (a *agent) apiServerArguments() (arguments []argument) {
	flags := map[string]string{
		"encryption-provider-config": encryptionPath, "encryption-provider-config-automatic-reload": "true",
		"kubelet-certificate-authority": pkiDir + "/ca.crt",
		// A node's name and addresses are checked before its serving certificate is signed.
		"kubelet-preferred-address-types": "InternalIP",
		"enable-bootstrap-token-auth":     "false",
		// A cloud's is set from the start, wanted or not, since no token would outlive a change.
		"service-account-issuer": a.settings.Issuer,
		// A stopping server gives the balancer time to notice, and does not wait a minute for watches.
		"shutdown-delay-duration": "5s", "shutdown-watch-termination-grace-period": "1s",
	}
	if a.platform.BindAPIToNodeAddress {
		flags["bind-address"] = a.self.Address.String()
	}
	if oidc := a.APIServer.OIDC; oidc != nil {
		maps.Copy(flags, map[string]string{
			"oidc-issuer-url": oidc.Issuer, "oidc-client-id": oidc.ClientID,
			"oidc-username-claim": oidc.UsernameClaim, "oidc-username-prefix": oidc.UsernamePrefix,
			"oidc-groups-claim": oidc.GroupsClaim, "oidc-groups-prefix": oidc.GroupsPrefix,
		})
		if oidc.CA != "" {
			flags["oidc-ca-file"] = oidcAuthorityPath
		}
	}
	if audit := a.APIServer.Audit; audit != nil {
		maps.Copy(flags, map[string]string{
			"audit-policy-file": auditPolicyPath, "audit-log-path": auditDir + "/audit.log",
			// At most a gigabyte, so that it cannot fill the disk that etcd is on.
			"audit-log-maxage": fmt.Sprint(audit.KeepDays), "audit-log-maxsize": "100", "audit-log-maxbackup": "9",
		})
	}
	maps.DeleteFunc(flags, func(_, value string) bool { return value == "" })
	maps.Copy(flags, a.APIServer.Args)
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		// Kubernetes would expand $(NAME), and reads $$ as $.
		arguments = append(arguments, argument{name, strings.ReplaceAll(flags[name], "$", "$$")})
	}
	return arguments
}

func (a *agent) apiServerVolumes() (volumes []volume) {
	if a.settings.DedicatedEtcd {
		volumes = append(volumes, volume{"etcd-hosts", etcdHostsPath, "/etc/hosts", "File"})
	}
	if a.APIServer.Audit != nil {
		volumes = append(volumes, volume{"audit-log", auditDir, auditDir, "DirectoryOrCreate"})
	}
	return volumes
}

func (a *agent) writeAPIServerFiles() error {
	var errs []error
	if oidc := a.APIServer.OIDC; oidc != nil && oidc.CA != "" {
		errs = append(errs, writeFile(oidcAuthorityPath, []byte(oidc.CA), 0o644))
	}
	if audit := a.APIServer.Audit; audit != nil {
		errs = append(errs, writeFile(auditPolicyPath, []byte(cmp.Or(audit.Policy, defaultAuditPolicy)), 0o600))
	}
	return errors.Join(errs...)
}
