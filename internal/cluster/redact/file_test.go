package redact

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

const header = "apiVersion: drover/v1\nkind: Cluster\nname: shop\nlocal: {}\n"

func values(text string) string { return "addons: {app: {chart: ./app, values: " + text + "}}" }
func pool(text string) string   { return "pools:\n  web:\n    " + text }

func cloudInit(text string) string {
	return pool("cloudInit: |\n      " + strings.ReplaceAll(text, "\n", "\n      ") + "\n")
}

func encodings(t *testing.T, text string) [][]byte {
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return [][]byte{[]byte(text), []byte("\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")), wide}
}

func TestSecretsAreTakenOutOfAFile(t *testing.T) {
	for _, text := range []string{
		values("{auth: {password: swordfish}}"),
		values("{auth: {rootPassword: 'swordfish'}}"),
		values("{apiKey: swordfish}"),
		values("{datadog: {appKey: swordfish}}"),
		values("{db: {pass: swordfish}}"),
		values("{secrets: {anything: [swordfish]}}"),
		values("{secret: {name: app, file: swordfish}}"),
		values("{env: [{name: DB_PASSWORD, value: swordfish}]}"),
		values("{extraArgs: [--client-secret, swordfish]}"),
		values("{extraArgs: [--client-secret=swordfish]}"),
		values("{database: 'postgres://app:swordfish@db/app'}"),
		values("{database: 'app:swordfish@tcp(db:3306)/app'}"),
		values("{slack: 'https://hooks.slack.com/services/T/B/swordfish'}"),
		values("{seed: swordfish8f3k2j9x}"),
		values("{seed: super-secret-swordfish}"),
		values("{objects: [{kind: Secret, stringData: {a: swordfish}}]}"),
		values(`{config: "[db]\npw = swordfish\n"}`),
		values("{harmless: &shared swordfish, password: *shared}"),
		values("{base: &base {value: swordfish}, token: {<<: *base}}"),
		pool("cloudInit: |\n      #!/bin/sh\n      cat > /etc/token <<EOF\n      swordfish\n      EOF\n"),
		pool("cloudInit: |\n      #!/bin/sh\n      echo root:swordfish | chpasswd\n"),
		pool("cloudInit: |\n      #!/bin/sh\n      export DB_PASS=swordfish\n"),
		pool("cloudInit: |\n      #!/bin/sh\n      join swordfish8f3k2j9x\n"),
		pool("roll: {beforeDrain: [curl, -u, 'ops:swordfish', 'https://lb.example']}"),
		pool("roll: {healthGate: [./check, --token, swordfish]}"),
		pool("roll: {healthGate: [sh, -c, 'curl -H \"X-Auth: swordfish\" lb']}"),
		pool("roll: {gates: [{http: 'https://ops:swordfish@shop.example/'}]}"),
		pool("roll: {gates: [{http: 'https://shop.example/?k=swordfish'}]}"),
		pool("roll: {gates: [{http: 'https://shop.example/ping/swordfish81736'}]}"),
		"controlPlane: {apiServer: {args: {some-token: swordfish}}}",
		"# password: swordfish\npools: {}",
		"pools: {} # was https://ops:swordfish@shop.example/",
		"pools: {}\n---\n# token=swordfish",
		values("{env: ['DB_PASS=swordfish']}"),
		values("{conn: 'Server=db;Uid=a;Pwd=swordfish;'}"),
		values("{auth: 'admin:swordfish'}"),
		values("{auth: {value: swordfish}}"),
		values("{env: ['DB_PASS=$swordfish']}"),
		values("{url: 'jdbc:sqlserver://db;user=a;pwd=swordfish'}"),
		cloudInit("#!/bin/sh\n# echo root:swordfish | chpasswd"),
		values("{basicAuth: swordfish}"),
		values("{requirepass: swordfish}"),
		values("{env: {PGPASS: swordfish}}"),
		values("{dbpass: swordfish}"),
		values("{masterkey: swordfish}"),
		values("{existingPassword: swordfish}"),
		values("{headers: {X-Auth: swordfish}}"),
		values("{env: [{name: SMTP_AUTH, value: swordfish}]}"),
		values("{flags: '--port 1 --requirepass swordfish'}"),
		values("{command: [sshpass, -p, swordfish]}"),
		cloudInit("#!/bin/sh\nsshpass -p swordfish scp a b"),
		cloudInit("#!/bin/sh\nsubscription-manager register --activationkey swordfish"),
		cloudInit("#!/bin/sh\n# - name: DB_PASSWORD\n#   value: swordfish"),
		pool("cloudInit: &script \"#!/bin/sh\\nTOKEN=a\\necho swordfish\"\n") + values("{password: *script}"),
		"#   pass: swordfish\npools: {}",
		"#   key: swordfish8f3k2j9x\npools: {}",
		"# - name: DB_PASSWORD\n#   value: swordfish\npools: {}",
		"# - {value: swordfish, name: DB_PASSWORD}\npools: {}",
		"# https://discord.com/api/webhooks/1234567890123/swordfish\npools: {}",
	} {
		for _, source := range encodings(t, header+text+"\n") {
			file, err := ClusterFile(source)
			clean := !bytes.Contains(file.Source, []byte("swordfish")) && bytes.Contains(file.Source, []byte("name: shop"))
			if err != nil || len(file.Hidden) == 0 || !clean {
				t.Errorf("%s: hid %q, and left %s: %v", text, file.Hidden, file.Source, err)
				break
			}
			_, err = spectest.Read("cluster.yaml", bytes.NewReader(file.Source))
			if file.Hidden[0] != "comments" && (err == nil || !strings.Contains(err.Error(), "is a placeholder")) {
				t.Errorf("%s: the file could be applied without its secret: %v", text, err)
			}
		}
	}
}

