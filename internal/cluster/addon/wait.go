package addon

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/drover-project/drover/internal/retry"
)

const (
	// reportAfter is how long a wait lasts before it reports what it is waiting for.
	reportAfter = 5 * time.Second
	maxOutput   = 600
)

var polling = retry.Policy{Delay: 100 * time.Millisecond, Growth: 0.5, MaxDelay: 2 * time.Second}

// redactedError contains no secret.
type redactedError string

func (e redactedError) Error() string { return string(e) }

// waitFor polls objects, one after another, until check returns an empty state for each.
func (o *operation) waitFor(refs []ref, check func(context.Context, ref) (readiness, error)) error {
	began, reported := time.Now(), ""
	for len(refs) > 0 {
		found, err := check(o.ctx, refs[0])
		if err != nil {
			found = readiness{object: refs[0], state: "cannot be read", detail: err.Error()}
		}
		switch waited := time.Since(began); {
		case found.state == "":
			refs = refs[1:]
			continue
		case found.failed:
			return redactedError(o.explain(found))
		case waited > o.timeout:
			// The first object may only be waiting for a later one that is broken.
			return redactedError(fmt.Sprintf("after %s, %s", o.timeout, o.explainAll(found, refs[1:], check)))
		case waited > reportAfter && found.state != reported:
			reported = found.state
			found.detail = ""
			o.report(found.String(), false)
		}
		if !retry.Sleep(o.ctx, polling.DelayAfter(time.Since(began))) {
			return context.Cause(o.ctx)
		}
	}
	return nil
}

func (o *operation) explainAll(first readiness, others []ref, check func(context.Context, ref) (readiness, error)) string {
	const maxLines = 5
	lines := []string{o.explain(first)}
	for _, other := range others {
		if found, err := check(o.ctx, other); err == nil && found.state != "" && len(lines) < maxLines {
			lines = append(lines, o.explain(found))
		}
	}
	return strings.Join(lines, "\n  and ")
}

func (o *operation) explain(found readiness) string {
	output := o.secrets.Hide(o.lastOutput(o.ctx, found))
	found.detail = printable(o.secrets.Hide(found.detail))
	if output == "" {
		return found.String()
	}
	return found.String() + "; its last output: " + strconv.Quote(output[max(0, len(output)-maxOutput):])
}

// printable keeps control characters in a container's message from reaching the terminal.
func printable(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }), " ")
}

func (o *operation) waitUntilReady(refs []ref, areHooks bool) error {
	return o.waitFor(refs, func(ctx context.Context, r ref) (readiness, error) {
		found, err := o.checkReady(ctx, r, areHooks)
		if err == nil && r.kind == statefulSetKind && found.pod != nil {
			err = o.deleteStuckPod(ctx, found)
		}
		return found, err
	})
}

// deleteStuckPod deletes a StatefulSet's pod of an abandoned revision, which its controller would wait for forever.
func (o *operation) deleteStuckPod(ctx context.Context, found readiness) error {
	text := func(path ...string) string {
		text, _, _ := unstructured.NestedString(found.live.Object, path...)
		return text
	}
	observed, _, _ := unstructured.NestedInt64(found.live.Object, "status", "observedGeneration")
	partition, _, _ := unstructured.NestedInt64(found.live.Object, "spec", "updateStrategy", "rollingUpdate", "partition")
	revision := found.pod.Labels[appsv1.StatefulSetRevisionLabel]
	// The current revision has worked, unless no pod has ever been ready.
	ready, _, _ := unstructured.NestedInt64(found.live.Object, "status", "readyReplicas")
	abandoned := revision != text("status", "updateRevision") && (revision != text("status", "currentRevision") || ready == 0)
	rollsAllPods := partition <= 0 && text("spec", "updateStrategy", "type") == string(appsv1.RollingUpdateStatefulSetStrategyType)
	isCurrent := observed == found.live.GetGeneration() && metav1.IsControlledBy(found.pod, found.live)
	if !abandoned || !rollsAllPods || !isCurrent {
		return nil
	}
	return o.typed.CoreV1().Pods(found.pod.Namespace).Delete(ctx, found.pod.Name, *metav1.NewPreconditionDeleteOptions(string(found.pod.UID)))
}

func (o *operation) waitUntilDeleted(refs []ref) error {
	return o.waitFor(refs, func(ctx context.Context, r ref) (readiness, error) {
		live, err := o.get(ctx, r)
		// An object with no deletion timestamp was recreated by a controller.
		if live == nil || live.GetDeletionTimestamp() == nil {
			return readiness{}, err
		}
		return readiness{object: r, state: "is waiting for the finalizers " + strings.Join(live.GetFinalizers(), ", ")}, nil
	})
}
