package awsdouble

import (
	"regexp"
	"strings"
	"time"
)

type messagingState struct {
	queues        map[string]*queue
	queuesDeleted map[string]time.Time
	eventRules    map[string]*eventRule
}

// An eventRule is a rule on EventBridge's default bus.
type eventRule struct {
	name, description, state, pattern string
	matches                           matcher
	tags                              tags
	targets                           tags // the ARNs of queues, by id
}

const (
	eventsPrincipal = "events.amazonaws.com"
	maxRuleTargets  = 5
)

var (
	eventsName = regexp.MustCompile(`^[\w.-]{1,64}$`)
	eventsTags = tagRules{true, code{400, "ValidationException"}, code{400, "ValidationException"}, code{400, "ValidationException"}}
)

func eventsService() *service {
	const bus = " EventBusName"
	return &service{name: "events", wireProtocol: jsonProtocol(), authorize: authorizeEvents, operations: map[string]operation{
		"PutRule":             {putEventRule, "Name Description EventPattern State Tags" + bus},
		"DescribeRule":        {describeEventRule, "Name" + bus},
		"DeleteRule":          {deleteEventRule, "Name" + bus},
		"PutTargets":          {putEventTargets, "Rule Targets" + bus},
		"ListTargetsByRule":   {listEventTargets, "Rule Limit NextToken" + bus},
		"RemoveTargets":       {removeEventTargets, "Rule Ids" + bus},
		"ListTagsForResource": {listEventRuleTags, "ResourceARN"},
		"TagResource":         {tagEventRule, "ResourceARN Tags"},
		"UntagResource":       {untagEventRule, "ResourceARN TagKeys"},
	}}
}

func eventRuleARN(name string) string { return regionalARN("events", "rule/"+name) }

// eventRuleName is in whichever of three parameters the action takes.
func (r *request) eventRuleName() string {
	if bus := r.in.text("EventBusName", "default"); bus != "default" {
		refuse("ResourceNotFoundException", "Event bus %s does not exist.", bus)
	}
	return r.in.str("Name") + r.in.str("Rule") + strings.TrimPrefix(r.in.str("ResourceARN"), eventRuleARN(""))
}

func authorizeEvents(r *request) {
	on, added := resource{arn: eventRuleARN(r.eventRuleName())}, tagsOf(r.in.list("Tags"))
	if rule := r.eventRules[r.eventRuleName()]; rule != nil {
		on.tags = rule.tags
	}
	on = on.tagging(added).with("aws:TagKeys", r.in.strs("TagKeys")...)
	r.requireOn(on)
	if len(added) > 0 {
		r.require("events:TagResource", on)
	}
}

func (r *request) namedEventRule() *eventRule {
	rule := r.eventRules[r.eventRuleName()]
	if rule == nil {
		refuse("ResourceNotFoundException", "Rule %s does not exist on EventBus default.", r.eventRuleName())
	}
	return rule
}

// putEventRule ignores the tags if the rule exists.
func putEventRule(r *request) doc {
	rule := &eventRule{
		name: r.in.matching("Name", eventsName), description: r.in.str("Description"), state: r.in.choice("State", "ENABLED", "ENABLED", "DISABLED"),
		pattern: r.in.need("EventPattern"), matches: compilePattern(r.in.str("EventPattern")), tags: eventsTags.add(nil, r.in.list("Tags")),
	}
	if old := r.eventRules[rule.name]; old != nil {
		rule.tags, rule.targets = old.tags, old.targets
	}
	r.eventRules[rule.name] = rule
	return doc{"RuleArn": eventRuleARN(rule.name)}
}

func describeEventRule(r *request) doc {
	rule := r.namedEventRule()
	return doc{
		"Name": rule.name, "Arn": eventRuleARN(rule.name), "Description": opt(rule.description), "State": rule.state,
		"EventPattern": rule.pattern, "EventBusName": "default", "CreatedBy": Account,
	}
}

// deleteEventRule succeeds if there is no such rule.
func deleteEventRule(r *request) doc {
	if rule := r.eventRules[r.eventRuleName()]; rule != nil && len(rule.targets) > 0 {
		invalidValue.refuse("Rule can't be deleted since it has targets.")
	}
	delete(r.eventRules, r.eventRuleName())
	return doc{}
}

