package aws

import (
	"cmp"
	"context"
	_ "embed"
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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/resource"
)

// Bottlerocket runs no agent, so AWS's termination handler drains its nodes. A rule puts the
// notices in a queue, which the handler reads.

//go:embed handler.yaml
var handlerManifests string

const handlerLabel = "drover/handler"

// handledTag is on the instances that are this cluster's handler's. The handler looks only at its key.
func (n names) handledTag() string  { return tagPrefix + "handled-" + n.ID }
func (n names) handlerName() string { return "drover-" + n.ID + "-termination" }
func (n names) queueARN() string    { return n.arn("sqs", n.Region, n.Account, n.handlerName()) }
func (n names) ruleARN() string     { return n.arn("events", n.Region, n.Account, "rule/"+n.handlerName()) }

func handled(i awsconfig.Instance) bool { return i.OS == awsconfig.Bottlerocket && !i.Managed }

type handlerState struct {
	// queue is its URL. It is made first and deleted last, and tagged once all the rest is there.
	queue, digest string
	tags          tags
}

const handlerDigestTag = tagPrefix + "digest"

func (l *layout) addHandler() needed {
	wanted := slices.ContainsFunc(slices.Collect(maps.Values(l.file.Pools)), func(p awsconfig.Pool) bool { return handled(p.Instance) })
	current := digest(handlerManifests, 12)
	l.handler = add(l, &part[handlerState]{
		Description: resource.Description{Kind: "termination handler", Name: "Bottlerocket", Purpose: "a queue, a rule and a DaemonSet, to drain machines that AWS ends"}, wanted: wanted,
		find: func(ctx context.Context) (state handlerState, _ bool, err error) {
			if state, err = l.findHandler(ctx, wanted); err != nil || state.queue == "" || wanted || l.needs.Destroy {
				return state, state.queue != "", err
			}
			// It stays for as long as it has machines to answer for.
			machines, err := l.machines.get(ctx)
			groups, groupsErr := l.groups.get(ctx)
			needed := slices.ContainsFunc(machines, func(i instance) bool { return i.tags[l.handledTag()] != "" }) ||
				slices.ContainsFunc(groups, func(g group) bool { return g.tags[systemTag] == string(awsconfig.Bottlerocket) })
			return state, !needed, cmp.Or(err, groupsErr)
		},
		create: func(ctx context.Context) (state handlerState, err error) {
			state.tags = l.tagsFor("termination")
			err = poll(ctx, propagation, func(err error) bool {
				return hasCode(err, "QueueDeletedRecently", "AWS.SimpleQueueService.QueueDeletedRecently")
			}, func() error {
				out, err := l.sqs.CreateQueue(ctx, &sqs.CreateQueueInput{QueueName: new(l.handlerName()), Tags: state.tags, Attributes: map[string]string{
					"Policy": l.queuePolicy().String(), "MessageRetentionPeriod": fmt.Sprint(noticeLife), "SqsManagedSseEnabled": "true",
				}})
				state.queue = value(value(out).QueueUrl)
				return err
			})
			return state, err
		},
		fixes: func(state handlerState) []fix {
			tag := func(ctx context.Context, set tags) error {
				return errorOf(l.sqs.TagQueue(ctx, &sqs.TagQueueInput{QueueUrl: &state.queue, Tags: set}))
			}
			return append(when(state.digest != current, "install it", func(ctx context.Context) error {
				if err := together(func() error { return l.putRule(ctx) }, func() error { return l.applyHandler(ctx, state.queue, current) }); err != nil {
					return err
				}
				return tag(ctx, tags{handlerDigestTag: current})
			}), tagFixes(l.tagsFor("termination"), state.tags, l.wasOurs, tag, func(ctx context.Context, keys []string) error {
				return errorOf(l.sqs.UntagQueue(ctx, &sqs.UntagQueueInput{QueueUrl: &state.queue, TagKeys: keys}))
			})...)
		},
		remove: l.removeHandler, handover: l.handlerHandover(),
	}, l.cluster)
	return l.handler
}

// noticeLife is the seconds that the queue keeps a notice.
const noticeLife = 900

func (l *layout) queuePolicy() policy {
	fromRule := allow("sqs", "SendMessage").on(l.queueARN()).only("ArnEquals", "aws:SourceArn", l.ruleARN())
	fromRule.Principal = principals{"Service": "events.amazonaws.com"}
	return policyOf(fromRule)
}

func (l *layout) handlerPattern() string {
	return fmt.Sprintf(`{"$or": [{"source": ["aws.ec2"], "detail-type": ["EC2 Spot Instance Interruption Warning"]}, `+
		`{"source": ["aws.autoscaling"], "detail-type": ["EC2 Instance-terminate Lifecycle Action"], "detail": {"LifecycleHookName": [%q], "AutoScalingGroupName": [{"prefix": %q}]}}]}`, hookName, l.of(""))
}

