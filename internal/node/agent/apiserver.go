package agent

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/etcdnode"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/pki"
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

// kubeadm mounts this directory into the API server, which reads the file again every minute.
const encryptionPath = hostos.PKIDir + "/encryption.json"

// encryptionConfig has no identity provider: no Secret was ever stored unencrypted. Secretbox is
// authenticated, and unlike AES-GCM it needs no new key every 200,000 writes.
const encryptionConfig = `{"apiVersion":"apiserver.config.k8s.io/v1","kind":"EncryptionConfiguration",` +
	`"resources":[{"resources":["secrets"],"providers":[{"secretbox":{"keys":%s}}]}]}`

func renderEncryptionConfig(keys pki.EncryptionKeys) ([]byte, error) {
	type secretboxKey struct {
		Name   string `json:"name"`
		Secret []byte `json:"secret"`
	}
	var inUse []secretboxKey
	for _, key := range keys.InUse() {
		inUse = append(inUse, secretboxKey{key.Name, key.Secret})
	}
	list, err := json.Marshal(inUse)
	return fmt.Appendf(nil, encryptionConfig, list), err
}

// syncEncryptionKeys rewrites the file only if the store's keys have changed.
func (a *agent) syncEncryptionKeys(ctx context.Context) error {
	keys, err := pki.Load(ctx, a.platform.Store)
	if err != nil {
		return err
	}
	text, err := renderEncryptionConfig(keys.Encryption)
	if err != nil {
		return err
	}
	return hostos.UpdateFile(encryptionPath, text, 0o600)
}

// reloadKeys returns once the API server has started, or read the file, since it was written.
func (a *agent) reloadKeys(ctx context.Context) error {
	client, err := a.client()
	if err != nil {
		return err
	}
	if err := a.syncEncryptionKeys(ctx); err != nil {
		return err
	}
	file, err := os.Stat(encryptionPath)
	if err != nil {
		return err
	}
	return task.WaitEvery(ctx, "the API server to read its keys", 3*time.Second, func() error {
		loaded, err := kube.KeysLoaded(ctx, client)
		if err == nil && loaded.Before(file.ModTime()) {
			return errors.New("it reads them once a minute")
		}
		return err
	})
}
