package kube

import (
	"context"
	"encoding/json"
	"path"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/drover-project/drover/internal/forecast"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/sleep"
)

// owner is a controller of pods, without its pods.
type owner struct {
	roll.Workload
	// lastTry is set on a Job that an eviction would fail.
	lastTry bool
}

func sized(object metav1.Object, kind string, replicas *int32) owner {
	workload := roll.Workload{
		Owner: forecast.Ref{Namespace: object.GetNamespace(), Kind: kind, Name: object.GetName()},
		Sized: true, Desired: int(ptr.Deref(replicas, 1)),
	}
	if object.GetDeletionTimestamp() != nil {
		workload.Desired = 0
	}
	return owner{Workload: workload}
}

func replicaSetOf(set *appsv1.ReplicaSet) (owner, bool) {
	compact := sized(set, "ReplicaSet", set.Spec.Replicas)
	if parent := metav1.GetControllerOf(set); parent != nil {
		compact.Owner.Kind, compact.Owner.Name = parent.Kind, parent.Name
	}
	for _, condition := range set.Status.Conditions {
		if condition.Type == appsv1.ReplicaSetReplicaFailure && condition.Status == corev1.ConditionTrue {
			compact.Failure = condition.Message
		}
	}
	// Most are a Deployment's history.
	return compact, compact.Desired > 0 || set.Status.Replicas > 0
}

func statefulSetOf(set *appsv1.StatefulSet) (owner, bool) {
	compact := sized(set, "StatefulSet", set.Spec.Replicas)
	// With OnDelete, the revisions may differ for good.
	rolling := set.Spec.UpdateStrategy.Type != appsv1.OnDeleteStatefulSetStrategyType
	compact.Updating = rolling && set.Status.CurrentRevision != set.Status.UpdateRevision && set.Status.UpdatedReplicas > 0
	return compact, true
}

func jobOf(job *batchv1.Job) (owner, bool) {
	const defaultBackoffLimit = 6
	lastTry := job.Status.Failed >= ptr.Deref(job.Spec.BackoffLimit, defaultBackoffLimit) || ptr.Deref(job.Spec.BackoffLimitPerIndex, 1) == 0
	if policy := job.Spec.PodFailurePolicy; policy != nil {
		for _, rule := range policy.Rules {
			for _, pattern := range rule.OnPodConditions {
				if pattern.Type == corev1.DisruptionTarget && rule.Action != batchv1.PodFailurePolicyActionCount {
					return owner{lastTry: rule.Action != batchv1.PodFailurePolicyActionIgnore}, true
				}
			}
		}
	}
	return owner{lastTry: lastTry}, lastTry
}

// workloadID is the controller's UID if its kind is watched. Any other's has all that is needed
// to read it, since a node's marks may be all that is left to name it.
func workloadID(namespace string, ref *metav1.OwnerReference) string {
	switch ref.APIVersion + " " + ref.Kind {
	case "apps/v1 ReplicaSet", "apps/v1 StatefulSet", "apps/v1 DaemonSet", "batch/v1 Job":
		return string(ref.UID)
	}
	return strings.Join([]string{ref.APIVersion, ref.Kind, namespace, ref.Name, string(ref.UID)}, " ")
}

// customRef is a controller whose kind is not watched.
type customRef struct {
	forecast.Ref
	apiVersion, uid string
}

func parseCustom(id string) (customRef, bool) {
	parts := strings.Split(id, " ")
	if len(parts) != 5 {
		return customRef{}, false
	}
	return customRef{forecast.Ref{Kind: parts[1], Namespace: parts[2], Name: parts[3]}, parts[0], parts[4]}, true
}

// workloads lists the controllers. One that cannot be read is there, with no size. The caller holds the lock.
func (v *View) workloads() map[string]roll.Workload {
	all := make(map[string]roll.Workload, len(v.objects.owners))
	for id, o := range v.objects.owners {
		if o.Sized {
			if o.Owner.Kind == "StatefulSet" {
				o.Failure = v.createErrors[id].message
			}
			all[id] = o.Workload
		}
	}
	for _, n := range v.objects.nodes {
		for id := range n.Marks.Moved {
			if ref, custom := parseCustom(id); custom {
				read := v.custom[id]
				all[id] = roll.Workload{Owner: ref.Ref, Sized: read.sized, Desired: read.desired, Failure: v.createErrors[ref.uid].message}
			}
		}
	}
	return all
}

// customOwner is what could be read of a controller whose kind is not watched.
type customOwner struct {
	sized   bool
	desired int
}

// followCustomOwners reads such controllers while their pods are being moved.
func (v *View) followCustomOwners(ctx context.Context) {
	for sleep.For(ctx, 2*time.Second) {
		wanted := map[string]customRef{}
		v.mu.Lock()
		for _, n := range v.objects.nodes {
			for id := range n.Marks.Moved {
				if ref, custom := parseCustom(id); custom {
					wanted[id] = ref
				}
			}
		}
		v.mu.Unlock()
		for id, ref := range wanted {
			read := v.readCustomOwner(ctx, ref)
			v.update(func() { v.custom[id] = read })
		}
	}
}

func (v *View) readCustomOwner(ctx context.Context, ref customRef) customOwner {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	get := func(into any, segments ...string) error {
		raw, err := v.client.CoreV1().RESTClient().Get().AbsPath(segments...).SetHeader("Accept", "application/json").DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(raw, into)
	}
	group := path.Join("/apis", ref.apiVersion)
	if ref.apiVersion == "v1" {
		group = "/api/v1"
	}
	var resources metav1.APIResourceList
	if err := get(&resources, group); err != nil {
		return customOwner{sized: apierrors.IsNotFound(err)}
	}
	for _, resource := range resources.APIResources {
		if resource.Kind != ref.Kind || strings.Contains(resource.Name, "/") {
			continue
		}
		if resource.Namespaced {
			group = path.Join(group, "namespaces", ref.Namespace)
		}
		var object struct {
			metav1.ObjectMeta `json:"metadata"`
			Spec              struct{ Replicas *int }
		}
		err := get(&object, group, resource.Name, ref.Name)
		if apierrors.IsNotFound(err) || err == nil && (string(object.UID) != ref.uid || object.DeletionTimestamp != nil) {
			return customOwner{sized: true}
		}
		return customOwner{sized: err == nil && object.Spec.Replicas != nil, desired: ptr.Deref(object.Spec.Replicas, 0)}
	}
	return customOwner{}
}

// createError is a FailedCreate event.
type createError struct {
	message string
	at      time.Time
}

// followCreateErrors never breaks the view: events only explain what the pods show.
func (v *View) followCreateErrors(ctx context.Context) {
	see := func(event *corev1.Event, gone bool) {
		v.update(func() {
			uid := string(event.InvolvedObject.UID)
			latest := v.createErrors[uid]
			switch {
			case event.LastTimestamp.Time.Before(latest.at):
			case gone:
				delete(v.createErrors, uid)
			default:
				v.createErrors[uid] = createError{event.Message, event.LastTimestamp.Time}
			}
		})
	}
	// Listing events is slow in a large cluster, and they matter only once pods have been moved.
	for sleep.For(ctx, 2*time.Second) {
		if v.isDraining() {
			_ = Follow(ctx, selected(v.client.CoreV1().Events(""), "reason=FailedCreate"), see, func() {}) // it is tried again
			sleep.For(ctx, 10*time.Second)
		}
	}
}

func (v *View) isDraining() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, n := range v.objects.nodes {
		if len(n.Marks.Moved) > 0 {
			return true
		}
	}
	return false
}
