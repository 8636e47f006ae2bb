package eks

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	eventtypes "github.com/aws/aws-sdk-go-v2/service/eventbridge/types"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	sqstypes "github.com/aws/aws-sdk-go-v2/service/sqs/types"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/provider/aws/asg"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

//go:embed handler.yaml
var handlerManifests string

const (
	handlerLabel = "drover/handler"
	// handlerDigestTag has the digest of the manifests. It is set once everything else exists.
	handlerDigestTag = awsapi.TagPrefix + "digest"
	handlerTitle     = "termination"
	// retentionSeconds is how long the queue keeps a notice.
	retentionSeconds = 900
)

// handledTag is on the instances that this cluster's handler drains. The handler looks only at its key.
func handledTag(n awsapi.Names) string { return awsapi.TagPrefix + "handled-" + n.ID }

func needsHandler(i awsconfig.Instance) bool { return i.OS == awsconfig.Bottlerocket && !i.Managed }

// handler is the AWS Node Termination Handler, which drains Bottlerocket nodes, since they run no agent.
// An EventBridge rule puts termination notices in a queue, which its DaemonSet reads.
type handler struct {
	plane        *controlPlane
	name, digest string
	tags         cloudkit.Tags
	resource     *cloudkit.Resource[handlerState]
}

type handlerState struct {
	// queueURL is empty if there is no handler. The queue is created first and deleted last.
	queueURL, digest string
	tags             cloudkit.Tags
}

func addHandler(p *controlPlane) *handler {
	h := &handler{plane: p, name: p.HandlerName(), digest: cloudkit.Hash(handlerManifests, 12), tags: p.TagsFor(handlerTitle)}
	wanted := slices.ContainsFunc(slices.Collect(maps.Values(p.File.Pools)), func(pool awsconfig.Pool) bool {
		return needsHandler(pool.Instance)
	})
	h.resource = infra.Add(p.Stack, &cloudkit.Resource[handlerState]{
		Description: resource.Description{Kind: "termination handler", Name: "Bottlerocket", Purpose: "a queue, a rule and a DaemonSet, to drain machines that AWS terminates"},
		Wanted:      wanted, Find: h.find, Create: h.create, Fixes: h.fixes, Delete: h.delete,
	}, infra.Terraform[handlerState]{
		Declare: h.declare,
		Fixes:   func(state handlerState) []cloudkit.Fix { return p.TagFixes(h.tags, state.tags, nil, nil) },
	}, p.resource)
	return h
}

func ignoreNoQueue(err error) error {
	if _, missing := errors.AsType[*sqstypes.QueueDoesNotExist](err); missing {
		return nil
	}
	return err
}

func (h *handler) readQueue(ctx context.Context) (handlerState, error) {
	found, err := h.plane.SQS.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: &h.name})
	if err != nil {
		return handlerState{}, ignoreNoQueue(err)
	}
	listed, err := h.plane.SQS.ListQueueTags(ctx, &sqs.ListQueueTagsInput{QueueUrl: found.QueueUrl})
	if err != nil {
		return handlerState{}, ignoreNoQueue(err)
	}
	return handlerState{cloudkit.Deref(found.QueueUrl), listed.Tags[handlerDigestTag], listed.Tags}, nil
}

// readDaemonSet returns it as JSON.
func (h *handler) readDaemonSet(ctx context.Context) (encoded []byte, err error) {
	err = h.plane.callAPI(ctx, func(ctx context.Context, client kubernetes.Interface) error {
		set, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, h.name, metav1.GetOptions{})
		if err == nil {
			encoded, err = json.Marshal(set)
		}
		return err
	})
	return encoded, err
}

// find reports an unwanted handler as missing while it still has machines, so that it is not deleted yet.
func (h *handler) find(ctx context.Context) (handlerState, bool, error) {
	p := h.plane
	state, err := h.readQueue(ctx)
	if state.queueURL == "" {
		return state, false, err
	}
	reachable, err := p.reachable(ctx)
	switch {
	case err != nil, p.Inputs.Destroy:
	case !h.resource.Wanted:
		err = cloudkit.Dependencies{p.Machines, p.Groups}.Load(ctx)
		used := slices.ContainsFunc(p.Machines.Peek(), func(i awsapi.Instance) bool { return i.Tags[handledTag(p.Names)] != "" }) ||
			slices.ContainsFunc(p.Groups.Peek(), func(g awsapi.Group) bool { return g.Tags[asg.OSTag] == string(awsconfig.Bottlerocket) })
		return state, !used, err
	case reachable:
		// Someone may have deleted it. If the API does not answer, the plan says so anyway.
		if _, err := h.readDaemonSet(ctx); apierrors.IsNotFound(err) {
			state.digest = ""
		}
	}
	return state, true, err
}

