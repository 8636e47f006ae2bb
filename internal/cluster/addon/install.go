package addon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"text/template"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	status "helm.sh/helm/v4/pkg/release/common"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	maxHistory = 10
	// Helm knows a release's objects by these.
	releaseAnnotation   = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Install installs or upgrades an add-on that has been fetched, and waits until it is ready. A
// failed upgrade is rolled back. The caller holds the cluster's lock.
func (c *Client) Install(ctx context.Context, a *Addon, cloud Cloud, report Reporter) error {
	o := &operation{Client: c, ctx: ctx, name: a.Name, namespace: a.releaseNamespace(), timeout: a.Timeout, secrets: a.redactor(), report: report}
	// It may have been planned before the cluster had its key.
	a.SetOwner(c.owner)
	if err := o.install(a, cloud); err != nil {
		return fmt.Errorf("add-on %s: %w", a.Name, o.redactError(err))
	}
	return nil
}

// redactError also drops the wrapped errors, so that no caller can print what they quote.
func (o *operation) redactError(err error) error {
	if o.ctx.Err() != nil {
		return context.Cause(o.ctx)
	}
	if plain, is := errors.AsType[redactedError](err); is {
		return plain
	}
	return redactedError(o.secrets.Hide(err.Error()))
}

// resume reads the release's history, and closes a revision that a killed run left open.
func (o *operation) resume(as status.Status) (history, error) {
	o.mapper.Reset()
	releases := o.storageIn(o.namespace)
	revisions, err := readHistory(releases, o.name)
	if err != nil || len(revisions) == 0 {
		return nil, err
	}
	last := revisions.last()
	if !o.owns(last) {
		return nil, redactedError(unmanagedError(o.name, o.namespace).Error())
	}
	o.previousClusterID = last.Labels[ownerLabel]
	if o.oldObjects, err = o.refsIn(revisions.sinceLastGood()...); err != nil {
		return nil, err
	}
	if last.Info.Status == status.StatusUninstalled {
		// What `helm uninstall --keep-history` leaves is nothing to upgrade or roll back to.
		for ; len(revisions) > 1; revisions = revisions[1:] {
			if _, err := releases.Delete(o.name, revisions[0].Version); err != nil {
				return nil, err
			}
		}
	}
	if last.Info.Status != as && (last.Info.Status != status.StatusDeployed || as == status.StatusUninstalling) {
		last.SetStatus(as, "Set by drover, after "+last.Info.Status.String())
		err = releases.Update(last)
	}
	return revisions, err
}

func (o *operation) install(a *Addon, cloud Cloud) error {
	revisions, err := o.resume(status.StatusFailed)
	if err != nil {
		return err
	}
	helm := o.helm()
	values, err := a.helmValues(cloud)
	if err != nil {
		return err
	}
	built, foundations, err := a.build(helm, values)
	if err != nil {
		return err
	}
	if err := o.applyPrerequisites(foundations); err != nil {
		return err
	}
	if err := o.ensureNamespace(a); err != nil {
		return err
	}

	labels := map[string]string{ownerLabel: o.owner.ID}
	if revisions.lastGood() < 0 {
		// Until one has worked it is an install, with the chart's hooks for that.
		helm.Releases.MaxHistory = maxHistory
		install := action.NewInstall(helm)
		install.ReleaseName, install.Namespace, install.Labels, install.ForceConflicts, install.SkipCRDs, install.Replace = o.name, o.namespace, labels, true, true, true
		_, err := install.Run(built, values)
		return err
	}
	strict := helm.KubeClient
	helm.KubeClient = upgradeClient{strict, o}
	upgrade := action.NewUpgrade(helm)
	upgrade.Namespace, upgrade.Labels, upgrade.MaxHistory = o.namespace, labels, maxHistory
	upgrade.ServerSideApply, upgrade.ForceConflicts, upgrade.ResetValues = "true", true, true
	if _, err = upgrade.Run(o.name, built, values); err == nil || o.ctx.Err() != nil {
		return err
	}
	helm.KubeClient = strict
	return o.rollBack(helm, revisions, o.redactError(err))
}