func TestAFileWithoutSecretsStaysByteForByte(t *testing.T) {
	texts := []string{
		values("{image: {tag: v1.2.3-alpine3.20, digest: 'sha256:" + strings.Repeat("a1", 32) + "'}, replicas: 2}"),
		values("{auth: {enabled: true, existingSecret: app-db, passwordFile: /run/db}, imagePullSecrets: [{name: registry}]}"),
		values("{tolerations: [{key: dedicated, operator: Exists}], topologyKey: zone, secrets: {create: false}}"),
		values("{env: [{name: A, valueFrom: {secretKeyRef: {name: db, key: url}}}]}"),
		"addons: {external-secrets: {chart: ./app, valuesFromEnv: {auth.password: DB_PASSWORD}}}",
		pool("cloudInit: |\n      #!/bin/sh\n      apt-get install -y nfs-common\n      sysctl -w vm.max_map_count=262144\n      mkdir -p /data\n"),
		pool("roll: {beforeDrain: [./drain.sh, --wait], gates: [{http: 'https://shop.example/healthz?full=1'}]}"),
		pool("labels: {token: blue, values: a1b2c3d4e5f6}"),
		"store: s3://acme-123456789012/prod?endpoint=https://minio.example&region=eu-west-1",
		"notify: {urlFromEnv: SLACK_WEBHOOK}   # the token is in CI's secrets",
		cloudInit("#!/bin/sh\nexport DEBIAN_FRONTEND=noninteractive\napt-get install -y python3-pip fail2ban amazon-ssm-agent.x86_64"),
		cloudInit("#!/bin/sh\nmkfs.ext4 /dev/nvme1n1\nsysctl -w net.ipv4.ip_forward=1\nmount fs-0a1b2c3d4e5f6a7b8.efs.eu-west-1.amazonaws.com:/ /mnt"),
		cloudInit("#!/bin/sh\necho '" + strings.Repeat("a1", 32) + "  tool' | sha256sum -c\ncurl https://repo.example/gpg | apt-key add -"),
		cloudInit("#!/bin/sh\n# Get a token first.\nTOKEN=$(curl -X PUT http://imds/latest/api/token)\ncurl -H \"X-Token: $TOKEN\" http://imds/"),
		cloudInit("#!/bin/sh\ncat > ca.crt <<EOF\n-----BEGIN CERTIFICATE-----\nMIIBx9Kq2LmZ8vT4aB7c\n-----END CERTIFICATE-----\nEOF"),
		cloudInit("#cloud-config\nssh_pwauth: false\nssh_authorized_keys:\n  - ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl ops"),
		pool("roll: {beforeDrain: [./e2e-smoke.sh, --cluster=production, --region, eu-west-1], healthGate: [curl, 'https://shop.example/login']}"),
		pool("roll: {gates: [{http: 'https://shop.example/healthz?check=database'}]}"),
		pool("tags: {CostCenter: CC20240017}"),
		values("{matchLabels: {app: external-secrets}, auth: {username: app}, cacheBypass: all, zoneIdFilters: [Z0123456789ABC]}"),
		"controlPlane: {apiServer: {args: {feature-gates: 'InPlacePodVerticalScaling=true,ServiceAccountTokenJTI=true', anonymous-auth: 'false'}}}",
		"controlPlane: {apiServer: {args: {enable-admission-plugins: 'NodeRestriction,ValidatingAdmissionWebhook'}}}",
		"controlPlane: {apiServer: {args: {oidc-issuer-url: 'https://login.microsoftonline.com/72f988bf-86f1-41af-91ab-2d7cd011db47/v2.0'}}}",
		"# https://wiki.example/pages/viewpage.action?pageId=123456 and https://github.com/acme/infra/commit/3f9a1c07b2d4",
		"# https://docs.example/d/1xK9mP2qL7vRt8Zb3/edit#heading=h.4f7g8h2j9k1l",
		"# Secrets: see the vault\n# SPDX-License-Identifier: MIT",
	}
	for i := range texts {
		texts[i] = header + texts[i]
	}
	examples, _ := filepath.Glob("../../../examples/*/*.yaml") // the pattern is valid
	if len(examples) == 0 {
		t.Fatal("there are no examples")
	}
	for _, path := range examples {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if bytes.Contains(text, []byte("kind: Cluster\n")) {
			texts = append(texts, string(text))
		}
	}
	for _, target := range spectest.Providers {
		starter, err := spectest.Providers.Starter(target.Name, "shop", spec.Account{})
		if err != nil {
			t.Fatal(err)
		}
		texts = append(texts, string(starter))
	}
	for _, text := range texts {
		for _, source := range encodings(t, text) {
			if file, err := ClusterFile(source); err != nil || !bytes.Equal(file.Source, source) {
				t.Errorf("hid %q (%v) in:\n%.300s", file.Hidden, err, text)
				break
			}
		}
	}
}