func (h *handler) create(ctx context.Context) (handlerState, error) {
	state := handlerState{tags: h.tags}
	in := &sqs.CreateQueueInput{QueueName: &h.name, Tags: h.tags, Attributes: map[string]string{
		"Policy": iampolicy.HandlerQueue(h.plane.Names).String(), "MessageRetentionPeriod": fmt.Sprint(retentionSeconds), "SqsManagedSseEnabled": "true",
	}}
	justDeleted := func(err error) bool {
		return awsapi.HasCode(err, "QueueDeletedRecently", "AWS.SimpleQueueService.QueueDeletedRecently")
	}
	err := awsapi.RetryIf(ctx, justDeleted, func() error {
		out, err := h.plane.SQS.CreateQueue(ctx, in)
		state.queueURL = cloudkit.Deref(cloudkit.Deref(out).QueueUrl)
		return err
	})
	return state, err
}

func (h *handler) fixes(state handlerState) []cloudkit.Fix {
	tag := func(ctx context.Context, tags cloudkit.Tags) error {
		return cloudkit.Err(h.plane.SQS.TagQueue(ctx, &sqs.TagQueueInput{QueueUrl: &state.queueURL, Tags: tags}))
	}
	install := cloudkit.FixIf(state.digest != h.digest, "install it", func(ctx context.Context) error {
		// The way to a private API may be through a node. Resources are applied again once there are some.
		if p := h.plane; p.File.API.Private && !p.apiAnswers(ctx) && p.cluster.hasRelay() {
			return h.putRule(ctx)
		}
		applyWorkload := func(ctx context.Context) error { return h.applyWorkload(ctx, state.queueURL) }
		if err := cloudkit.Concurrently(ctx, h.putRule, applyWorkload); err != nil {
			return err
		}
		return tag(ctx, cloudkit.Tags{handlerDigestTag: h.digest})
	})
	return append(install, h.plane.TagFixes(h.tags, state.tags, tag, func(ctx context.Context, keys []string) error {
		return cloudkit.Err(h.plane.SQS.UntagQueue(ctx, &sqs.UntagQueueInput{QueueUrl: &state.queueURL, TagKeys: keys}))
	})...)
}

func (h *handler) eventPattern() string {
	return fmt.Sprintf(`{"$or": [{"source": ["aws.ec2"], "detail-type": ["EC2 Spot Instance Interruption Warning"]}, `+
		`{"source": ["aws.autoscaling"], "detail-type": ["EC2 Instance-terminate Lifecycle Action"], "detail": {"LifecycleHookName": [%q], "AutoScalingGroupName": [{"prefix": %q}]}}]}`,
		asg.HookName, h.plane.LongName(""))
}

func (h *handler) putRule(ctx context.Context) error {
	tags := awsapi.ToList(h.tags, func(key, value *string) eventtypes.Tag { return eventtypes.Tag{Key: key, Value: value} })
	rule := &eventbridge.PutRuleInput{Name: &h.name, EventPattern: new(h.eventPattern()), Tags: tags}
	if _, err := h.plane.Events.PutRule(ctx, rule); err != nil {
		return err
	}
	targets := []eventtypes.Target{{Id: new("queue"), Arn: new(h.plane.HandlerQueueARN())}}
	out, err := h.plane.Events.PutTargets(ctx, &eventbridge.PutTargetsInput{Rule: &h.name, Targets: targets})
	for _, failed := range cloudkit.Deref(out).FailedEntries {
		err = errors.New(cloudkit.Deref(failed.ErrorMessage))
	}
	return err
}

// handlerCollections are the API paths of the manifests' kinds, in their order.
var handlerCollections = []string{
	"/api/v1/namespaces/kube-system/serviceaccounts/", clusterRoles, clusterRoleBindings, "/apis/apps/v1/namespaces/kube-system/daemonsets/",
}

