package addon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"helm.sh/helm/v4/pkg/kube"
	release "helm.sh/helm/v4/pkg/release/v1"

	"github.com/drover-project/drover/internal/cluster/redact"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// Preview lists the objects and keys that a step would change, without secrets. It changes nothing. c is nil if the
// cluster cannot be read, and then only a new add-on has a preview.
func (s Step) Preview(ctx context.Context, c *Client, cloud Cloud) ([]resource.Value, error) {
	exists := s.Release.Name != ""
	unfetched := s.Addon != nil && !s.Addon.isFetched()
	if exists && c == nil || unfetched {
		return nil, nil
	}
	if !exists {
		return s.previewAfter(ctx, nil, c, cloud)
	}
	revisions, err := readHistory(c.storageIn(s.Release.Namespace), s.Release.Name)
	if err != nil {
		return nil, err
	}
	return s.previewAfter(ctx, revisions, c, cloud)
}

func (s Step) previewAfter(ctx context.Context, revisions history, c *Client, cloud Cloud) ([]resource.Value, error) {
	p := &preview{client: c, step: s, before: objectSet{}, after: objectSet{}}
	err := p.readInstalled(revisions)
	if err == nil && s.Addon != nil {
		err = p.readWanted(ctx, cloud)
	}
	if err != nil && p.private {
		// A template's error may quote a value in a form that could not be recognised.
		return nil, errors.New("the reason is not shown, since it may quote a secret")
	}
	if err != nil {
		return nil, errors.New(p.secrets.Public(err.Error()))
	}
	maps.DeleteFunc(p.before, func(r ref, o object) bool {
		isKept := holdsData(r.kind) || o.GetAnnotations()[kube.ResourcePolicyAnno] == kube.KeepPolicy
		return isKept && p.after[r] == nil
	})
	// A template often changes the case of a value that it uses in a name.
	for _, secret := range slices.Clone(p.secrets) {
		p.secrets.Add(strings.ToLower(secret))
		p.secrets.Add(strings.ToUpper(secret))
	}
	values := compareObjects(p.before, p.after, !p.private)
	for i, value := range values {
		values[i].Name, values[i].Summary = p.secrets.Hide(value.Name), p.secrets.Hide(value.Summary)
		values[i].Old, values[i].New = p.secrets.Hide(value.Old), p.secrets.Hide(value.New)
	}
	return values, nil
}

func (a *Addon) isFetched() bool {
	if a.Chart == "" {
		return a.objects != nil
	}
	return a.Repository == "" || a.archive != nil
}

// preview has a release's objects before and after a step.
type preview struct {
	client        *Client
	step          Step
	before, after objectSet
	secrets       redact.Secrets
	// private is set if either side has values from files or the environment, which a template may have put anywhere.
	private bool
	// revision is the installed one, or 0.
	revision int
}

// readInstalled reads the last revision that succeeded.
func (p *preview) readInstalled(revisions history) error {
	if revisions.lastGood() < 0 {
		return nil
	}
	last := revisions[revisions.lastGood()]
	p.revision = revisions.last().Version
	if origin := originOf(last); len(last.Config) > 0 && (origin.Secrets.Sum != "" || origin.Source == "") {
		p.private = true
		p.hideFormerValues(last.Config)
	}
	encoded, _ := json.Marshal(last.Config) // it came from JSON
	p.hideInline(spec.Values(encoded))
	manifests := []string{last.Manifest}
	for _, hook := range last.Hooks {
		manifests = append(manifests, hook.Manifest)
	}
	return p.add(p.before, manifests, last.Namespace)
}

// hideInline covers the secrets that the cluster file has or had, which a template could put in a name.
func (p *preview) hideInline(values spec.Values) {
	for _, secret := range redact.Tree(spec.Tree(&spec.Provider{}, spec.Addon{Values: values})) {
		p.secrets.Add(secret)
	}
}

// hideFormerValues takes each installed value for a secret, unless the cluster file has it in the same place.
func (p *preview) hideFormerValues(installed map[string]any) {
	var public map[string]any
	if a := p.step.Addon; a != nil {
		_ = json.Unmarshal([]byte(a.publicValues(Cloud{})), &public) // it stays nil if there are none
	}
	compareKeys("", installed, public, 0, func(_ string, former, _ any) { addValues(&p.secrets, former) })
}

