package awsdouble

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"time"

	"github.com/drover-project/drover/test/double"
)

// A service is one API.
type service struct {
	wireProtocol
	name       string // in signatures and in policies
	version    string // of a query API
	global     bool
	operations map[string]operation
	prepare    func(*request) // optional: slow work on the input, done without the lock
	authorize  func(*request) // optional: without it, an action is authorised on no resource
}

// An operation runs under the lock.
type operation struct {
	run   func(*request) doc
	takes string // the parameters that are modelled
}

// A request is one call, from its arrival to its answer.
type request struct {
	*Cloud
	httpRequest *http.Request
	body        []byte
	id          string
	service     *service
	signed      *signature // nil if anonymous
	caller      *identity  // nil if anonymous
	action      string
	in          *params

	// What REST services take from the path, and S3 from the body.
	container, key string
	upload         *object

	status   int
	header   http.Header
	root     string // of a REST service's answer
	payload  []byte
	unlocked func()                    // completes the answer once the lock is released
	takeover func(http.ResponseWriter) // answers in place of the payload
}

// ServeHTTP serves every service, telling them apart by the scope of the signature. A request
// without one is for S3. All requests count as having come over TLS.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	call := Call{Start: time.Now()}
	body := bytes.NewBuffer(make([]byte, 0, min(max(httpRequest.ContentLength, 0), 1<<30)+bytes.MinRead))
	if _, err := body.ReadFrom(httpRequest.Body); err != nil {
		panic(http.ErrAbortHandler)
	}
	r := &request{
		Cloud: c, httpRequest: httpRequest, body: body.Bytes(), service: c.services["s3"],
		id:     fmt.Sprintf("%016X", call.Start.UnixNano()),
		status: http.StatusOK, header: http.Header{},
	}

	var fault Fault
	refused := attempt(func() {
		r.route(&call)
		r.checkAgainstModel()
		r.authenticate(&call)
		fault = r.await(call)
		r.perform(fault)
	})
	if refused != nil {
		refused.code = cmp.Or(refused.code, r.service.codes[refused.commonError])
		r.status, call.Error = refused.status, refused.name
		r.service.failure(r, refused)
	}
	dropped := fault == DropBefore || fault == DropAfter
	if dropped {
		call.Error = "Dropped"
	}
	c.record(call)

	switch {
	case dropped:
		panic(http.ErrAbortHandler)
	case r.takeover != nil:
		r.takeover(w)
	default:
		r.send(w)
	}
}

// Client returns a client that reaches the cloud in memory, as double.Client describes.
func (c *Cloud) Client() (client *http.Client, stop func()) { return double.Client(c) }

// route finds the service, the action and the input.
func (r *request) route(call *Call) {
	r.signed = parseSignature(r.httpRequest)
	switch {
	case r.signed == nil && (r.httpRequest.URL.Path == "/openTunnel" || r.form().Has("Action")):
		r.service = r.services["sts"]
		code{403, "MissingAuthenticationToken"}.refuse("The request is not signed")
	case r.signed == nil:
	case r.signed.service == "elasticloadbalancing" && r.form().Get("Version") == classicVersion:
		r.service = r.services[classicVersion]
	case r.services[r.signed.service] == nil:
		unmodelled("the service %s", r.signed.service)
	default:
		r.service = r.services[r.signed.service]
	}
	call.Service = r.service.name
	r.service.parse(r)
	call.Action, call.Mutating = r.action, mutating(r.action)
	r.read(func() { call.Subject = r.subject() })
}

// await waits for the latency, and asks which fault to inject.
func (r *request) await(call Call) Fault {
	if r.opts.Latency > 0 {
		select {
		case <-time.After(r.opts.Latency):
		case <-r.httpRequest.Context().Done():
			return DropBefore
		}
	}
	var inject func(Call) Fault
	r.read(func() { inject = r.inject })
	if inject == nil {
		return None
	}
	return inject(call)
}

func (r *request) perform(fault Fault) {
	switch fault {
	case Throttle:
		throttled.refuse("Rate exceeded")
	case Fail:
		failed.refuse("An internal error occurred")
	case DropBefore:
		return
	}
	op, found := r.service.operations[r.action]
	if !found {
		unknownAction.refuse("awsdouble has no action %s:%s", r.service.name, r.action)
	}
	r.in.only(op.takes)
	if r.service.prepare != nil {
		r.service.prepare(r)
	}
	locked := r.read
	if mutating(r.action) {
		locked = r.change
	}
	var result doc
	locked(func() {
		if r.service.authorize != nil {
			r.service.authorize(r)
		} else {
			r.requireOn(anything)
		}
		result = r.once(op.run)
	})
	if r.unlocked != nil {
		r.unlocked()
	}
	r.service.answer(r, result)
}

func (r *request) send(w http.ResponseWriter) {
	maps.Copy(w.Header(), r.header)
	w.Header().Set("X-Amzn-Requestid", r.id)
	w.Header().Set("X-Amz-Request-Id", r.id)
	if r.status != http.StatusNoContent && r.status != http.StatusNotModified {
		w.Header().Set("Content-Length", strconv.Itoa(len(r.payload)))
	}
	w.WriteHeader(r.status)
	if r.httpRequest.Method != http.MethodHead {
		_, _ = w.Write(r.payload) // a client that has left needs no answer
	}
}