func (h *handler) applyWorkload(ctx context.Context, queueURL string) error {
	p := h.plane
	values := strings.NewReplacer("$name", h.name, "$digest", h.digest, "$id", p.ID, "$region", p.Region, "$queue", queueURL, "$tag", handledTag(p.Names))
	return p.applyObjects(ctx, handlerCollections, h.name, values.Replace(handlerManifests))
}

func (h *handler) deleteWorkload(ctx context.Context) error {
	return h.plane.deleteObjects(ctx, handlerCollections, h.name)
}

func (h *handler) delete(ctx context.Context, state handlerState) error {
	p := h.plane
	if clusterStays := p.cluster.attached() || !p.Inputs.Destroy; clusterStays && usable(p.resource.State()) {
		if err := h.deleteWorkload(ctx); err != nil {
			return err
		}
	}
	_, err := p.Events.RemoveTargets(ctx, &eventbridge.RemoveTargetsInput{Rule: &h.name, Ids: []string{"queue"}})
	if awsapi.IgnoreNotFound(err) == nil {
		_, err = p.Events.DeleteRule(ctx, &eventbridge.DeleteRuleInput{Name: &h.name})
	}
	if awsapi.IgnoreNotFound(err) != nil {
		return err
	}
	if _, err := p.SQS.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &state.queueURL}); ignoreNoQueue(err) != nil {
		return err
	}
	return awsapi.Wait(ctx, awsapi.PropagationTimeout, func() (string, error) {
		if left, err := h.readQueue(ctx); left.queueURL == "" {
			return "", err
		}
		return "its queue is still listed", nil
	})
}

// findWorkloadFixes is for external infrastructure. The workload is in Kubernetes, and so in no export.
func (h *handler) findWorkloadFixes(ctx context.Context) ([]cloudkit.Fix, error) {
	state, exists, err := h.resource.Get(ctx)
	if reachable, clusterErr := h.plane.reachable(ctx); err != nil || !reachable || h.plane.Placement().Server == "" {
		return nil, cmp.Or(err, clusterErr)
	}
	installed, err := h.readDaemonSet(ctx)
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, nil // the plan says that the API does not answer
	case h.resource.Wanted && !h.plane.Inputs.Destroy:
		install := func(ctx context.Context) error { return h.applyWorkload(ctx, state.queueURL) }
		return cloudkit.FixIf(state.queueURL != "" && !strings.Contains(string(installed), h.digest), "install it", install), nil
	}
	return cloudkit.FixIf(installed != nil && (exists || state.queueURL == ""), "remove it from Kubernetes", h.deleteWorkload), nil
}

// declareIfStillUsed declares a handler that the file no longer needs, while it has machines.
func (h *handler) declareIfStillUsed(x *infra.Export) {
	if state := h.resource.State(); !h.resource.Wanted && state.queueURL != "" && !h.resource.Exists() {
		h.declare(x, state)
	}
}

func (h *handler) declare(x *infra.Export, state handlerState) {
	complete := state.tags[handlerDigestTag] != ""
	rule := x.Resource("aws_cloudwatch_event_rule", handlerTitle, infra.ImportID(complete, "default/"+h.name)).Set("name", tf.String(h.name)).
		Set("event_pattern", tf.JSON([]byte(h.eventPattern()), tf.String)).Set("tags", tf.Map(h.tags))
	x.References[h.plane.HandlerRuleARN()] = rule.Ref("arn")
	queue := x.Resource("aws_sqs_queue", handlerTitle, state.queueURL).Set("name", tf.String(h.name)).
		Set("message_retention_seconds", tf.Int(retentionSeconds)).Set("sqs_managed_sse_enabled", tf.Bool(true)).
		Set("policy", x.Policy(iampolicy.HandlerQueue(h.plane.Names))).Set("tags", tf.Map(h.tags.With(cloudkit.Tags{handlerDigestTag: h.digest})))
	x.Resource("aws_cloudwatch_event_target", handlerTitle, infra.ImportID(complete, h.name+"/queue")).
		Set("rule", rule.Ref("name")).Set("target_id", tf.String("queue")).Set("arn", queue.Ref("arn"))
}