// rollBack returns the cause, with where that leaves the release.
func (o *operation) rollBack(helm *action.Configuration, before history, cause error) error {
	after, err := readHistory(helm.Releases, o.name)
	if err != nil || len(after) == 0 || after.last().Info.Status == status.StatusDeployed || before.lastGood() < 0 {
		return cause
	}
	good := before[before.lastGood()]
	o.report("rolling back", false)
	rollback := action.NewRollback(helm)
	rollback.Version, rollback.MaxHistory, rollback.ServerSideApply, rollback.ForceConflicts = good.Version, maxHistory, "true", true
	if err := rollback.Run(o.name); err != nil {
		return redactedError(fmt.Sprintf("%v\nthe rollback failed too: %v", cause, o.redactError(err)))
	}
	return redactedError(fmt.Sprintf("%v\nit was rolled back to revision %d, which is ready", cause, good.Version))
}

// build returns the chart with its mark, and the CRDs and namespaces that are applied before it.
func (a *Addon) build(helm *action.Configuration, values map[string]any) (built *chart.Chart, foundations []object, err error) {
	if a.Chart == "" {
		var rest []object
		for _, o := range a.objects {
			if kind := kindOf(o); kind == crdKind || kind == namespaceKind {
				foundations = append(foundations, o.DeepCopy())
			} else {
				rest = append(rest, o)
			}
		}
		// As a function's result, the manifest is not read as a template, and is stored once.
		helm.CustomTemplateFuncs = template.FuncMap{"manifest": func() string { return asManifest(rest) }}
		built = &chart.Chart{
			Metadata:  &chart.Metadata{APIVersion: chart.APIVersionV2, Name: "manifest", Version: "1.0.0"},
			Templates: []*common.File{{Name: "templates/manifest.yaml", Data: []byte("{{ manifest }}")}},
		}
	} else if foundations, err = a.chartCRDs(values); err != nil {
		return nil, nil, err
	} else if built, err = a.loadChart(); err != nil {
		return nil, nil, err
	}
	mark, err := json.Marshal(a.Origin)
	annotations := map[string]string{}
	maps.Copy(annotations, built.Metadata.Annotations)
	annotations[originAnnotation] = string(mark)
	built.Metadata.Annotations = annotations
	return built, foundations, err
}

// chartCRDs are those in the crds folders of the chart and its enabled dependencies, which Helm would never upgrade.
func (a *Addon) chartCRDs(values map[string]any) (crds []object, _ error) {
	loaded, err := a.loadChart()
	if err == nil {
		err = chartutil.ProcessDependencies(loaded, values)
	}
	if err != nil {
		return nil, err
	}
	for _, file := range loaded.CRDObjects() {
		objects, err := parseRendered(file.Filename, string(file.File.Data))
		if err != nil {
			return nil, err
		}
		crds = append(crds, slices.DeleteFunc(objects, func(o object) bool { return o.GetName() == "" })...)
	}
	return crds, nil
}

// applyPrerequisites applies objects that outlive the release. One that someone else made is used as it is.
func (o *operation) applyPrerequisites(foundations []object) error {
	var laid []ref
	for _, wanted := range foundations {
		r, _, err := o.locate(refOf(wanted), o.namespace)
		if err != nil {
			return err
		}
		live, err := o.get(o.ctx, r)
		if err != nil {
			return err
		}
		if laid = append(laid, r); live != nil && !slices.Contains([]string{o.owner.ID, cmp.Or(o.previousClusterID, o.owner.ID)}, live.GetLabels()[ownerLabel]) {
			o.report(r.String()+" is not drover's, and is left as it is", true)
			continue
		}
		labels := map[string]string{}
		maps.Copy(labels, wanted.GetLabels())
		labels[ownerLabel] = o.owner.ID
		wanted.SetLabels(labels)
		wanted.SetNamespace(r.namespace)
		mapping, err := o.mapper.RESTMapping(r.kind, wanted.GroupVersionKind().Version)
		if err == nil {
			_, err = o.dynamic.Resource(mapping.Resource).Namespace(r.namespace).Apply(o.ctx, r.name, wanted, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", r, err)
		}
	}
	return o.waitUntilReady(laid, false)
}

// ensureNamespace gives a new one the release's marks, so that a chart which has it too can take it over.
func (o *operation) ensureNamespace(a *Addon) error {
	if live, err := o.get(o.ctx, ref{kind: namespaceKind, name: a.Namespace}); live != nil || err != nil {
		return err
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: a.Namespace, Labels: map[string]string{ownerLabel: o.owner.ID, "app.kubernetes.io/managed-by": "Helm"},
		Annotations: map[string]string{releaseAnnotation: o.name, namespaceAnnotation: o.namespace},
	}}
	if a.preset != nil && a.preset.privileged {
		namespace.Labels["pod-security.kubernetes.io/enforce"] = "privileged"
	}
	if _, err := o.typed.CoreV1().Namespaces().Create(o.ctx, namespace, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}
