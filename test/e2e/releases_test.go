//go:build e2e && linux

package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"helm.sh/helm/v4/pkg/chart/common"
	status "helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	"helm.sh/helm/v4/pkg/storage/driver"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/cluster/addon"
	"github.com/drover-project/drover/internal/cluster/addon/addontest"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/test/testenv"
)

// releases changes one add-on through a real API server, in a namespace of the add-on's name.
type releases struct {
	*testing.T
	config     *rest.Config
	kube       testenv.Kube
	repository *addontest.Repository
	name, dir  string
	owner      addon.Owner
	// writes is how many a run gets before it is killed, if it is not negative.
	writes int
	notes  *strings.Builder
}

func (s *shared) releases(t *testing.T) {
	config, err := clientcmd.BuildConfigFromFlags("", s.kube.Config)
	testenv.Must(t, err)
	for name, check := range map[string]func(releases){
		"killed": releases.killedAtEveryWrite, "data": releases.dataIsKept, "theirs": releases.othersAreLeftAlone,
		"failed": releases.failures, "drift": releases.drift, "stuck": releases.stuckStatefulSet, "hooks": releases.hooks,
		"moved": releases.apiVersionMoves, "gone": releases.removedWhileRead, "again": releases.uninstalledWithHistory,
		spec.MetricsServer: releases.presetUpgradeReverted,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Each acts as a separate cluster, and so must not see the others' releases.
			check(releases{t, config, s.kube, addontest.Serve(t), name, t.TempDir(), addon.Owner{ID: name, Key: name}, -1, &strings.Builder{}})
		})
	}
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

var errKilled = errors.New("killed")

// run plans the add-on with those settings, or its removal with none, and perhaps applies that.
func (r releases) run(settings string, apply bool) (plan string, _ error) {
	r.Helper()
	ctx, kill := context.WithCancelCause(r.Context())
	defer kill(nil)
	var written atomic.Int32
	config := rest.CopyConfig(r.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if request.Method != http.MethodGet && r.writes >= 0 && int(written.Add(1)) > r.writes {
				kill(errKilled)
				return nil, errKilled
			}
			return next.RoundTrip(request)
		})
	})
	client, err := addon.Connect(ctx, config, r.owner)
	testenv.Must(r, err)
	text := "apiVersion: drover/v1\nkind: Cluster\nname: a\nlocal: {}\n"
	switch {
	case settings == "":
	case r.name == spec.MetricsServer:
		text += fmt.Sprintf("addons: {%s: {%s}}", r.name, settings) // a preset has its own namespace
	default:
		text += fmt.Sprintf("addons: {%s: {namespace: %[1]s, %s}}", r.name, settings)
	}
	file, err := spectest.Read(filepath.Join(r.dir, "cluster.yaml"), strings.NewReader(text))
	testenv.Must(r, err)
	live, err := client.Observe(ctx, func(name string) bool { return name == r.name })
	testenv.Must(r, err)
	addons, err := addon.Load(file, addon.LoadOptions{Owner: r.owner, Installed: addon.Origins(live)})
	testenv.Must(r, err)
	steps, err := addon.Compare(addons, live)
	if err != nil || len(steps) == 0 {
		return "", err
	}
	report := func(what string, _ bool) { fmt.Fprintln(r.notes, what) }
	switch step := steps[0]; {
	case !apply:
	case step.Addon == nil:
		err = client.Remove(ctx, step.Release, report)
	default:
		testenv.Must(r, new(addon.Downloads).Fetch(ctx, step.Addon))
		err = client.Install(ctx, step.Addon, addon.Cloud{}, report)
	}
	return steps[0].Change().Reason, errors.Join(err, context.Cause(ctx))
}

func (r releases) up(settings string) {
	r.Helper()
	_, err := r.run(settings, true)
	testenv.Must(r, err)
	r.plans(settings, "")
}

func (r releases) plans(settings, want string) {
	r.Helper()
	if got, err := r.run(settings, false); err != nil || got != want {
		r.Fatalf("the plan is %q, %v; want %q", got, err, want)
	}
}

func (r releases) fails(settings string, says ...string) {
	r.Helper()
	_, err := r.run(settings, true)
	for _, text := range says {
		if err == nil || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "hunter2") {
			r.Fatalf("want an error with %q and no secret, got %v", text, err)
		}
	}
}

