package awsdouble

import (
	"cmp"
	"slices"
	"strings"
)

// A logGroup is one of CloudWatch Logs. Remains leaves these out, since they are meant to outlive a cluster.
type logGroup struct {
	tags tags
	days int
}

var retentionDays = []int{1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 2192, 2557, 2922, 3288, 3653}

func logsService() *service {
	return &service{name: "logs", wireProtocol: jsonProtocol(), authorize: authorizeLogs, operations: map[string]operation{
		"CreateLogGroup":      {createLogGroup, "logGroupName tags"},
		"PutRetentionPolicy":  {putRetentionPolicy, "logGroupName retentionInDays"},
		"ListTagsForResource": {listLogGroupTags, "resourceArn"},
	}}
}

func logGroupARN(name string) string { return regionalARN("logs", "log-group:"+name) }

func (r *request) logGroupName() string {
	return r.in.str("logGroupName") + strings.TrimPrefix(r.in.str("resourceArn"), logGroupARN(""))
}

// authorizeLogs gives a group's ARN the end :*, except for the actions on tags.
func authorizeLogs(r *request) {
	forTags := resource{arn: logGroupARN(r.logGroupName())}
	if r.action == "ListTagsForResource" {
		r.requireOn(forTags)
		return
	}
	r.requireOn(resource{arn: forTags.arn + ":*"})
	if r.in.has("tags") {
		r.require("logs:TagResource", forTags)
	}
}

func (r *request) namedLogGroup() *logGroup {
	g := r.logGroups[r.logGroupName()]
	if g == nil {
		refuse("ResourceNotFoundException", "The specified log group does not exist.")
	}
	return g
}

func createLogGroup(r *request) doc {
	name := r.in.need("logGroupName")
	if r.logGroups[name] != nil {
		refuse("ResourceAlreadyExistsException", "The specified log group already exists")
	}
	g := &logGroup{tags: tags{}}
	for key, value := range cmp.Or(r.in.at("tags"), &params{}).fields {
		g.tags[key] = value.value
	}
	r.logGroups[name] = g
	return doc{}
}

func putRetentionPolicy(r *request) doc {
	days := r.in.number("retentionInDays", 0, 1, slices.Max(retentionDays))
	if !slices.Contains(retentionDays, days) {
		refuse("InvalidParameterException", "The retention must be one of %v", retentionDays)
	}
	r.namedLogGroup().days = days
	return doc{}
}

func listLogGroupTags(r *request) doc { return doc{"tags": r.namedLogGroup().tags} }

// LogRetention returns the days for which a log group keeps events, which is zero for ever.
func (c *Cloud) LogRetention(name string) (days int, exists bool) {
	c.read(func() {
		if g := c.logGroups[name]; g != nil {
			days, exists = g.days, true
		}
	})
	return days, exists
}
