package addon

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/cenkalti/backoff/v5"
	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/drover-project/drover/internal/retry"
)

const (
	// reportAfter is how long a wait lasts before it says what it is for.
	reportAfter = 5 * time.Second
	maxOutput   = 600
)

func delays() backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 1.5, MaxInterval: 2 * time.Second}
}

// redactedError has nothing secret in it.
type redactedError string

func (e redactedError) Error() string { return string(e) }

// waitFor polls objects, one after another, until judge is content with each.
func (o *operation) waitFor(refs []ref, judge func(context.Context, ref) (readiness, error)) error {
	began, pause, told := time.Now(), delays(), ""
	for len(refs) > 0 {
		found, err := judge(o.ctx, refs[0])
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
			// One that waits for another says less than the one that is broken.
			return redactedError(fmt.Sprintf("after %s, %s", o.timeout, o.explainAll(found, refs[1:], judge)))
		case waited > reportAfter && found.state != told:
			told, found.detail = found.state, ""
			o.report(found.String(), false)
		}
		if !retry.Sleep(o.ctx, pause.NextBackOff()) {
			return context.Cause(o.ctx)
		}
	}
	return nil
}

func (o *operation) explainAll(first readiness, others []ref, judge func(context.Context, ref) (readiness, error)) string {
	const most = 5
	lines := []string{o.explain(first)}
	for _, other := range others {
		if found, err := judge(o.ctx, other); err == nil && found.state != "" && len(lines) < most {
			lines = append(lines, o.explain(found))
		}
	}
	return strings.Join(lines, "\n  and ")
}

func (o *operation) explain(found readiness) string {
	words := o.secrets.Hide(o.lastOutput(o.ctx, found))
	found.detail = printable(o.secrets.Hide(found.detail))
	if words == "" {
		return found.String()
	}
	return found.String() + "; its last words: " + strconv.Quote(words[max(0, len(words)-maxOutput):])
}

// printable keeps a container's message from driving the terminal.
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

// deleteStuckPod deletes a StatefulSet's pod of an abandoned revision, which its controller would wait for for ever.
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
	if !abandoned || observed != found.live.GetGeneration() || partition > 0 || !metav1.IsControlledBy(found.pod, found.live) ||
		text("spec", "updateStrategy", "type") != string(appsv1.RollingUpdateStatefulSetStrategyType) {
		return nil
	}
	return o.typed.CoreV1().Pods(found.pod.Namespace).Delete(ctx, found.pod.Name, *metav1.NewPreconditionDeleteOptions(string(found.pod.UID)))
}

func (o *operation) waitUntilDeleted(refs []ref) error {
	return o.waitFor(refs, func(ctx context.Context, r ref) (readiness, error) {
		live, err := o.get(ctx, r)
		// What a controller has made anew is not the one that was deleted.
		if live == nil || live.GetDeletionTimestamp() == nil {
			return readiness{}, err
		}
		return readiness{object: r, state: "is held by the finalizers " + strings.Join(live.GetFinalizers(), ", ")}, nil
	})
}