func (r releases) has(kinds, want string) {
	r.Helper()
	names := strings.Fields(r.kube.Ctl(r, "get", "-n", r.name, kinds, "--field-selector=metadata.name!=kube-root-ca.crt", "-o=jsonpath={.items[*].metadata.name}"))
	if got := strings.Join(names, " "); got != want {
		r.Fatalf("%s: got %q, want %q", kinds, got, want)
	}
}

func (r releases) write(name, text string) {
	testenv.Must(r, os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o600))
}

func (r releases) manifest(documents ...string) string {
	r.write("m.yaml", strings.Join(documents, "\n---\n"))
	return "manifest: m.yaml"
}

func (r releases) chart(version, template string, others ...*common.File) string {
	r.repository.Publish(r, "c", version, template, others...)
	return fmt.Sprintf("chart: c, repository: %q, version: %s", r.repository.URL, version)
}

func configMap(name string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: %s}}", name)
}

func crd(kind, group, note string) string {
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: %[1]ss.%[3]s}, spec: {group: %[3]s, scope: Namespaced,
  names: {kind: %[2]s, plural: %[1]ss}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, description: %[4]s}}}]}}`,
		strings.ToLower(kind), kind, group, note)
}

func claim(name, metadata string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %s, %s},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`, name, metadata)
}

// killedAtEveryWrite also changes the file between the killed run and the next.
func (r releases) killedAtEveryWrite() {
	base := r.chart("1.0.0", "{{range .Values.names}}\n---\n"+configMap(`"{{.}}"`)+"\n{{end}}")
	with := func(names string) string { return base + ", values: {names: [" + names + "]}" }
	for writes, killed := 0, true; killed; writes++ {
		killed = false
		for _, c := range []struct{ cutOff, next, want string }{
			{with("a, x"), with("a, b"), "a b"}, {with("a, z"), with("a, c"), "a c"}, {"", with("a, c"), "a c"}, {with("a, d"), with("a, d"), "a d"}, {with("z"), "", ""},
		} {
			interrupted := r
			interrupted.writes = writes
			if _, err := interrupted.run(c.cutOff, true); errors.Is(err, errKilled) {
				killed = true
			} else {
				testenv.Must(r, err)
			}
			r.up(c.next)
			r.has("configmaps", c.want)
		}
		r.has("secrets", "")
		if !killed && writes < 4 {
			r.Fatalf("no run had more than %d writes", writes)
		}
	}
}

func (r releases) presetUpgradeReverted() {
	for _, version := range []string{"1.0.0", "2.0.0"} {
		r.repository.Publish(r, r.name, version, configMap("preset-"+version))
	}
	unversioned := fmt.Sprintf("repository: %q", r.repository.URL)
	r.up(unversioned + ", version: 1.0.0")
	// Far enough for Helm to have recorded the upgrade, and no further.
	for interrupted := r; ; {
		interrupted.writes++
		if _, err := interrupted.run(unversioned+", version: 2.0.0", true); !errors.Is(err, errKilled) {
			r.Fatalf("the upgrade ended with %v", err)
		}
		if plan, _ := r.run(unversioned+", version: 1.0.0", false); plan != "" {
			break
		}
	}
	if plan, err := r.run(unversioned, true); err != nil || plan == "" || strings.Contains(plan, "another chart") {
		r.Errorf("the plan is %q, %v", plan, err)
	}
	r.plans(unversioned, "")
	r.plans(unversioned+", version: 1.0.0", "")
	r.up("")
}

