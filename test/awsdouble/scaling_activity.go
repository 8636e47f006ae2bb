package awsdouble

import (
	"fmt"
	"time"
)

type activity struct {
	number                 int
	group                  *group
	id, description, cause string
	status, message        string
	started, ended         time.Time
}

func (c *Cloud) begin(g *group, description, cause string) *activity {
	a := &activity{
		number: len(g.activities), group: g, id: c.newUUID("activity " + g.name), description: description,
		cause: fmt.Sprintf("At %s %s.", c.now.UTC().Format(time.RFC3339), cause), status: "InProgress", started: c.now,
	}
	g.activities = append(g.activities, a)
	return a
}

// end does nothing to an activity that has ended.
func (a *activity) end(now time.Time, status, message string) {
	if a.ended.IsZero() {
		a.ended = now
		a.status = status
		a.message = message
	}
}

func (a *activity) view() doc {
	progress := 100
	if a.ended.IsZero() {
		progress = 30
	}
	return doc{
		"ActivityId": a.id, groupName: a.group.name, "AutoScalingGroupARN": a.group.arn, "Description": a.description, "Cause": a.cause,
		"StatusCode": a.status, "StatusMessage": opt(a.message), "StartTime": a.started, "EndTime": a.ended, "Progress": progress,
	}
}

func describeActivities(r *request) doc {
	if !r.in.has(groupName) {
		unmodelled("the activities of all groups at once")
	}
	ids := r.in.atMost("ActivityIds", 50)
	activities := filterSlice(r.namedGroup().activities, func(a *activity) bool { return selects(ids, a.id) })
	for _, f := range r.in.list("Filters") {
		name := f.choice("Name", "", "Status", "StartTimeLowerBound", "StartTimeUpperBound")
		bound, err := time.Parse(time.RFC3339, f.need("Values.member.1"))
		if name != "Status" && err != nil {
			invalidValue.refuse("%s must be a time: %v", name, err)
		}
		activities = filterSlice(activities, func(a *activity) bool {
			switch name {
			case "StartTimeLowerBound":
				return !a.started.Before(bound)
			case "StartTimeUpperBound":
				return !a.started.After(bound)
			}
			return oneOf(a.status, f.strs("Values")...)
		})
	}
	return scalingPage(r, "Activities", 100, 100, activities, func(a *activity) string { return newestFirst(a.number) }, (*activity).view)
}

func startRefresh(r *request) doc {
	r.namedGroup().refreshing = true
	return doc{"InstanceRefreshId": "1"}
}

func describeRefreshes(r *request) doc {
	refreshes := []doc{}
	if g := r.namedGroup(); g.refreshing {
		refreshes = append(refreshes, doc{"InstanceRefreshId": "1", groupName: g.name, "Status": "Pending"})
	}
	return doc{"InstanceRefreshes": refreshes}
}
