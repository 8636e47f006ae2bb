package ocidouble

import (
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A request is one call, from its arrival to its answer.
type request struct {
	*Cloud
	answer
	httpRequest *http.Request
	action      string
	query       url.Values
	body        []byte
	in          document
	made        *resource
	unlocked    func() // completes the call once the lock is released
}

type answer struct {
	status  int
	header  http.Header
	payload []byte
}

type storedResponse struct {
	answer
	requestDigest string // a digest
	at            time.Time
	made          *resource
}

// ServeHTTP serves every service, telling them apart by their base paths.
func (c *Cloud) ServeHTTP(w http.ResponseWriter, httpRequest *http.Request) {
	c.routes.ServeHTTP(w, httpRequest)
}

// handle adds an operation, which runs under the lock.
func (c *Cloud) handle(action, pattern string, operation func(*request)) {
	mutating := !strings.HasPrefix(pattern, "GET ") && action != "CreateKubeconfig"
	c.routes.HandleFunc(pattern, func(w http.ResponseWriter, httpRequest *http.Request) {
		body, err := io.ReadAll(httpRequest.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r := &request{Cloud: c, httpRequest: httpRequest, action: action, query: httpRequest.URL.Query(), body: body}
		r.answer = answer{status: http.StatusOK, header: http.Header{}}
		call, fault := Call{Action: action, Mutating: mutating, Body: body}, None
		refused := attempt(func() {
			r.authenticate()
			if action != "PutObject" {
				r.in = document{}.with(parse[document](body))
			}
			var inject func(Call) Fault
			c.read(func() { call.Subject, inject = r.subject(), c.inject })
			if inject != nil {
				fault = inject(call)
			}
			r.perform(operation, mutating, fault)
		})
		if refused != nil {
			r.status = refused.status
			r.header = http.Header{}
			call.Error = refused.Code
			r.reply(refused)
		}
		dropped := fault == DropBefore || fault == DropAfter
		if dropped {
			call.Error = "Dropped"
		}
		c.read(func() { c.calls = append(c.calls, call) })
		if dropped {
			panic(http.ErrAbortHandler)
		}
		maps.Copy(w.Header(), r.header)
		w.Header().Set("Opc-Request-Id", cmp.Or(httpRequest.Header.Get("Opc-Request-Id"), digest(action, time.Now())[:32]))
		w.Header().Set("Content-Length", strconv.Itoa(len(r.payload)))
		w.WriteHeader(r.status)
		_, _ = w.Write(r.payload) // a client that has left needs no answer
	})
}

func (r *request) perform(operation func(*request), mutating bool, fault Fault) {
	switch {
	case fault == Throttle:
		refuse(http.StatusTooManyRequests, "TooManyRequests", "Too many requests for the tenancy")
	case fault == Fail:
		refuse(http.StatusInternalServerError, "InternalServerError", "An internal error occurred")
	case fault == NotAuthorized:
		notFound()
	case fault == Expired:
		unauthenticated("The required information to complete authentication was not provided or was incorrect.")
	case fault == DropBefore:
	case mutating:
		r.change(func() { r.once(operation) })
	default:
		r.read(func() { operation(r) })
	}
	if r.unlocked != nil {
		r.unlocked()
	}
}

// once runs an operation, unless its retry token has been answered within a day.
func (r *request) once(operation func(*request)) {
	token := r.httpRequest.Header.Get("Opc-Retry-Token")
	if len(token) > 64 {
		invalid("opc-retry-token has more than 64 characters")
	}
	if token == "" {
		operation(r)
		return
	}
	key, requestDigest := r.action+" "+token, digest(r.httpRequest.URL.Path, string(r.body))
	past, seen := r.answers[key]
	switch {
	case !seen || r.now.Sub(past.at) >= 24*time.Hour:
		operation(r)
		r.answers[key] = storedResponse{r.answer, requestDigest, r.now, r.made}
	case past.requestDigest != requestDigest || past.made != nil && past.made.deletionStarted():
		refuse(http.StatusConflict, "InvalidatedRetryToken", "The retry token was used for another request, or for a resource that is deleted")
	default:
		r.answer = past.answer
	}
}

func (r *request) reply(value any) {
	r.header.Set("Content-Type", "application/json")
	r.payload = encode(value)
}

func (r *request) need(parameter string) string {
	if r.query.Get(parameter) == "" {
		missing(parameter)
	}
	return r.query.Get(parameter)
}

// matches enforces if-match.
func (r *request) matches(etag string) {
	if wanted := r.httpRequest.Header.Get("If-Match"); wanted != "" && wanted != etag {
		refuse(http.StatusPreconditionFailed, "NoEtagMatch", "The resource has changed since the etag %s", wanted)
	}
}

func (r *request) limit() int {
	limit, err := strconv.Atoi(cmp.Or(r.query.Get("limit"), "100"))
	if err != nil || limit < 1 || limit > 1000 {
		invalid("limit must be between 1 and 1000")
	}
	return min(limit, cmp.Or(r.opts.PageSize, limit))
}

// page returns the rows that the request asks for. A token holds a row's rank, which rises and never
// changes, so that changes between pages skip nothing.
func page[T any](r *request, rows []T, rank func(index int) int) []T {
	const mark = "from-"
	size, start := r.limit(), 0
	if token := r.query.Get("page"); token != "" {
		digits, marked := strings.CutPrefix(token, mark)
		from, err := strconv.Atoi(digits)
		if err != nil || !marked {
			invalid("The page %q is invalid", token)
		}
		for start < len(rows) && rank(start) < from {
			start++
		}
	} else if r.opts.PageSize > 0 && len(rows)%2 == 1 {
		size = 0
	}
	end := min(start+size, len(rows))
	if end < len(rows) {
		r.header.Set("Opc-Next-Page", mark+strconv.Itoa(rank(end)))
	}
	return append([]T{}, rows[start:end]...)
}

func replyPage[T any](r *request, rows []T) { r.reply(page(r, rows, func(i int) int { return i })) }

func filterSlice[T any](values []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(values), func(v T) bool { return !wanted(v) })
}
