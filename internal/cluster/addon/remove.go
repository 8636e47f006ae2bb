package addon

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	status "helm.sh/helm/v4/pkg/release/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
)

const removeTimeout = 5 * time.Minute

// storageGroups are the API groups whose operators wipe data when one of their resources is deleted.
var storageGroups = []string{"ceph.rook.io", "csi.ceph.io", "objectbucket.io", "openebs.io", "longhorn.io", "snapshot.storage.k8s.io"}

// holdsData reports whether objects of a kind must never be deleted.
func holdsData(kind schema.GroupKind) bool {
	return slices.Contains([]schema.GroupKind{pvcKind, pvKind, crdKind, namespaceKind}, kind) ||
		slices.ContainsFunc(storageGroups, func(group string) bool { return strings.HasSuffix("."+kind.Group, "."+group) })
}

// Remove deletes an add-on, apart from what holds data. It runs none of the chart's delete hooks,
// since those are where charts wipe volumes and CRDs. The caller holds the cluster's lock.
func (c *Client) Remove(ctx context.Context, r Release, report Reporter) error {
	o := &operation{Client: c, ctx: ctx, name: r.Name, namespace: r.Namespace, timeout: removeTimeout, report: report}
	if err := o.remove(); err != nil {
		return fmt.Errorf("removing add-on %s: %w", r.Name, err)
	}
	return nil
}

func (o *operation) remove() error {
	revisions, err := o.resume(status.StatusUninstalling)
	if err != nil || len(revisions) == 0 {
		return err
	}
	for _, hook := range revisions.last().Hooks {
		left, err := o.refsIn(&release.Release{Namespace: o.namespace, Manifest: hook.Manifest})
		if err != nil {
			return err
		}
		o.oldObjects = append(o.oldObjects, left...)
		onDelete := slices.Contains(hook.Events, release.HookPreDelete) || slices.Contains(hook.Events, release.HookPostDelete)
		if hook.Kind == jobKind.Kind && onDelete {
			o.report("its delete hook "+hook.Name+" is not run", true)
		}
	}
	if err := o.prune(o.oldObjects); err != nil {
		return err
	}
	// The newest revision is deleted last, since its status records that the removal has begun.
	for _, revision := range revisions {
		if _, err := o.storageIn(o.namespace).Delete(o.name, revision.Version); err != nil {
			return err
		}
	}
	return nil
}

// prune deletes the objects that still belong to the release and hold no data.
func (o *operation) prune(refs []ref) error {
	if len(refs) == 0 {
		return nil
	}
	owners, err := o.volumeOwners()
	if err != nil {
		return fmt.Errorf("looking for the owners of volumes: %w", err)
	}
	// Custom resources go first, while their operator can still remove their finalizers.
	for _, builtIn := range []bool{false, true} {
		var deleted []ref
		for i, r := range slices.Backward(refs) {
			if scheme.Scheme.IsGroupRegistered(r.kind.Group) != builtIn || slices.Contains(refs[:i], r) {
				continue
			}
			gone, err := o.deleteIfOwned(r, owners)
			if err != nil {
				return fmt.Errorf("deleting %s: %w", r, err)
			}
			if gone {
				deleted = append(deleted, r)
			}
		}
		if err := o.waitUntilDeleted(deleted); err != nil {
			return err
		}
	}
	return nil
}

func (o *operation) deleteIfOwned(r ref, owners map[types.UID]bool) (deleted bool, _ error) {
	live, err := o.get(o.ctx, r)
	if live == nil {
		return false, err
	}
	switch annotations := live.GetAnnotations(); {
	case annotations[releaseAnnotation] != o.name || annotations[namespaceAnnotation] != o.namespace:
	case owners[live.GetUID()]:
		o.report("kept "+r.String()+", whose volumes would go with it", true)
	case holdsData(r.kind) || annotations[kube.ResourcePolicyAnno] == kube.KeepPolicy:
		o.report("kept "+r.String(), true)
	default:
		_, objects, err := o.locate(r, "")
		if err == nil {
			options := metav1.NewPreconditionDeleteOptions(string(live.GetUID()))
			options.PropagationPolicy = new(metav1.DeletePropagationBackground)
			err = objects.Delete(o.ctx, r.name, *options)
		}
		if !apierrors.IsNotFound(err) {
			return true, err
		}
	}
	return false, nil
}

// volumeOwners returns the objects whose deletion would cascade to a PersistentVolumeClaim or PersistentVolume.
func (o *operation) volumeOwners() (map[types.UID]bool, error) {
	var owned []metav1.Object
	for _, kind := range []string{"persistentvolumeclaims", "persistentvolumes"} {
		list, err := o.metadata.Resource(corev1.SchemeGroupVersion.WithResource(kind)).List(o.ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			owned = append(owned, &list.Items[i])
		}
	}
	owners := map[types.UID]bool{}
	for ; len(owned) > 0; owned = owned[1:] {
		for _, owner := range owned[0].GetOwnerReferences() {
			kind := schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
			// A claim that a pod owns is ephemeral, and any restart deletes it.
			if owners[owner.UID] || kind == podKind {
				continue
			}
			owners[owner.UID] = true
			live, err := o.get(o.ctx, ref{kind, owned[0].GetNamespace(), owner.Name})
			if err != nil {
				return nil, err
			}
			if live != nil {
				owned = append(owned, live)
			}
		}
	}
	return owners, nil
}
