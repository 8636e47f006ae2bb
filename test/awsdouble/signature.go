package awsdouble

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	algorithm       = "AWS4-HMAC-SHA256"
	unsignedPayload = "UNSIGNED-PAYLOAD"
	allowedSkew     = 15 * time.Minute
)

// A signature is what a request claims, in its headers or in a presigned query.
type signature struct {
	accessKey, day, region, service string
	date, token, value              string
	headers                         []string
	presigned                       bool
}

// parseSignature returns nil for an anonymous request.
func parseSignature(httpRequest *http.Request) *signature {
	query := httpRequest.URL.Query()
	s := &signature{presigned: query.Has("X-Amz-Signature")}
	source, fields := httpRequest.Header.Get, map[string]string{}
	claimed, rest, _ := strings.Cut(httpRequest.Header.Get("Authorization"), " ")
	switch {
	case s.presigned:
		source, claimed = query.Get, query.Get("X-Amz-Algorithm")
		for _, name := range []string{"Credential", "SignedHeaders", "Signature"} {
			fields[name] = query.Get("X-Amz-" + name)
		}
	case claimed == "":
		return nil
	default:
		for field := range strings.SplitSeq(rest, ",") {
			name, value, _ := strings.Cut(strings.TrimSpace(field), "=")
			fields[name] = value
		}
	}
	scope := strings.Split(fields["Credential"], "/")
	if claimed != algorithm || len(scope) != 5 || scope[4] != "aws4_request" {
		refuse("IncompleteSignature", "The request is not signed with %s", algorithm)
	}
	s.accessKey = scope[0]
	s.day = scope[1]
	s.region = scope[2]
	s.service = scope[3]
	s.date = source("X-Amz-Date")
	s.token = source("X-Amz-Security-Token")
	s.value = fields["Signature"]
	s.headers = strings.Split(fields["SignedHeaders"], ";")
	return s
}

// authenticate finds the caller, and checks that the request is as the caller signed it.
func (r *request) authenticate(call *Call) {
	s := r.signed
	if s == nil {
		return
	}
	var lapsed bool
	r.read(func() {
		r.caller = r.identities[s.accessKey]
		lapsed = r.caller != nil && r.caller.expired
	})
	if r.caller == nil || r.caller.SessionToken != s.token {
		unknownKey.refuse("The access key or its security token is invalid")
	}
	call.Principal = r.caller.arn
	r.checkScope()
	r.checkDate()
	r.checkCoverage()
	canonical := r.canonical()
	if !hmac.Equal([]byte(s.value), []byte(s.sign(r.caller.SecretAccessKey, canonical))) {
		badSignature.refuse("The signature does not match. The canonical request is:\n%s", canonical)
	}
	if lapsed {
		expired.refuse("The security token included in the request is expired")
	}
}

func (r *request) checkScope() {
	want := Region
	// An SDK that is given an endpoint signs for its own region, whatever the service.
	if r.service.global && r.signed.region != Region {
		want = globalRegion
	}
	// STS is in every region, and S3 redirects.
	if r.signed.region != want && !oneOf(r.service.name, "sts", "s3") {
		badSignature.refuse("Credential should be scoped to a valid region: %s, not %s", want, r.signed.region)
	}
}

func (r *request) checkDate() {
	s := r.signed
	at, err := time.Parse("20060102T150405Z", s.date)
	if err != nil || !strings.HasPrefix(s.date, s.day+"T") {
		badSignature.refuse("X-Amz-Date '%s' is not a time on the day of the credential's scope", s.date)
	}
	life, tooOld := allowedSkew, skewed
	// STS ignores X-Amz-Expires.
	stated := r.httpRequest.URL.Query().Get("X-Amz-Expires")
	hasExpiry := stated != "" || s.service == "s3"
	if s.presigned && s.service != "sts" && hasExpiry {
		n, err := strconv.Atoi(stated)
		if err != nil || n < 0 || n > 7*24*60*60 {
			refuse("AuthorizationQueryParametersError", "X-Amz-Expires must be a number of seconds, up to a week")
		}
		life, tooOld = seconds(n), denied
	}
	switch age := time.Since(at); {
	case age > life:
		tooOld.refuse("Signature expired: it was made at %s", s.date)
	case age < -allowedSkew:
		skewed.refuse("Signature not yet current: it was made at %s", s.date)
	}
}

func (r *request) checkCoverage() {
	s := r.signed
	if !slices.Contains(s.headers, "host") {
		badSignature.refuse("The Host header must be signed")
	}
	if s.service != "s3" {
		return
	}
	for _, name := range mapSlice(sortedKeys(r.httpRequest.Header), strings.ToLower) {
		if strings.HasPrefix(name, "x-amz-") && name != "x-amz-content-sha256" && !slices.Contains(s.headers, name) {
			denied.refuse("The header %s is present but not signed", name)
		}
	}
	if !s.presigned && r.httpRequest.Header.Get("X-Amz-Content-Sha256") == "" {
		refuse("InvalidRequest", "Missing required header for this request: x-amz-content-sha256")
	}
}

func (r *request) canonical() string {
	s := r.signed
	// Only S3 escapes its path once, and trusts the client's hash of the payload.
	path, payload := r.httpRequest.URL.Path, cmp.Or(r.httpRequest.Header.Get("X-Amz-Content-Sha256"), unsignedPayload)
	if s.service != "s3" {
		path, payload = r.httpRequest.URL.EscapedPath(), digest(r.body)
	}
	lines := []string{r.httpRequest.Method, strings.Join(mapSlice(strings.Split(cmp.Or(path, "/"), "/"), escape), "/"), r.canonicalQuery()}
	for _, name := range s.headers {
		values := r.httpRequest.Header.Values(name)
		switch name { // net/http moves these out of the headers
		case "host":
			values = []string{r.httpRequest.Host}
		case "transfer-encoding":
			values = r.httpRequest.TransferEncoding
		}
		values = mapSlice(values, func(value string) string { return strings.Join(strings.Fields(value), " ") })
		lines = append(lines, name+":"+strings.Join(values, ","))
	}
	return strings.Join(append(lines, "", strings.Join(s.headers, ";"), payload), "\n")
}

func (r *request) canonicalQuery() string {
	query := r.httpRequest.URL.Query()
	query.Del("X-Amz-Signature")
	var pairs []string
	for _, name := range sortedKeys(query) {
		for _, value := range slices.Sorted(slices.Values(mapSlice(query[name], escape))) {
			pairs = append(pairs, escape(name)+"="+value)
		}
	}
	return strings.Join(pairs, "&")
}

func (s *signature) sign(secret, canonical string) string {
	scope := []string{s.day, s.region, s.service, "aws4_request"}
	text := strings.Join([]string{algorithm, s.date, strings.Join(scope, "/"), digest([]byte(canonical))}, "\n")
	key := []byte("AWS4" + secret)
	for _, step := range append(scope, text) {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(step))
		key = mac.Sum(nil)
	}
	return hex.EncodeToString(key)
}

// escape percent-encodes all but RFC 3986's unreserved characters.
func escape(s string) string {
	var out []byte
	for _, b := range []byte(s) {
		alphanumeric := 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9'
		if alphanumeric || strings.IndexByte("-_.~", b) >= 0 {
			out = append(out, b)
		} else {
			out = fmt.Appendf(out, "%%%02X", b)
		}
	}
	return string(out)
}
