//go:build e2e && linux

package e2e

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/test/testenv"
)

func (s *shared) diagnose(t *testing.T) {
	t.Logf("searched %d bytes", s.CheckSecrets(t))

	// A machine leaks one secret of each kind, in forms that no pattern would recognise.
	const inScript, inAddon = "0ur-scr1pts-own", "our add-on's own"
	keys, err := pki.Load(t.Context(), s.Store())
	testenv.Must(t, err)
	s.Env = []string{"TOKEN=" + inAddon}
	s.writePools(t, `web: {size: 2, cloudInit: "#!/bin/sh\nenrol %s\n"}}
addons: {shop: {chart: %q, valuesFromEnv: {token: TOKEN}}`, inScript, filepath.Join(testenv.Root(), "examples", "addons", "web"))
	defer func() {
		s.Env = nil
		s.writePools(t, "web: {size: 2}")
	}()
	secrets := s.Secrets(t)
	secrets.Add("cloudInit", []byte(inScript))
	leak := strings.Join([]string{
		"leaked:", strings.Split(keys.Kubernetes.Key, "\n")[1], base64.StdEncoding.EncodeToString([]byte(keys.Etcd.Key)),
		base64.StdEncoding.EncodeToString(keys.Encryption[0].Secret), inScript, inAddon,
	}, " ")
	if found := secrets.FoundIn(leak); !slices.Equal(found, []string{"TOKEN", "cloudInit", "keys.encryption.secret", "keys.etcd.key", "keys.kubernetes.key"}) {
		t.Fatalf("the search finds only %q", found)
	}
	control, workers := s.Nodes(t, "control-plane")[0], s.Machines(t, "web")
	s.Run(t, "ssh", workers[0].Node, "--", "sh", "-c", `echo "$0" >>/var/log/drover.log`, leak)

	// The other's shell never answers.
	unresponsive := workers[1].Node
	s.On(t, unresponsive, `printf '#!/bin/sh\nexec sleep 30\n' >/usr/local/bin/timeout && chmod +x /usr/local/bin/timeout`)
	files := s.Diagnose(t, "--node", unresponsive, "--timeout", "3s")
	s.On(t, unresponsive, "rm /usr/local/bin/timeout")
	if !strings.Contains(files["missing.txt"], unresponsive+": --timeout has passed") {
		t.Errorf("missing.txt is %q", files["missing.txt"])
	}

	files = s.Diagnose(t)
	for name, want := range map[string]string{
		"status.json": `"healthy": true`, "record.json": s.Record(t).ID, "fleet.json": workers[1].ID,
		"kubernetes/nodes.json": "kubeletVersion", "kubernetes/system-pods.json": "coredns-",
		"kubernetes/node-events.log": "RegisteredNode", "kubernetes/system-events.log": "Pod/coredns-",
		"machines/" + control + "/pods/etcd.log":      "elected leader",
		"machines/" + control + "/system.txt":         "Debian",
		"machines/" + unresponsive + "/kubelet.log":   "registered node",
		"machines/" + workers[0].Node + "/drover.log": "leaked:" + strings.Repeat(" [hidden]", 5) + "\n",
	} {
		if !strings.Contains(files[name], want) {
			t.Errorf("%s lacks %q: %.300s", name, want, files[name])
		}
	}
	for name, text := range files {
		if found := secrets.FoundIn(text); found != nil || name == "missing.txt" {
			t.Errorf("%s shows %q: %.300s", name, found, text)
		}
	}
	s.Fails(t, "diagnose --node nobody --out none.tar.gz", `no node "nobody"`)
	if _, err := os.Stat(filepath.Join(s.Dir, "none.tar.gz")); err == nil {
		t.Error("a failure left an archive")
	}
}
