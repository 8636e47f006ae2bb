package addon

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
)

const previewChart = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: {{ .Values.replicas | default 1 }}
  template:
    spec:
      hostNetwork: {{ .Values.open | default false }}
      containers:
      - name: web
        image: "web:{{ .Values.tag }}"
        args: ["--key={{ .Values.token | default "" | b32enc }}"]
        env: [{name: MOTD, value: "{{ .Values.motd }}"}]
---
{apiVersion: v1, kind: Secret, metadata: {name: web}, stringData: {token: "{{ .Values.token }}"}}
{{- if .Values.token }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: "for-{{ lower .Values.token }}"}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: web}
rules: [{apiGroups: [""], resources: [{{ if .Values.open }}secrets{{ else }}pods{{ end }}], verbs: [get, list]}]
{{- if .Values.open }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: setup, annotations: {helm.sh/hook: pre-upgrade}}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, namespace: web, name: setup}]
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: LoadBalancer, ports: [{port: 443}]}}
{{- else }}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}}
{{- end }}
`

// released is the revision that Helm itself makes of an add-on.
func (f fixture) released(a *Addon) history {
	f.Helper()
	helm := action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
	values, err := a.helmValues(Cloud{})
	f.must(err)
	built, _, err := a.build(helm, values)
	f.must(err)
	install := action.NewInstall(helm)
	install.ReleaseName, install.Namespace = a.Name, a.releaseNamespace()
	install.DryRunStrategy = action.DryRunClient
	made, err := install.Run(built, values)
	f.must(err)
	made.(*release.Release).Info.Status = common.StatusDeployed
	return history{made.(*release.Release)}
}

func (f fixture) checkPreview(from history, to *Addon, want ...string) {
	f.Helper()
	values, err := Step{Addon: to}.previewAfter(f.Context(), from, nil, Cloud{})
	f.must(err)
	var lines []string
	for _, v := range values {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s | %s | %s %s", v.Name, v.Old, v.New, v.Warning)))
	}
	if got := strings.Join(lines, "\n"); got != strings.Join(want, "\n") {
		f.Errorf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

func newChartFixture(t *testing.T) fixture {
	f := newFixture(t)
	f.write("web/Chart.yaml", "{apiVersion: v2, name: web, version: 0.1.0}")
	f.write("web/templates/all.yaml", previewChart)
	f.write("web/templates/NOTES.txt", "Welcome: {{ .Values.token }}: to web")
	return f
}

func TestAPreviewNamesObjectsKeysAndAccess(t *testing.T) {
	f := newChartFixture(t)
	const container = "spec.template.spec.containers[web]"
	first := f.load("web: {chart: web, values: {tag: 1, motd: hello}}")[0]
	f.checkPreview(f.released(first), first)
	f.checkPreview(f.released(first), f.load("web: {chart: web, values: {tag: 2, motd: bye, open: true}}")[0],
		"ClusterRole | web: get, list on pods | web: get, list on secrets",
		"ClusterRoleBinding |  | setup: ClusterRole cluster-admin to ServiceAccount web/setup administrator",
		"Deployment web/web | "+container+".env[MOTD].value | "+container+".env[MOTD].value",
		"Deployment web/web | "+container+".image: web:1 | "+container+".image: web:2",
		"Deployment web/web | spec.template.spec.hostNetwork: false | spec.template.spec.hostNetwork: true",
		"Service |  | web/web: LoadBalancer for port 443 from anyone open to the whole internet",
		"Service |  | web/web")
	f.checkPreview(f.released(first), nil,
		"ClusterRole | web: get, list on pods |", "Deployment | web/web |", "Secret | web/web |")
}

func TestAPreviewHasNoPrivateValueOldOrNew(t *testing.T) {
	f := newChartFixture(t)
	const file, container = "web: {chart: web, valuesFromEnv: {token: TOKEN, tag: TAG}}", "spec.template.spec.containers[web]"
	t.Setenv("TOKEN", "OldSecret")
	t.Setenv("TAG", "v1")
	installed := f.released(f.load(file)[0])
	t.Setenv("TOKEN", "NewSecret")
	t.Setenv("TAG", "v2")
	f.checkPreview(installed, f.load(file)[0],
		"ConfigMap |  | web/for-[hidden]", "ConfigMap | web/for-[hidden] |",
		"Deployment web/web | "+container+".args | "+container+".args",
		"Deployment web/web | "+container+".image | "+container+".image",
		"Secret web/web | stringData.token | stringData.token")

	f.write("web/templates/all.yaml", `{{ fail (b32enc .Values.token) }}`)
	_, err := Step{Addon: f.load(file)[0]}.Preview(t.Context(), nil, Cloud{})
	f.checkError(err, "the reason is not shown")
}

func TestAPreviewOfAManifestHidesItsSecrets(t *testing.T) {
	f := newFixture(t)
	write := func(word string) *Addon {
		f.write("m.yaml", strings.ReplaceAll(`{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {image: WORD}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {image: WORD, same: "1"}}`, "WORD", word))
		return f.load("m: {manifest: m.yaml}")[0]
	}
	f.checkPreview(f.released(write("hunter2")), write("swordfish"),
		"ConfigMap default/a | data.image | data.image", "Secret default/a | stringData.image | stringData.image")
}

func TestAPreviewHasNoSecretOfTheClusterFile(t *testing.T) {
	f := newChartFixture(t)
	const file = "web: {chart: web, values: {token: %s}}"
	values, err := Step{Addon: f.load(file, "swordfish")[0]}.previewAfter(t.Context(), f.released(f.load(file, "hunter2")[0]), nil, Cloud{})
	f.must(err)
	if text := fmt.Sprint(values); strings.Contains(text, "hunter2") || strings.Contains(text, "swordfish") || !strings.Contains(text, "for-[hidden]") {
		t.Errorf("got %s", text)
	}
}
