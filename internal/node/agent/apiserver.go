package agent

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/node/etcdnode"
	"github.com/drover-project/drover/internal/node/hostos"
)

const (
	oidcCAPath      = hostos.PKIDir + "/oidc-ca.crt"
	auditPolicyPath = hostos.PKIDir + "/audit-policy.yaml"
	auditDir        = "/var/log/kubernetes"
)

//go:embed audit-policy.yaml
var defaultAuditPolicy string

// apiServerArguments are drover's flags, overridden by those of the cluster file.
func (a *agent) apiServerArguments() (arguments []argument) {
	flags := map[string]string{
		"encryption-provider-config": encryptionPath, "encryption-provider-config-automatic-reload": "true",
		"kubelet-certificate-authority": caPath,
		// A node's name and addresses are checked before its serving certificate is signed.
		"kubelet-preferred-address-types": "InternalIP",
		"enable-bootstrap-token-auth":     "false",
		// This is set from the start where the provider has one, since changing it invalidates every token.
		"service-account-issuer": a.settings.Issuer,
		// A stopping server gives the load balancer time to notice, and does not wait a minute for watches.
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
			flags["oidc-ca-file"] = oidcCAPath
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
		volumes = append(volumes, volume{"etcd-hosts", etcdnode.HostsPath, "/etc/hosts", "File"})
	}
	if a.APIServer.Audit != nil {
		volumes = append(volumes, volume{"audit-log", auditDir, auditDir, "DirectoryOrCreate"})
	}
	return volumes
}

func (a *agent) apiServerFiles() (files []hostos.File) {
	if oidc := a.APIServer.OIDC; oidc != nil && oidc.CA != "" {
		files = append(files, hostos.PublicFile(oidcCAPath, oidc.CA))
	}
	if audit := a.APIServer.Audit; audit != nil {
		files = append(files, hostos.PrivateFile(auditPolicyPath, cmp.Or(audit.Policy, defaultAuditPolicy)))
	}
	return files
}
