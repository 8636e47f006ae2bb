package awsdouble

import (
	"crypto/md5"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

type queue struct {
	name, arn  string
	tags       tags
	attributes tags
	policy     *policy
	messages   []*message
}

type message struct {
	id, body, receipt string // only the latest receipt deletes it
	visible, expires  time.Time
}

const receiptPrefix = "AQEB"

var (
	queueName = regexp.MustCompile(`^[\w-]{1,80}$`)
	sqsTags   = tagRules{false, code{400, "InvalidParameterValue"}, code{400, "InvalidParameterValue"}, code{400, "InvalidParameterValue"}}

	// queueNumbers are the numeric attributes that can be set.
	queueNumbers = map[string]struct{ fallback, least, most int }{
		"MessageRetentionPeriod":        {345600, 60, 1209600},
		"VisibilityTimeout":             {30, 0, 43200},
		"ReceiveMessageWaitTimeSeconds": {0, 0, 20},
	}
	// sqsQueryCodes are the names that errors had in the query protocol, which SDKs still report.
	sqsQueryCodes = map[string]string{
		"QueueDoesNotExist":     "AWS.SimpleQueueService.NonExistentQueue",
		"QueueDeletedRecently":  "AWS.SimpleQueueService.QueueDeletedRecently",
		"QueueNameExists":       "QueueAlreadyExists",
		"AccessDeniedException": "AccessDenied",
	}
)

func sqsService() *service {
	const contentType = "application/x-amz-json-1.0"
	d := jsonProtocol()
	d.codes[invalidValue], d.codes[missingValue] = code{400, "InvalidParameterValue"}, code{400, "MissingParameter"}
	d.answer = func(r *request, result doc) { r.sendJSON(contentType, result) }
	d.failure = func(r *request, e *errorResponse) {
		if old := sqsQueryCodes[e.name]; old != "" {
			r.header.Set("X-Amzn-Query-Error", old+";Sender")
		}
		r.sendJSON(contentType, doc{"__type": "com.amazonaws.sqs#" + e.name, "message": e.message})
	}
	return &service{name: "sqs", wireProtocol: d, authorize: authorizeSQS, operations: map[string]operation{
		"CreateQueue":        {createQueue, "QueueName Attributes tags"},
		"GetQueueUrl":        {getQueueURL, "QueueName"},
		"GetQueueAttributes": {getQueueAttributes, "QueueUrl AttributeNames"},
		"SetQueueAttributes": {setQueueAttributes, "QueueUrl Attributes"},
		"TagQueue":           {tagQueue, "QueueUrl Tags"},
		"UntagQueue":         {untagQueue, "QueueUrl TagKeys"},
		"ListQueueTags":      {listQueueTags, "QueueUrl"},
		"DeleteQueue":        {deleteQueue, "QueueUrl"},
		"ReceiveMessage":     {receiveMessage, "QueueUrl MaxNumberOfMessages VisibilityTimeout WaitTimeSeconds"},
		"DeleteMessage":      {deleteMessage, "QueueUrl ReceiptHandle"},
	}}
}

func (r *request) queueName() string {
	if r.in.has("QueueName") {
		return r.in.str("QueueName")
	}
	address, err := url.Parse(r.in.need("QueueUrl"))
	if err != nil || path.Dir(address.Path) != "/"+Account {
		code{404, "InvalidAddress"}.refuse("The address %s is not valid for this endpoint.", r.in.str("QueueUrl"))
	}
	return path.Base(address.Path)
}

func authorizeSQS(r *request) {
	on, initial := resource{arn: regionalARN("sqs", r.queueName())}, r.in.at("tags").pairs()
	if q := r.queues[r.queueName()]; q != nil {
		on.tags, on.policy = q.tags, q.policy
	}
	on = on.tagging(initial.plus(r.in.at("Tags").pairs())).with("aws:TagKeys", r.in.strs("TagKeys")...)
	r.requireOn(on)
	if len(initial) > 0 {
		r.require("sqs:TagQueue", on)
	}
}

func (r *request) namedQueue() *queue {
	q := r.queues[r.queueName()]
	if q == nil {
		refuse("QueueDoesNotExist", "The specified queue does not exist.")
	}
	q.messages = filterSlice(q.messages, func(m *message) bool { return r.now.Before(m.expires) })
	return q
}

func (q *queue) number(attribute string) int {
	n, _ := strconv.Atoi(q.attributes[attribute]) // it was checked when it was set
	return n
}

func (r *request) configure(q *queue) {
	given, access := r.in.at("Attributes").pairs(), q.policy
	for name, value := range given {
		bounds, numeric := queueNumbers[name]
		n, err := strconv.Atoi(value)
		switch {
		case name == "Policy" && value == "":
			access = nil
		case name == "Policy":
			access = r.acceptPolicy(value, resourcePolicy, "InvalidAttributeValue")
		case name == "SqsManagedSseEnabled" && oneOf(value, "true", "false"):
		case !numeric && name != "SqsManagedSseEnabled":
			unmodelled("the queue attribute %s", name)
		case !numeric, err != nil, n < bounds.least, n > bounds.most:
			refuse("InvalidAttributeValue", "Invalid value for the parameter %s.", name)
		}
	}
	q.attributes, q.policy = q.attributes.plus(given), access
	if access == nil {
		q.attributes = q.attributes.minus("Policy")
	}
}

func createQueue(r *request) doc {
	name := r.in.matching("QueueName", queueName)
	q := &queue{name: name, arn: regionalARN("sqs", name), tags: sqsTags.addPairs(nil, r.in.at("tags")), attributes: tags{"SqsManagedSseEnabled": "true"}}
	for attribute, bounds := range queueNumbers {
		q.attributes[attribute] = strconv.Itoa(bounds.fallback)
	}
	r.configure(q)
	switch old := r.queues[name]; {
	case r.now.Before(r.queuesDeleted[name].Add(time.Minute)):
		refuse("QueueDeletedRecently", "You must wait 60 seconds after deleting a queue before you can create another with the same name.")
	case old == nil:
		r.queues[name] = q
	case slices.ContainsFunc(r.in.at("Attributes").names(), func(key string) bool { return old.attributes[key] != q.attributes[key] }):
		refuse("QueueNameExists", "A queue already exists with the same name and a different value for an attribute")
	}
	return getQueueURL(r)
}

func getQueueURL(r *request) doc {
	return doc{"QueueUrl": "https://sqs." + Region + ".amazonaws.com/" + Account + "/" + r.namedQueue().name}
}

func (c *Cloud) visibleMessages(q *queue) []*message {
	return filterSlice(q.messages, func(m *message) bool { return !c.now.Before(m.visible) })
}

func getQueueAttributes(r *request) doc {
	q, names := r.namedQueue(), r.in.strs("AttributeNames")
	all := q.attributes.plus(tags{"QueueArn": q.arn, "ApproximateNumberOfMessages": strconv.Itoa(len(r.visibleMessages(q)))})
	if unknown := without(names, append(sortedKeys(all), "All", "Policy")...); len(unknown) > 0 {
		unmodelled("the queue attributes %v", unknown)
	}
	if !oneOf("All", names...) {
		all = all.minus(without(sortedKeys(all), names...)...)
	}
	return doc{"Attributes": all}
}

func setQueueAttributes(r *request) doc {
	r.configure(r.namedQueue())
	return doc{}
}

func tagQueue(r *request) doc {
	q := r.namedQueue()
	q.tags = sqsTags.addPairs(q.tags, r.in.at("Tags"))
	return doc{}
}

func untagQueue(r *request) doc {
	q := r.namedQueue()
	q.tags = q.tags.minus(r.in.strs("TagKeys")...)
	return doc{}
}

func listQueueTags(r *request) doc { return doc{"Tags": r.namedQueue().tags} }

func deleteQueue(r *request) doc {
	name := r.namedQueue().name
	r.queuesDeleted[name] = r.now
	delete(r.queues, name)
	return doc{}
}

func (c *Cloud) enqueue(q *queue, body string) {
	expires := c.now.Add(seconds(q.number("MessageRetentionPeriod")))
	q.messages = append(q.messages, &message{id: c.newUUID("message " + q.name), body: body, expires: expires})
}

func receiveMessage(r *request) doc {
	q, result := r.namedQueue(), doc{}
	most := r.capped(r.in.number("MaxNumberOfMessages", 1, 1, 10))
	hidden := seconds(r.in.number("VisibilityTimeout", q.number("VisibilityTimeout"), 0, 43200))
	deadline := r.now.Add(seconds(r.in.number("WaitTimeSeconds", q.number("ReceiveMessageWaitTimeSeconds"), 0, 20)))
	take := func() {
		if visible := r.visibleMessages(q); len(visible) > 0 {
			result["Messages"] = mapSlice(visible[:min(most, len(visible))], func(m *message) doc {
				m.receipt, m.visible = receiptPrefix+r.newID("receipt"), r.now.Add(hidden)
				return doc{"MessageId": m.id, "ReceiptHandle": m.receipt, "Body": m.body, "MD5OfBody": fmt.Sprintf("%x", md5.Sum([]byte(m.body)))}
			})
		}
	}
	take()
	// A long poll has to read repeatedly, since only a read advances the cloud's state.
	r.unlocked = func() {
		for len(result) == 0 && time.Now().Before(deadline) {
			select {
			case <-time.After(100 * time.Millisecond):
				r.read(take)
			case <-r.httpRequest.Context().Done():
				return
			}
		}
	}
	return result
}

func deleteMessage(r *request) doc {
	q, receipt := r.namedQueue(), r.in.need("ReceiptHandle")
	if !strings.HasPrefix(receipt, receiptPrefix) {
		code{404, "ReceiptHandleIsInvalid"}.refuse("The receipt handle %s is not valid", receipt)
	}
	q.messages = filterSlice(q.messages, func(m *message) bool { return m.receipt != receipt })
	return doc{}
}
