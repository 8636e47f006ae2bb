package cli

import (
	"crypto/ed25519"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	"github.com/drover-project/drover/internal/spec"
)

// sshMayAsk is true if a person can answer, at a terminal or through a program of their choice.
func sshMayAsk() bool { return isTerminal(os.Stderr) || os.Getenv("SSH_ASKPASS") != "" }

// addKey makes a key pair beside a starter file, and returns the file with the key named in it.
func (a *app) addKey(starter []byte, chosen spec.TargetName, name string) ([]byte, error) {
	if chosen != metalconfig.Provider.Name {
		return nil, errors.New("--key is for metal: on other targets drover makes its own logins")
	}
	path := filepath.Join(filepath.Dir(a.filePath()), name+"-key")
	for _, taken := range []string{a.filePath(), path, path + ".pub"} {
		if _, err := os.Lstat(taken); err == nil {
			return nil, fmt.Errorf("%s exists already; name another file with -f, or another cluster with --name", taken)
		}
	}
	_, key, err := ed25519.GenerateKey(nil)
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromKey(key)
	if err != nil {
		return nil, err
	}
	private, err := ssh.MarshalPrivateKey(key, "drover "+name)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.WriteFile(path, pem.EncodeToMemory(private), 0o600), createFile(path+".pub", ssh.MarshalAuthorizedKey(signer.PublicKey()))); err != nil {
		return nil, err
	}
	fmt.Fprintf(os.Stderr, "Wrote %s, which is secret. Give each host %[1]s.pub, as with `ssh-copy-id -i %[1]s HOST`.\n", path)
	return metalconfig.WithIdentityFile(starter), nil
}
