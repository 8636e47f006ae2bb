//go:build linux

package testenv

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/util/keyutil"

	"github.com/drover-project/drover/internal/store"
)

// Secrets maps every encoding of a secret to the secret's name.
type Secrets map[string]string

// Add adds a secret as plain text, in hex, and in base64 at each alignment.
func (s Secrets) Add(name string, secret []byte) {
	s[string(secret)], s[hex.EncodeToString(secret)] = name, name
	for skip := range 3 {
		whole := secret[skip:]
		s[base64.StdEncoding.EncodeToString(whole[:len(whole)/3*3])] = name
	}
}

// addKey adds each line of a private key's PEM body, except those that its public key contains.
func (s Secrets) addKey(t testing.TB, name, text string) {
	key, err := keyutil.ParsePrivateKeyPEM([]byte(text))
	Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.(crypto.Signer).Public())
	Must(t, err)
	block, _ := pem.Decode([]byte(text))
	for line := range slices.Chunk(block.Bytes, 48) {
		if len(line) >= 16 && !bytes.Contains(public, line) {
			s.Add(name, line)
			s.Add(name, []byte(base64.StdEncoding.EncodeToString(line)))
		}
	}
}

// addStored treats every string as a secret unless its field is known to be public, so that new keys are covered.
func (s Secrets) addStored(t testing.TB, path string, raw json.RawMessage) {
	var fields map[string]json.RawMessage
	var items []json.RawMessage
	var text string
	switch {
	case json.Unmarshal(raw, &fields) == nil:
		for name, field := range fields {
			if !slices.Contains([]string{"certificate", "public", "name", "state"}, name) {
				s.addStored(t, path+"."+name, field)
			}
		}
	case json.Unmarshal(raw, &items) == nil:
		for _, item := range items {
			s.addStored(t, path, item)
		}
	case json.Unmarshal(raw, &text) == nil && strings.HasPrefix(text, "-----BEGIN"):
		s.addKey(t, path, text)
	default:
		s.Add(path, []byte(text))
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil {
			s.Add(path, decoded)
		}
	}
}

// FoundIn returns the names of the secrets that a text contains.
func (s Secrets) FoundIn(text string) (names []string) {
	for form, name := range s {
		if !slices.Contains(names, name) && strings.Contains(text, form) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Secrets are the cluster's keys, read from a backup since every target has those, its local
// machines' credentials, and the secrets in drover's environment.
func (c *Cluster) Secrets(t testing.TB) Secrets {
	t.Helper()
	secrets, path := Secrets{"PRIVATE KEY-----": "some private key"}, filepath.Join(c.Dir, "keys.tar")
	c.Run(t, "backup", "--out", path)
	var backup struct{ Keys json.RawMessage }
	Must(t, json.Unmarshal([]byte(untar(t, bytes.NewReader(read(t, path)))["backup.json"]), &backup))
	secrets.addStored(t, "keys", backup.Keys)
	if state, err := os.ReadFile(filepath.Join(c.Home(), "local", c.Name, "cloud", "state.json")); err == nil {
		var cloud struct{ Machines []struct{ Credential []byte } }
		Must(t, json.Unmarshal(state, &cloud))
		for _, m := range cloud.Machines {
			secrets.Add("a machine's credential", m.Credential)
		}
	}
	for _, setting := range c.Env {
		if name, value, _ := strings.Cut(setting, "="); len(value) >= 8 && (strings.Contains(name, "SECRET") || strings.Contains(name, "TOKEN")) {
			secrets.Add(name, []byte(value))
		}
	}
	return secrets
}

// Diagnose runs `diagnose`, and returns the archive's files by their names within its directory.
func (c *Cluster) Diagnose(t testing.TB, flags ...string) map[string]string {
	t.Helper()
	path := filepath.Join(c.Dir, strings.TrimSpace(c.Run(t, append([]string{"diagnose"}, flags...)...)))
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
		t.Fatalf("the archive's mode is not 0600: %v, %v", info, err)
	}
	unzipped, err := gzip.NewReader(bytes.NewReader(read(t, path)))
	Must(t, err)
	files := map[string]string{}
	for name, text := range untar(t, unzipped) {
		_, name, _ = strings.Cut(name, "/")
		files[name] = text
	}
	return files
}

// userDataAndLogs prints a machine's user data and all its logs, unredacted.
const userDataAndLogs = `zcat -f /var/lib/cloud/instance/user-data.txt && cat /etc/drover/boot.json && journalctl --no-pager &&
{ find /var/log -type f -name '*.log*' -exec zcat -f {} + 2>&1; true; }`

// CheckSecrets searches all that drover has printed since the last check, a plan, the status, a
// diagnosis, every machine's logs and user data, and on local the store's public objects. It returns
// the number of bytes searched.
func (c *Cluster) CheckSecrets(t testing.TB) (searched int) {
	t.Helper()
	secrets := c.Secrets(t)
	search := func(where, text string) {
		t.Helper()
		searched += len(text)
		if found := secrets.FoundIn(text); found != nil {
			t.Errorf("%s shows %q", where, found)
		}
	}
	diagnosis := c.Diagnose(t)
	for _, name := range slices.Sorted(maps.Keys(diagnosis)) {
		search("the diagnosis's "+name, diagnosis[name])
	}
	for _, m := range c.Status(t).Machines {
		if diagnosis["machines/"+m.Node+"/drover.log"] == "" {
			t.Errorf("the diagnosis has no log of %s:\n%s", m.Node, diagnosis["missing.txt"])
		}
		search("a log or the user data of "+m.Node, c.On(t, m.Node, userDataAndLogs))
	}
	for _, pattern := range []string{"store/" + store.RecordKey, "store/" + store.PublicPrefix + "*.json", "cloud/*.log"} {
		paths, _ := filepath.Glob(filepath.Join(c.Home(), "local", c.Name, pattern))
		for _, path := range paths {
			search(path, string(read(t, path)))
		}
	}
	c.Plan(t)
	c.Run(t, "status")
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, command := range c.commands {
		search(fmt.Sprintf("the output of %q", command.Args[1:]), command.Output())
	}
	c.commands = nil
	return searched
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return data
}

func untar(t testing.TB, from io.Reader) map[string]string {
	files := map[string]string{}
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		Must(t, err)
		text, err := io.ReadAll(archive)
		Must(t, err)
		files[header.Name] = string(text)
	}
}