func noQueue(err error) bool {
	_, is := errors.AsType[*sqstypes.QueueDoesNotExist](err)
	return is
}

func (l *layout) findHandler(ctx context.Context, wanted bool) (state handlerState, err error) {
	found, err := l.sqs.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new(l.handlerName())})
	var listed *sqs.ListQueueTagsOutput
	if err == nil {
		listed, err = l.sqs.ListQueueTags(ctx, &sqs.ListQueueTagsInput{QueueUrl: found.QueueUrl})
	}
	if noQueue(err) {
		return state, nil
	} else if err != nil {
		return state, err
	}
	state = handlerState{value(found.QueueUrl), listed.Tags[handlerDigestTag], listed.Tags}
	if reachable, err := l.reachable(ctx); !reachable || !wanted || l.needs.Destroy {
		return state, err
	}
	// Someone may have deleted it. If the API does not answer, the plan says so anyway.
	err = l.inKubernetes(ctx, 0, func(ctx context.Context, client kubernetes.Interface) error {
		return errorOf(client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, l.handlerName(), metav1.GetOptions{}))
	})
	if apierrors.IsNotFound(err) {
		state.digest = ""
	}
	return state, nil
}

func (l *layout) putRule(ctx context.Context) error {
	name := new(l.handlerName())
	ruleTags := tagsAs(l.tagsFor("termination"), func(key, value *string) eventtypes.Tag { return eventtypes.Tag{Key: key, Value: value} })
	if _, err := l.events.PutRule(ctx, &eventbridge.PutRuleInput{Name: name, EventPattern: new(l.handlerPattern()), Tags: ruleTags}); err != nil {
		return err
	}
	out, err := l.events.PutTargets(ctx, &eventbridge.PutTargetsInput{Rule: name, Targets: []eventtypes.Target{{Id: new("queue"), Arn: new(l.queueARN())}}})
	for _, failed := range value(out).FailedEntries {
		err = errors.New(value(failed.ErrorMessage))
	}
	return err
}

// handlerPaths are those of the manifests, in their order.
func (l *layout) handlerPaths() []string {
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	return each([]string{"/api/v1/namespaces/kube-system/serviceaccounts/", rbac + "clusterroles/", rbac + "clusterrolebindings/", "/apis/apps/v1/namespaces/kube-system/daemonsets/"},
		func(kind string) string { return kind + l.handlerName() })
}

func (l *layout) applyHandler(ctx context.Context, queue, current string) error {
	filled := strings.NewReplacer("$name", l.handlerName(), "$digest", current, "$id", l.ID, "$region", l.Region, "$queue", queue, "$tag", l.handledTag()).Replace(handlerManifests)
	for i, manifest := range strings.Split(filled, "\n---\n") {
		err := l.inKubernetes(ctx, propagation, func(ctx context.Context, client kubernetes.Interface) error {
			return client.CoreV1().RESTClient().Patch(types.ApplyPatchType).AbsPath(l.handlerPaths()[i]).
				Param("fieldManager", "drover").Param("force", "true").Body([]byte(manifest)).Do(ctx).Error()
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layout) removeHandlerWorkload(ctx context.Context) error {
	for _, path := range slices.Backward(l.handlerPaths()) {
		err := l.inKubernetes(ctx, propagation, func(ctx context.Context, client kubernetes.Interface) error {
			if err := client.CoreV1().RESTClient().Delete().AbsPath(path).Do(ctx).Error(); !apierrors.IsNotFound(err) {
				return err
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *layout) removeHandler(ctx context.Context, state handlerState) error {
	// A cluster that is gone, or about to go, takes them with it.
	if usable(l.cluster.known()) && (l.attached() || !l.needs.Destroy) {
		if err := l.removeHandlerWorkload(ctx); err != nil {
			return err
		}
	}
	name := new(l.handlerName())
	_, err := l.events.RemoveTargets(ctx, &eventbridge.RemoveTargetsInput{Rule: name, Ids: []string{"queue"}})
	if unlessAbsent(err) == nil {
		_, err = l.events.DeleteRule(ctx, &eventbridge.DeleteRuleInput{Name: name})
	}
	if unlessAbsent(err) != nil {
		return err
	}
	if _, err := l.sqs.DeleteQueue(ctx, &sqs.DeleteQueueInput{QueueUrl: &state.queue}); err != nil && !noQueue(err) {
		return err
	}
	return await(ctx, propagation, func() (string, error) {
		left, err := l.findHandler(ctx, false)
		return either(left.queue == "", "", "its queue is still listed"), err
	})
}
