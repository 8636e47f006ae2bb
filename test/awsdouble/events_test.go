package awsdouble

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

func notices(w *fixture) {
	s := w.testNetwork()
	call(w, w.asg.CreateAutoScalingGroup, `%s,"LifecycleHookSpecificationList":[{"LifecycleHookName":"drain","LifecycleTransition":%q}]`, s.pool(3), terminateTransition)
	before := w.Remains()
	const named, rule = `"QueueName":"notices"`, `"Name":"notices"`
	_, err := w.sqs.GetQueueUrl(w.t.Context(), input[sqs.GetQueueUrlInput](w, named, nil))
	_, typed := errors.AsType[*types.QueueDoesNotExist](err)
	same(w, typed, true)
	call(w, w.sqs.CreateQueue, named+`,"Attributes":{"MessageRetentionPeriod":"300"},"Tags":{"a.b":"c"}`)
	refused(w, "QueueAlreadyExists", w.sqs.CreateQueue, named+`,"Attributes":{"MessageRetentionPeriod":"600"}`)
	queue := fmt.Sprintf(`"QueueUrl":%q`, *call(w, w.sqs.GetQueueUrl, named).QueueUrl)
	queueARN := call(w, w.sqs.GetQueueAttributes, `%s,"AttributeNames":["All"]`, queue).Attributes["QueueArn"]
	call(w, w.sqs.TagQueue, `%s,"Tags":{"d":"e"}`, queue)
	call(w, w.sqs.UntagQueue, `%s,"TagKeys":["a.b"]`, queue)
	same(w, call(w, w.sqs.ListQueueTags, `%s`, queue).Tags, map[string]string{"d": "e"})

	const pattern = `{"$or":[{"source":["aws.autoscaling"],"detail":{"AutoScalingGroupName":[{"prefix":%q}]}},{"detail-type":["EC2 Spot Instance Interruption Warning"]}]}`
	refused(w, "InvalidEventPatternException", w.bus.PutRule, rule+`,"EventPattern":%q`, `{"source":"aws.ec2"}`)
	ruleARN := *call(w, w.bus.PutRule, rule+`,"EventPattern":%q,"Tags":[{"Key":"a","Value":"b"}]`, fmt.Sprintf(pattern, "po")).RuleArn
	call(w, w.bus.TagResource, `"ResourceARN":%q,"Tags":[{"Key":"c","Value":"d"}]`, ruleARN)
	call(w, w.bus.UntagResource, `"ResourceARN":%q,"TagKeys":["a"]`, ruleARN)
	same(w, *call(w, w.bus.ListTagsForResource, `"ResourceARN":%q`, ruleARN).Tags[0].Key, "c")
	call(w, w.bus.PutTargets, `"Rule":"notices","Targets":[{"Id":"queue","Arn":%q}]`, queueARN)
	same(w, *call(w, w.bus.ListTargetsByRule, `"Rule":"notices"`).Targets[0].Arn, queueARN)
	same(w, len(w.Remains()), len(before)+2)

	terminate := func() {
		call(w, w.asg.TerminateInstanceInAutoScalingGroup, `"InstanceId":%q,"ShouldDecrementDesiredCapacity":false`, w.Instances()[0].ID)
	}
	// next waits for a message, deletes it, and returns its type.
	next := func() string {
		var event struct {
			Type string `json:"detail-type"`
		}
		for _, m := range call(w, w.sqs.ReceiveMessage, `%s,"WaitTimeSeconds":20`, queue).Messages {
			same(w, json.Unmarshal([]byte(*m.Body), &event), nil)
			call(w, w.sqs.DeleteMessage, `%s,"ReceiptHandle":%q`, queue, *m.ReceiptHandle)
		}
		return event.Type
	}
	terminate()
	same(w, next(), "")
	for _, c := range []struct{ source, want string }{{eventRuleARN("other"), ""}, {ruleARN, "EC2 Instance-terminate Lifecycle Action"}} {
		call(w, w.sqs.SetQueueAttributes, `%s,"Attributes":{"Policy":%q}`, queue, allowing(fmt.Sprintf(
			`"Principal":{"Service":%q},"Action":"sqs:SendMessage","Resource":%q,"Condition":{"ArnEquals":{"aws:SourceArn":%q}}`, eventsPrincipal, queueARN, c.source)))
		terminate()
		same(w, next(), c.want)
	}
	time.Sleep(time.Minute)
	call(w, w.bus.PutRule, rule+`,"EventPattern":%q`, fmt.Sprintf(pattern, "other"))
	terminate()
	same(w, next(), "")
	time.AfterFunc(5*time.Second, func() { w.Reclaim(w.Instances()[0].ID) })
	same(w, next(), "EC2 Spot Instance Interruption Warning")

	refused(w, "ValidationException has targets", w.bus.DeleteRule, rule)
	call(w, w.bus.RemoveTargets, `"Rule":"notices","Ids":["queue"]`)
	call(w, w.bus.DescribeRule, rule)
	call(w, w.bus.DeleteRule, rule)
	refused(w, "ResourceNotFoundException", w.bus.DescribeRule, rule)
	call(w, w.sqs.DeleteQueue, `%s`, queue)
	refused(w, "AWS.SimpleQueueService.QueueDeletedRecently", w.sqs.CreateQueue, named)
	same(w, len(w.Remains()), len(before))
}
