package awsdouble

import (
	"reflect"
	"regexp"
	"time"
)

type storedResponse struct {
	in     *params
	result doc
	at     time.Time
}

// tokenRules are how a service treats client tokens.
type tokenRules struct {
	parameter string
	pattern   *regexp.Regexp
	life      time.Duration // zero is for ever
	mismatch  string
}

var clientTokens = map[string]tokenRules{
	"ec2":         {"ClientToken", regexp.MustCompile(`^[ -~]{1,64}$`), 0, "IdempotentParameterMismatch"},
	"autoscaling": {"ClientToken", regexp.MustCompile(`^[A-Za-z0-9/_-]{1,64}$`), 8 * time.Hour, "IdempotentParameterMismatch"},
	"eks":         {"clientRequestToken", regexp.MustCompile(`^[ -~]{33,126}$`), 24 * time.Hour, eksInvalid.name},
}

func (r *request) answerKey(token string) string { return r.action + " " + token }

// once runs an operation, unless its client token has been answered before.
func (r *request) once(run func(*request) doc) doc {
	rules, found := clientTokens[r.service.name]
	if !found || !r.in.has(rules.parameter) {
		return run(r)
	}
	token := r.in.matching(rules.parameter, rules.pattern)
	key := r.answerKey(token)
	past, found := r.answers[key]
	if !found || rules.life > 0 && r.now.Sub(past.at) > rules.life {
		past = storedResponse{r.in, run(r), r.now}
		r.answers[key] = past
	}
	if !reflect.DeepEqual(past.in, r.in) {
		refuse(rules.mismatch, "The client token %s was used with other parameters", token)
	}
	return past.result
}
