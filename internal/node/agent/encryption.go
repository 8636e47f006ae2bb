package agent

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/hostos"
	"github.com/drover-project/drover/internal/node/task"
	"github.com/drover-project/drover/internal/pki"
)

// kubeadm mounts this directory into the API server, which reads the file again every minute.
const encryptionPath = hostos.PKIDir + "/encryption.json"

type encryptionConfiguration struct {
	typeMeta
	Resources []encryptedResources `json:"resources"`
}

type encryptedResources struct {
	Resources []string             `json:"resources"`
	Providers []encryptionProvider `json:"providers"`
}

type encryptionProvider struct {
	Secretbox struct {
		Keys []encryptionKey `json:"keys"`
	} `json:"secretbox"`
}

type encryptionKey struct {
	Name   string `json:"name"`
	Secret []byte `json:"secret"`
}

// encryptionConfig has no identity provider: no Secret was ever stored unencrypted. Secretbox is
// authenticated, and unlike AES-GCM it needs no new key every 200,000 writes.
func encryptionConfig(keys pki.EncryptionKeys) encryptionConfiguration {
	var provider encryptionProvider
	for _, key := range keys.InUse() {
		provider.Secretbox.Keys = append(provider.Secretbox.Keys, encryptionKey{key.Name, key.Secret})
	}
	return encryptionConfiguration{
		typeMeta:  typeMeta{"apiserver.config.k8s.io/v1", "EncryptionConfiguration"},
		Resources: []encryptedResources{{Resources: []string{"secrets"}, Providers: []encryptionProvider{provider}}},
	}
}

// syncEncryptionKeys rewrites the file only if the store's keys have changed.
func (a *agent) syncEncryptionKeys(ctx context.Context) error {
	keys, err := pki.Load(ctx, a.platform.Store)
	if err != nil {
		return err
	}
	text, err := json.Marshal(encryptionConfig(keys.Encryption))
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