func TestAScriptLosesOnlyTheLinesWithASecret(t *testing.T) {
	// A line that starts with ! is hidden.
	for _, lines := range []string{
		"#!/bin/sh\napt-get update\n!export TOKEN=swordfish\nreboot",
		"#!/bin/sh\n!cat <<-'END' > /etc/token\n!swordfish\n!\n!END\nreboot",
		"#!/bin/sh\ncat > /etc/app <<EOF\nport=1\n!pass=swordfish\nEOF",
		"#!/bin/sh\n!join swordfish \\\n!  --as-token \\\n!swordfish\nreboot",
		"#!/bin/sh\n!echo root:swordfish |\n!  chpasswd\nreboot",
		"#!/bin/sh\n!TOKEN='a\n!swordfish'\nreboot",
		"#!/bin/sh\n!echo 'swordfish\n!b' > /etc/token\nreboot",
		"#!/bin/sh\ncat > a <<EOF\n!-----BEGIN EC PRIVATE KEY-----\n!Proc-Type: 4\n!\n!swordfish\n!-----END EC PRIVATE KEY-----\nEOF",
		"#!/bin/sh\nbase64 -d <<EOF\n!" + strings.Repeat("x9Kq2LmZ", 8) + "\n!swordfish\nEOF",
		"#cloud-config\n!chpasswd:\n!  list: |\n!    root:swordfish\npackages: [jq]",
		"#!/bin/sh\n!{\n!echo swordfish\n!} > /etc/token\nreboot",
		"#cloud-config\nruncmd:\n- - join\n!  - --token\n!  - swordfish\npackages: [jq]",
		"#cloud-config\n!tokens:\n!- swordfish\npackages: [jq]",
		"#cloud-config\nwrite_files:\n!- content: |\n!    swordfish\n!  path: /etc/token\n!  owner: root\n- path: /etc/motd",
		"#cloud-config\nwrite_files:\n!- owner: root\n!  path: /etc/token\n!  content: swordfish\n- path: /etc/motd",
	} {
		file, err := ClusterFile([]byte(header + cloudInit(strings.ReplaceAll(lines, "\n!", "\n"))))
		want := header + cloudInit(regexp.MustCompile(`\n!( *).*(\n!.*)*`).ReplaceAllString(lines, "\n${1}"+Placeholder))
		if err != nil || string(file.Source) != want {
			t.Errorf("got\n%s\nwant\n%s%v", file.Source, want, err)
		}
	}
}

func TestPublicTextHasNoSecret(t *testing.T) {
	t.Setenv("DEPLOY_TOKEN", "swordfish")
	var secrets Secrets
	secrets.AddEnvironment()
	for text, want := range map[string]string{
		"the hook printed swordfish":                      "the hook printed [hidden]",
		"reading the token: denied":                       "reading the token: denied",
		`args: {"client-secret-x":"old"} → unset`:         `args: {"client-secret-x":"[hidden]"} → unset`,
		"--mirror=https://ci:hunter@mirror.example/k8s":   "--mirror=https://mirror.example/[hidden]",
		"GET https://shop.example/healthz: it is refused": "GET https://shop.example/healthz: it is refused",
	} {
		if got := secrets.Public(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