func (r releases) dataIsKept() {
	precious := []string{
		"{apiVersion: v1, kind: Namespace, metadata: {name: data}}", crd("CephCluster", "ceph.rook.io", "a"), crd("Database", "data.example", "a"), claim("claim", ""),
		"{apiVersion: ceph.rook.io/v1, kind: CephCluster, metadata: {name: ceph}}", "{apiVersion: data.example/v1, kind: Database, metadata: {name: full}}",
		"{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {accessModes: [ReadOnlyMany], capacity: {storage: 1Mi}, hostPath: {path: /absent}}}",
	}
	all := append(precious, configMap("a"), configMap("b"), "{apiVersion: data.example/v1, kind: Database, metadata: {name: empty}}")
	r.up(r.manifest(precious[:2]...))
	r.up(r.manifest(precious[:3]...))
	r.up(r.manifest(all...))
	// The claim is two owners away from the database.
	ownedBy := func(apiVersion, kind, name string) string {
		uid := r.kube.Ctl(r, "get", "-n", "data", kind, name, "-o=jsonpath={.metadata.uid}")
		return fmt.Sprintf("namespace: data, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]", apiVersion, kind, name, uid)
	}
	r.kube.Apply(r, "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: between, "+ownedBy("data.example/v1", "Database", "full")+"}}")
	r.kube.Apply(r, "---\n"+claim("owned", ownedBy("v1", "ServiceAccount", "between")))

	r.up(r.manifest(configMap("a")))
	r.has("configmaps,pvc,cephclusters,databases,pv", "a claim owned ceph full disk")
	r.up(r.manifest(all...))
	r.up("")
	r.has("configmaps,pvc,cephclusters,databases,pv", "claim owned ceph full disk")

	hook := `{apiVersion: batch/v1, kind: Job, metadata: {name: wipe, annotations: {helm.sh/hook: pre-delete}}}`
	template := strings.Join([]string{crd("Templated", "data.example", "a"), claim("charts", ""), hook}, "\n---\n")
	for i, note := range []string{"old", "new"} {
		r.up(r.chart(fmt.Sprint("1.0.", i), template, &common.File{Name: "crds/a.yaml", Data: []byte(crd("Plain", "data.example", note))}))
	}
	r.up("")
	r.has("pvc,templateds,jobs", "charts claim owned")
	if note := r.kube.Ctl(r, "get", "crd/plains.data.example", "-o=jsonpath={..description}"); note != "new" {
		r.Errorf("the CRD is %q", note)
	}
	for _, note := range []string{"kept PersistentVolumeClaim data/claim", "kept Database data/full, whose volumes", "delete hook wipe is not run"} {
		if !strings.Contains(r.notes.String(), note) {
			r.Errorf("no %q in:\n%s", note, r.notes)
		}
	}
}

func (r releases) othersAreLeftAlone() {
	settings := r.chart("1.0.0", configMap("a")+"\n---\n{apiVersion: v1, kind: Namespace, metadata: {name: theirs}}")
	r.up(settings)
	other, restored := r, r
	other.owner, restored.owner.ID = addon.Owner{ID: "other", Key: "other"}, "restored"
	other.fails(settings, "namespace theirs already has a Helm release theirs")
	other.plans("", "")
	restored.plans(settings, "it was installed before the cluster was recreated")
	restored.up(settings)
	// An operator can hand a release over.
	r.kube.Ctl(r, "label", "-n", r.name, "--overwrite", "secrets", "-l", "owner=helm,name=theirs", "drover/cluster=other")
	other.up(settings)
	other.up("")

	r.kube.Ctl(r, "create", "-n", r.name, "configmap", "b")
	r.fails(r.manifest(configMap("a"), configMap("b")), `ConfigMap "b" in namespace "theirs" exists`)
	r.up(r.manifest(configMap("a"), configMap("c")))
	r.kube.Ctl(r, "annotate", "-n", r.name, "--overwrite", "configmap/c", "meta.helm.sh/release-name=taken")
	r.up("")
	r.has("configmaps", "b c")
}

func (r releases) failures() {
	const template = `{{if .Values.stop}}{{fail .Values.stop}}{{end}}
{apiVersion: v1, kind: ConfigMap, metadata: {name: "{{.Values.name}}"}}
---
{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: "{{.Values.type}}", ports: [{port: 80}]}}`
	settings := r.chart("1.0.0", template) + ", valuesFiles: [v.yaml]"
	r.write("v.yaml", "{name: first, type: hunter2}")
	r.fails(settings, "Unsupported value", "[hidden]")
	r.plans(settings, "its last change failed")

	const good = "{name: good, type: ClusterIP}"
	r.write("v.yaml", good)
	r.up(settings)
	r.has("configmaps", "good")
	for values, says := range map[string]string{"{name: bad, type: hunter2}": "rolled back to revision 2", "{stop: hunter2}": "all.yaml:1"} {
		r.write("v.yaml", values)
		r.fails(settings, says)
		r.has("configmaps", "good")
		r.write("v.yaml", good)
		r.plans(settings, "")
	}
	r.up("")
}

