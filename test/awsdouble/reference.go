package awsdouble

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/drover-project/drover/test/awsreference"
)

// New returns an empty account. If AWS's reference data is installed, the test fails for any request or policy that
// breaks it, whatever the double answers.
func New(t testing.TB, opts Options) *Cloud {
	c := newCloud(opts)
	if !awsreference.Installed() {
		return c
	}
	c.violations = &violations{messages: map[string]bool{}}
	t.Cleanup(func() {
		for _, message := range c.violations.sorted() {
			t.Errorf("against AWS's reference data: %s", message)
		}
	})
	return c
}

// violations have a lock of their own, since policies are checked under the cloud's.
type violations struct {
	mu       sync.Mutex
	messages map[string]bool
}

func (v *violations) add(err error) {
	if err == nil {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.messages[err.Error()] = true
}

func (v *violations) sorted() []string {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Sorted(maps.Keys(v.messages))
}

func (r *request) checkAgainstModel() {
	// The tunnel is a WebSocket, which has no model.
	if r.violations == nil || r.action == "OpenTunnel" {
		return
	}
	path := r.httpRequest.URL.EscapedPath()
	if r.service.name == "s3" && strings.Contains(r.httpRequest.Host, ".s3.") {
		path = "/" + r.container + path
	}
	r.violations.add(awsreference.CheckRequest(awsreference.Request{
		API:       awsreference.API{SigningName: r.service.name, Version: r.service.version},
		Operation: r.action, Method: r.httpRequest.Method, Path: path,
		Query: r.httpRequest.URL.Query(), Header: r.httpRequest.Header, Body: r.body,
	}))
}

// passedPolicies has the text of each policy that was found valid, since tests make the same ones thousands of times.
var passedPolicies sync.Map

func (c *Cloud) checkAgainstIAMReference(p *policy) {
	if c.violations == nil {
		return
	}
	if _, passed := passedPolicies.Load(p.text); passed {
		return
	}
	passed := true
	for _, s := range p.Statement {
		checked := awsreference.Statement{Actions: slices.Concat(s.Action, s.NotAction), Resources: s.Resource}
		for _, keys := range s.Condition {
			checked.ConditionKeys = slices.AppendSeq(checked.ConditionKeys, maps.Keys(keys))
		}
		err := awsreference.CheckStatement(checked)
		c.violations.add(err)
		passed = passed && err == nil
	}
	if passed {
		passedPolicies.Store(p.text, true)
	}
}