func (p *preview) readWanted(ctx context.Context, cloud Cloud) error {
	a := p.step.Addon
	a.addSecrets(&p.secrets)
	p.hideInline(a.Values)
	p.private = p.private || a.private != ""
	values, err := a.helmValues(cloud)
	if err != nil {
		return err
	}
	var helm action.Configuration
	built, prerequisites, err := a.build(&helm, values)
	if err == nil {
		err = chartutil.ProcessDependencies(built, values)
	}
	if err != nil {
		return err
	}
	var renderer engine.Engine
	capabilities := common.DefaultCapabilities.Copy()
	if version, err := common.ParseKubeVersion("v" + a.kubernetes); err == nil {
		capabilities.KubeVersion = *version
	}
	if p.client != nil {
		// With these, a chart finds the password that it once generated, and the kinds that the cluster has.
		renderer = engine.New(p.client.config)
		capabilities.APIVersions, err = action.GetVersionSet(p.client.discovery)
		if err != nil {
			return err
		}
	}
	renderer.CustomTemplateFuncs = helm.CustomTemplateFuncs
	options := common.ReleaseOptions{
		Name:      a.Name,
		Namespace: a.releaseNamespace(),
		Revision:  p.revision + 1,
		IsInstall: p.revision == 0,
		IsUpgrade: p.revision > 0,
	}
	// A chart's schema may refer to a URL, and the installation checks it anyway.
	all, err := commonutil.ToRenderValuesWithSchemaValidation(built, values, options, capabilities, true)
	if err != nil {
		return err
	}
	files, err := renderer.RenderWithContext(ctx, built, all)
	if err != nil {
		return err
	}
	maps.DeleteFunc(files, func(name, _ string) bool { return strings.HasSuffix(name, "NOTES.txt") })
	if err := p.add(p.after, slices.Collect(maps.Values(files)), a.releaseNamespace()); err != nil {
		return err
	}
	return p.addPrerequisites(ctx, prerequisites)
}

// addPrerequisites compares with the live objects, since a release does not store these.
func (p *preview) addPrerequisites(ctx context.Context, prerequisites []object) error {
	for _, wanted := range prerequisites {
		wanted.SetNamespace("")
		r := refOf(wanted)
		p.after[r] = wanted
		if p.client == nil {
			continue
		}
		live, err := p.client.get(ctx, r)
		switch {
		case err != nil:
			return err
		case live == nil:
		case live.GetLabels()[ownerLabel] == "":
			delete(p.after, r)
		default:
			live.Object = keysOf(wanted.Object, live.Object).(map[string]any)
			p.before[r] = live
		}
	}
	return nil
}

// keysOf drops what the server and controllers have added to a live value.
func keysOf(wanted, live any) any {
	switch wanted := wanted.(type) {
	case map[string]any:
		if live, isMap := live.(map[string]any); isMap {
			kept := map[string]any{}
			for key, inner := range wanted {
				kept[key] = keysOf(inner, live[key])
			}
			return kept
		}
	case []any:
		if live, isList := live.([]any); isList {
			for i := range min(len(wanted), len(live)) {
				live[i] = keysOf(wanted[i], live[i])
			}
		}
	case nil:
		return nil
	}
	return live
}

// add includes hooks, which may grant access too, but not tests, which drover never runs.
func (p *preview) add(to objectSet, manifests []string, namespace string) error {
	for _, manifest := range manifests {
		objects, err := parseRendered("its manifest", manifest)
		if err != nil {
			return fmt.Errorf("reading its objects: %w", err)
		}
		for _, o := range objects {
			if !strings.HasPrefix(o.GetAnnotations()[release.HookAnnotation], string(release.HookTest)) {
				to[p.place(o, namespace)] = o
			}
		}
	}
	return nil
}

// clusterScoped has the common kinds without a namespace, for when the API cannot be asked.
var clusterScoped = []string{
	"APIService", "CSIDriver", "ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "IngressClass", "MutatingWebhookConfiguration",
	"Namespace", "PersistentVolume", "PriorityClass", "RuntimeClass", "StorageClass", "ValidatingWebhookConfiguration",
}

// place gives an object the namespace that it has in the cluster.
func (p *preview) place(o object, namespace string) ref {
	r := refOf(o)
	r.namespace = cmp.Or(r.namespace, namespace)
	if slices.Contains(clusterScoped, r.kind.Kind) {
		r.namespace = ""
	} else if p.client != nil {
		r, _, _ = p.client.locate(r, namespace) // an unknown kind keeps its namespace
	}
	o.SetNamespace(r.namespace)
	return r
}