func (r releases) hooks() {
	const template = `{apiVersion: v1, kind: Service, metadata: {name: s}, spec: {type: "{{.Values.type}}", ports: [{port: 80}]}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: schema, annotations: {helm.sh/hook: post-install}}}`
	settings := r.chart("1.0.0", template) + ", values: {type: %s}"
	r.fails(fmt.Sprintf(settings, "Wrong"), "Unsupported value")
	settings = fmt.Sprintf(settings, "ClusterIP")
	r.kube.Ctl(r, "create", "-n", r.name, "configmap", "schema")
	r.fails(settings, "ConfigMap hooks/schema exists")
	r.kube.Ctl(r, "delete", "-n", r.name, "configmap", "schema")
	r.up(settings)
	r.has("configmaps", "schema")
	r.up("")
	r.has("configmaps,services", "")
}

func (r releases) drift() {
	const text = "{{ .Values }} <no value>\n---\n"
	settings := r.manifest(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: a, uid: exported, resourceVersion: '1'}, data: {k: %q}}", text))
	r.up(settings)
	r.kube.Ctl(r, "delete", "-n", r.name, "configmap/a")
	r.plans(settings, "ConfigMap drift/a is missing")
	r.up(settings)
	if got := r.kube.Ctl(r, "get", "-n", r.name, "configmap/a", "-o=jsonpath={.data.k}|"); got != text+"|" {
		r.Errorf("the manifest's text became %q", got)
	}
	r.up("")
}

// stuckStatefulSet recovers only if someone deletes its broken pod, which its own controller never does.
func (r releases) stuckStatefulSet() {
	running := func(image string) string {
		return r.manifest(fmt.Sprintf(`{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: db, imagePullPolicy: Never, image: %q}]}}}}`, image))
	}
	r.fails(running("absent")+", timeout: 1s", "StatefulSet stuck/db is not ready")
	testenv.Eventually(r, "the broken pod", func() error { return r.kube.Try("", "get", "-n", r.name, "pod/db-0").Err })
	r.up(running(testenv.WebImage))
	r.up("")
}

func (r releases) apiVersionMoves() {
	for _, version := range []string{"v1alpha1", "v1"} {
		r.up(r.manifest(fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: things.moved.example}, spec: {group: moved.example,
  scope: Namespaced, names: {kind: Thing, plural: things}, versions: [{name: v1alpha1, served: %[1]t, storage: %[1]t, %[3]s}, {name: v1, served: %[2]t, storage: %[2]t, %[3]s}]}}`,
			version != "v1", version == "v1", "schema: {openAPIV3Schema: {type: object}}"),
			fmt.Sprintf("{apiVersion: moved.example/%s, kind: Thing, metadata: {name: a}}", version)))
	}
	r.has("things", "a")
	r.up("")
	r.has("things", "")
}

func (r releases) removedWhileRead() {
	r.up(r.manifest(configMap("a")))
	reader := r
	reader.config = rest.CopyConfig(r.config)
	reader.config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			if strings.Contains(request.URL.Path, "/sh.helm.release.v1.gone.") {
				if _, err := r.run("", true); err != nil {
					return nil, err
				}
			}
			return next.RoundTrip(request)
		})
	})
	reader.plans("", "")
	r.has("configmaps", "")
}

// uninstalledWithHistory leaves the release as `helm uninstall --keep-history` does.
func (r releases) uninstalledWithHistory() {
	const template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{if .Release.IsInstall}}installed{{else}}upgraded{{end}}}}"
	r.up(r.chart("1.0.0", template))
	settings := r.chart("1.0.1", template)
	r.up(settings)
	r.has("configmaps", "upgraded")

	stored := driver.NewSecrets(r.kube.CoreV1().Secrets(r.name))
	const key = "sh.helm.release.v1.again.v2"
	last, err := stored.Get(key)
	testenv.Must(r, err)
	last.(*release.Release).SetStatus(status.StatusUninstalled, "")
	testenv.Must(r, stored.Update(key, last))
	r.kube.Ctl(r, "delete", "-n", r.name, "configmap/upgraded")
	r.up(settings)
	r.has("configmaps", "installed")
	r.up("")
}
