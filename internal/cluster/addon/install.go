package addon

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	k8slabels "k8s.io/apimachinery/pkg/labels"
)

const (
	maxHistory = 10
	// Helm identifies a release's objects by these.
	releaseAnnotation   = "meta.helm.sh/release-name"
	namespaceAnnotation = "meta.helm.sh/release-namespace"
)

// Install installs or upgrades an add-on that has been fetched, and waits until it is ready. A
// failed upgrade is rolled back. The caller holds the cluster's lock.
func (c *Client) Install(ctx context.Context, a *Addon, cloud Cloud, report Reporter) error {
	o := &operation{Client: c, ctx: ctx, name: a.Name, namespace: a.releaseNamespace(), timeout: a.Timeout, report: report}
	a.addSecrets(&o.secrets)
	// It may have been planned before the cluster had its key.
	a.SetOwner(c.owner)
	if err := o.install(a, cloud); err != nil {
		return fmt.Errorf("add-on %s: %w", a.Name, o.redactError(err))
	}
	return nil
}

// redactError hides secrets and drops the wrapped errors, so that no caller can print what they quote.
func (o *operation) redactError(err error) error {
	if o.ctx.Err() != nil {
		return context.Cause(o.ctx)
	}
	if redacted, is := errors.AsType[redactedError](err); is {
		return redacted
	}
	return redactedError(o.secrets.Hide(err.Error()))
}

// resume reads the release's history. If a killed run left a revision pending, it gives that one a final status.
func (o *operation) resume(final status.Status) (history, error) {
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
	o.oldObjects, err = o.refsIn(revisions.sinceLastGood()...)
	if err != nil {
		return nil, err
	}
	if last.Info.Status == status.StatusUninstalled {
		// The revisions that `helm uninstall --keep-history` leaves cannot be upgraded or rolled back to.
		for ; len(revisions) > 1; revisions = revisions[1:] {
			if _, err := releases.Delete(o.name, revisions[0].Version); err != nil {
				return nil, err
			}
		}
	}
	if last.Info.Status != final && (last.Info.Status != status.StatusDeployed || final == status.StatusUninstalling) {
		last.SetStatus(final, "Set by drover, after "+last.Info.Status.String())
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
	built, prerequisites, err := a.build(helm, values)
	if err != nil {
		return err
	}
	if err := o.applyPrerequisites(prerequisites); err != nil {
		return err
	}
	if err := o.ensureNamespace(a); err != nil {
		return err
	}

	labels := map[string]string{ownerLabel: o.owner.ID}
	if revisions.lastGood() < 0 {
		// Until a revision has succeeded, this is an install and runs the chart's install hooks.
		helm.Releases.MaxHistory = maxHistory
		install := action.NewInstall(helm)
		install.ReleaseName, install.Namespace = o.name, o.namespace
		install.Labels = labels
		install.ForceConflicts = true
		install.SkipCRDs = true
		install.Replace = true
		_, err := install.Run(built, values)
		return err
	}
	o.upgrading = true
	upgrade := action.NewUpgrade(helm)
	upgrade.Namespace = o.namespace
	upgrade.Labels = labels
	upgrade.MaxHistory = maxHistory
	upgrade.ServerSideApply, upgrade.ForceConflicts = "true", true
	upgrade.ResetValues = true
	if _, err = upgrade.Run(o.name, built, values); err == nil || o.ctx.Err() != nil {
		return err
	}
	o.upgrading = false
	return o.rollBack(helm, revisions, o.redactError(err))
}

// rollBack returns the cause, with the result of the rollback added.
func (o *operation) rollBack(helm *action.Configuration, before history, cause error) error {
	after, err := readHistory(helm.Releases, o.name)
	if err != nil || len(after) == 0 || after.last().Info.Status == status.StatusDeployed {
		return cause
	}
	good := before[before.lastGood()]
	o.report("rolling back", false)
	rollback := action.NewRollback(helm)
	rollback.Version, rollback.MaxHistory = good.Version, maxHistory
	rollback.ServerSideApply, rollback.ForceConflicts = "true", true
	if err := rollback.Run(o.name); err != nil {
		return redactedError(fmt.Sprintf("%v\nthe rollback failed too: %v", cause, o.redactError(err)))
	}
	return redactedError(fmt.Sprintf("%v\nit was rolled back to revision %d, which is ready", cause, good.Version))
}

// build returns the chart annotated with its Origin, and the CRDs and namespaces to apply before it.
func (a *Addon) build(helm *action.Configuration, values map[string]any) (built *chart.Chart, prerequisites []object, err error) {
	if a.Chart == "" {
		var rest []object
		for _, o := range a.objects {
			if kind := kindOf(o); kind == crdKind || kind == namespaceKind {
				prerequisites = append(prerequisites, o.DeepCopy())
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
	} else {
		prerequisites, err = a.chartCRDs(values)
		if err == nil {
			built, err = a.loadChart()
		}
		if err != nil {
			return nil, nil, err
		}
	}
	origin, err := json.Marshal(a.Origin)
	built.Metadata.Annotations = k8slabels.Merge(built.Metadata.Annotations, map[string]string{originAnnotation: string(origin)})
	return built, prerequisites, err
}

// chartCRDs returns the CRDs in the crds directories of the chart and its enabled dependencies. Helm never upgrades these.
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

// applyPrerequisites applies objects that outlive the release. It does not change one that someone else created.
func (o *operation) applyPrerequisites(prerequisites []object) error {
	var applied []ref
	for _, wanted := range prerequisites {
		r, _, err := o.locate(refOf(wanted), o.namespace)
		if err != nil {
			return err
		}
		live, err := o.get(o.ctx, r)
		if err != nil {
			return err
		}
		applied = append(applied, r)
		if live != nil && !slices.Contains([]string{o.owner.ID, cmp.Or(o.previousClusterID, o.owner.ID)}, live.GetLabels()[ownerLabel]) {
			o.report(r.String()+" is not drover's, and is left as it is", true)
			continue
		}
		wanted.SetLabels(k8slabels.Merge(wanted.GetLabels(), map[string]string{ownerLabel: o.owner.ID}))
		wanted.SetNamespace(r.namespace)
		mapping, err := o.mapper.RESTMapping(r.kind, wanted.GroupVersionKind().Version)
		if err == nil {
			options := metav1.ApplyOptions{FieldManager: fieldManager, Force: true}
			_, err = o.dynamic.Resource(mapping.Resource).Namespace(r.namespace).Apply(o.ctx, r.name, wanted, options)
		}
		if err != nil {
			return fmt.Errorf("applying %s: %w", r, err)
		}
	}
	return o.waitUntilReady(applied, false)
}

// ensureNamespace gives a new namespace the release's annotations, so that a chart that contains it can adopt it.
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
