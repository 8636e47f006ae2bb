package addon

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// readiness says why an object is not ready. With an empty state, it is ready.
type readiness struct {
	object ref
	// state is drover's or Kubernetes' wording. detail comes from elsewhere, and may quote a secret.
	state, detail string
	// failed is set if waiting cannot help.
	failed, missing bool
	// pod and container are the cause, if that is known.
	pod       *corev1.Pod
	container string
	live      object
}

func (r readiness) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s %s: %s", r.object, r.state, r.detail), ": ")
}

// checkReady requires a hook to have finished, and any other object to be ready.
func (c *Client) checkReady(ctx context.Context, r ref, isHook bool) (found readiness, err error) {
	found.object = r
	runsOnce := r.kind == jobKind || r.kind == podKind
	found.live, err = c.get(ctx, r)
	if found.live == nil {
		if err == nil && !runsOnce {
			found.state, found.missing = "is missing", true
		}
		return found, err
	}
	live := found.live.Object
	phase, _, _ := unstructured.NestedString(live, "status", "phase")
	paused, _, _ := unstructured.NestedBool(live, "spec", "paused")
	suspended, _, _ := unstructured.NestedBool(live, "spec", "suspend")
	switch {
	// A PersistentVolumeClaim may bind only once a pod uses it, and that pod is checked.
	case paused, suspended, r.kind == pvcKind, isHook && !runsOnce:
	case r.kind == podKind && phase == string(corev1.PodFailed), r.kind == jobKind && hasCondition(found.live, "Failed"):
		found.state, found.failed = "has failed", true
	case r.kind == jobKind && !hasCondition(found.live, "Complete"), r.kind == podKind && isHook && phase != string(corev1.PodSucceeded):
		found.state = "has not finished"
	default:
		if result, err := status.Compute(found.live); err == nil && result.Status != status.CurrentStatus {
			found.state, found.detail = "is not ready", result.Message
		} else if r.kind == crdKind && !c.serves(found.live) {
			found.state = "is not served yet"
		}
	}
	if found.state != "" {
		c.findUnreadyPod(ctx, &found)
	}
	return found, nil
}

func conditionsOf(o object) []status.BasicCondition {
	if read, err := status.GetObjectWithConditions(o.Object); err == nil {
		return read.Status.Conditions
	}
	return nil
}

func hasCondition(o object, conditionType string) bool {
	return slices.ContainsFunc(conditionsOf(o), func(c status.BasicCondition) bool {
		return c.Type == conditionType && c.Status == corev1.ConditionTrue
	})
}

// serves reports whether discovery has caught up with a CRD.
func (c *Client) serves(crd object) bool {
	var kind schema.GroupKind
	kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, version := range versions {
		fields, _ := version.(map[string]any)
		name, _ := fields["name"].(string)
		if _, err := c.mapper.RESTMapping(kind, name); err != nil && fields["served"] == true {
			c.mapper.Reset()
			return false
		}
	}
	return true
}

func (c *Client) podsOf(ctx context.Context, owner object) []corev1.Pod {
	var options metav1.ListOptions
	if kind := kindOf(owner); kind == podKind {
		options.FieldSelector = "metadata.name=" + owner.GetName()
	} else {
		var selector metav1.LabelSelector
		fields, _, _ := unstructured.NestedMap(owner.Object, "spec", "selector")
		if kind.Group != "apps" && kind != jobKind || runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &selector) != nil {
			return nil
		}
		options.LabelSelector = metav1.FormatLabelSelector(&selector)
	}
	pods, err := c.typed.CoreV1().Pods(owner.GetNamespace()).List(ctx, options)
	if err != nil {
		return nil // the caller reports the owner's state alone
	}
	// Newest first, since the newest pod has the revision being installed.
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
	})
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

func (c *Client) findUnreadyPod(ctx context.Context, found *readiness) {
	for _, condition := range conditionsOf(found.live) {
		if condition.Type == "ReplicaFailure" {
			found.detail = condition.Message
		}
	}
	for _, pod := range c.podsOf(ctx, found.live) {
		if container, reason, message := unreadyReason(&pod); reason != "" {
			found.pod, found.container = &pod, container
			found.detail = message
			found.state += ": pod " + pod.Name
			if container != "" {
				found.state += ", container " + container
			}
			found.state += ": " + reason
			return
		}
	}
}

// unreadyReason returns an empty reason for a healthy pod.
func unreadyReason(pod *corev1.Pod) (container, reason, message string) {
	if pod.Status.Phase == corev1.PodSucceeded {
		return "", "", ""
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Status == corev1.ConditionFalse {
			return "", condition.Reason, condition.Message
		}
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
		switch waiting := c.State.Waiting; {
		case c.Ready:
		case waiting != nil && (ended == nil || waiting.Reason != "CrashLoopBackOff"):
			return c.Name, waiting.Reason, waiting.Message
		case ended != nil:
			return c.Name, fmt.Sprintf("it exited with code %d (%s)", ended.ExitCode, ended.Reason), ended.Message
		default:
			return c.Name, "it is running but not ready", ""
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return "", cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), pod.Status.Message
	}
	return "", "", ""
}

// lastOutput returns the end of the unready container's log, or else the pod's latest warning event.
func (c *Client) lastOutput(ctx context.Context, found readiness) string {
	if found.pod == nil {
		return ""
	}
	for _, previous := range []bool{false, true} {
		options := &corev1.PodLogOptions{Container: found.container, Previous: previous, TailLines: new(int64(3))}
		if log, err := c.typed.CoreV1().Pods(found.pod.Namespace).GetLogs(found.pod.Name, options).DoRaw(ctx); err == nil && len(log) > 0 {
			return strings.TrimSpace(string(log))
		}
	}
	warnings := metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.uid=" + string(found.pod.UID)}
	events, err := c.typed.CoreV1().Events(found.pod.Namespace).List(ctx, warnings)
	if err != nil || len(events.Items) == 0 || found.detail != "" {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}