// putEventTargets does not care whether a queue exists.
func putEventTargets(r *request) doc {
	r.in.need("Targets.1.Id")
	rule, added := r.namedEventRule(), tags{}
	for _, target := range r.in.list("Targets") {
		target.only("Id Arn")
		if !strings.HasPrefix(target.need("Arn"), regionalARN("sqs", "")) {
			unmodelled("a target that is not a queue of this account")
		}
		added[target.matching("Id", eventsName)] = target.str("Arn")
	}
	if len(rule.targets.plus(added)) > maxRuleTargets {
		refuse("LimitExceededException", "A rule has at most %d targets", maxRuleTargets)
	}
	rule.targets = rule.targets.plus(added)
	return doc{"FailedEntryCount": 0, "FailedEntries": []doc{}}
}

func listEventTargets(r *request) doc {
	targets := r.namedEventRule().targets
	ids, next := page(r, paging{"Limit", "NextToken", 100, 1, 100, "InvalidToken"}, sortedKeys(targets), itself)
	return doc{"Targets": mapSlice(ids, func(id string) doc { return doc{"Id": id, "Arn": targets[id]} }), "NextToken": opt(next)}
}

func removeEventTargets(r *request) doc {
	r.in.need("Ids.1")
	rule := r.namedEventRule()
	rule.targets = rule.targets.minus(r.in.strs("Ids")...)
	return doc{"FailedEntryCount": 0, "FailedEntries": []doc{}}
}

func listEventRuleTags(r *request) doc { return doc{"Tags": r.namedEventRule().tags.view()} }

func tagEventRule(r *request) doc {
	rule := r.namedEventRule()
	rule.tags = eventsTags.add(rule.tags, r.in.list("Tags"))
	return doc{}
}

func untagEventRule(r *request) doc {
	rule := r.namedEventRule()
	rule.tags = rule.tags.minus(r.in.strs("TagKeys")...)
	return doc{}
}

// emit sends an event to the queues of the rules that match it. One that a queue refuses is lost.
func (c *Cloud) emit(source, detailType, resourceARN string, detail doc) {
	event := doc{
		"version": "0", "id": c.newUUID("event"), "source": source, "detail-type": detailType, "account": Account, "region": Region,
		"time": c.now.UTC().Format(time.RFC3339), "resources": []string{resourceARN}, "detail": detail,
	}
	for _, rule := range sortedValues(c.eventRules) {
		if rule.state != "ENABLED" || !rule.matches(event) {
			continue
		}
		for _, arn := range sortedValues(rule.targets) {
			if q := c.queues[strings.TrimPrefix(arn, regionalARN("sqs", ""))]; q != nil && q.acceptsFrom(rule) {
				c.enqueue(q, string(renderJSON(event)))
			}
		}
	}
}

func (q *queue) acceptsFrom(rule *eventRule) bool {
	if q.policy == nil {
		return false
	}
	context := conditionKeys{}
	context.set("aws:SourceArn", eventRuleARN(rule.name))
	context.set("aws:SourceAccount", Account)
	context.set("aws:SecureTransport", "true")
	effects := map[string]bool{}
	for _, s := range q.policy.Statement {
		namesCaller := oneOf(eventsPrincipal, s.Principal["Service"]...) || oneOf("*", s.Principal["AWS"]...)
		if namesCaller && s.applies("sqs:SendMessage", q.arn, context) {
			effects[s.Effect] = true
		}
	}
	return effects["Allow"] && !effects["Deny"]
}

func (c *Cloud) announceTermination(i *instance, h *hook) {
	c.emit("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action", i.group.arn, doc{
		"LifecycleActionToken": c.newUUID("action " + i.id), groupName: i.group.name, "LifecycleHookName": h.name, "EC2InstanceId": i.id,
		"LifecycleTransition": h.transition, "NotificationMetadata": opt(h.metadata), "Origin": "AutoScalingGroup", "Destination": "EC2",
	})
}

// announceInterruption has the zone where other ARNs have the region and the account, as on AWS.
func (c *Cloud) announceInterruption(i *instance) {
	c.emit("aws.ec2", "EC2 Spot Instance Interruption Warning", "arn:aws:ec2:"+i.subnet.zone+":instance/"+i.id,
		doc{"instance-id": i.id, "instance-action": "terminate"})
}
