package awsdouble

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"strings"
)

// A wireProtocol is the request and response format of an AWS API.
type wireProtocol struct {
	parse   func(*request) // sets the action and the input
	answer  func(*request, doc)
	failure func(*request, *errorResponse)
	codes   map[commonError]code
}

// codesLike returns the query protocol's codes, except for those given.
func codesLike(own map[commonError]code) map[commonError]code {
	codes := map[commonError]code{
		invalidValue:  {400, "ValidationError"},
		missingValue:  {400, "ValidationError"},
		unknownAction: {400, "InvalidAction"},
		unknownKey:    {403, "InvalidClientTokenId"},
		badSignature:  {403, "SignatureDoesNotMatch"},
		skewed:        {403, "SignatureDoesNotMatch"},
		expired:       {403, "ExpiredToken"},
		denied:        {403, "AccessDenied"},
		throttled:     {400, "Throttling"},
		failed:        {500, "InternalFailure"},
	}
	maps.Copy(codes, own)
	return codes
}

func queryProtocol() wireProtocol {
	return wireProtocol{
		parse: parseForm,
		answer: func(r *request, result doc) {
			r.sendQuery(r.action+"Response", doc{r.action + "Result": result, "ResponseMetadata": doc{"RequestId": r.id}})
		},
		failure: queryFailure,
		codes:   codesLike(nil),
	}
}

func queryFailure(r *request, e *errorResponse) {
	blame := "Sender"
	if e.status >= http.StatusInternalServerError {
		blame = "Receiver"
	}
	r.sendQuery("ErrorResponse", doc{"Error": doc{"Type": blame, "Code": e.name, "Message": e.message}, "RequestId": r.id})
}

func ec2Protocol() wireProtocol {
	return wireProtocol{
		parse: parseForm,
		answer: func(r *request, result doc) {
			r.sendXML(r.action+"Response", "item", doc{"requestId": r.id}.with(result))
		},
		failure: func(r *request, e *errorResponse) {
			r.sendXML("Response", "", doc{"Errors": doc{"Error": doc{"Code": e.name, "Message": e.message}}, "RequestID": r.id})
		},
		codes: codesLike(map[commonError]code{
			invalidValue: {400, "InvalidParameterValue"},
			missingValue: {400, "MissingParameter"},
			unknownKey:   {401, "AuthFailure"},
			badSignature: {401, "AuthFailure"},
			skewed:       {400, "RequestExpired"},
			expired:      {400, "RequestExpired"},
			denied:       {403, "UnauthorizedOperation"},
			throttled:    {503, "RequestLimitExceeded"},
			failed:       {500, "InternalError"},
		}),
	}
}

func jsonProtocol() wireProtocol {
	const contentType = "application/x-amz-json-1.1"
	return wireProtocol{
		parse:  parseJSON,
		answer: func(r *request, result doc) { r.sendJSON(contentType, result) },
		failure: func(r *request, e *errorResponse) {
			r.sendJSON(contentType, doc{"__type": e.name, "message": e.message})
		},
		codes: codesLike(map[commonError]code{
			invalidValue:  {400, "ValidationException"},
			missingValue:  {400, "ValidationException"},
			unknownAction: {400, "UnknownOperationException"},
			unknownKey:    {400, "UnrecognizedClientException"},
			badSignature:  {400, "InvalidSignatureException"},
			skewed:        {400, "InvalidSignatureException"},
			expired:       {400, "ExpiredTokenException"},
			denied:        {400, "AccessDeniedException"},
			throttled:     {400, "ThrottlingException"},
		}),
	}
}

// query returns the URL's parameters, without those that sign it.
func (r *request) query() url.Values {
	query := r.httpRequest.URL.Query()
	maps.DeleteFunc(query, func(name string, _ []string) bool { return strings.HasPrefix(name, "X-Amz-") })
	return query
}

func (r *request) form() url.Values {
	form := r.query()
	if strings.HasPrefix(r.httpRequest.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		posted, err := url.ParseQuery(string(r.body))
		if err != nil {
			refuse("MalformedQueryString", "%v", err)
		}
		maps.Copy(form, posted)
	}
	return form
}

func parseForm(r *request) {
	form := r.form()
	r.action = form.Get("Action")
	if version := form.Get("Version"); version != r.service.version {
		unknownAction.refuse("Could not find operation %s for version %s", r.action, version)
	}
	form.Del("Action")
	form.Del("Version")
	r.in = paramsOfForm(form)
}

func parseJSON(r *request) {
	_, r.action, _ = strings.Cut(r.httpRequest.Header.Get("X-Amz-Target"), ".")
	r.in = paramsOfBody(r.body)
}

func paramsOfBody(body []byte) *params {
	var input map[string]any
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	if err := decoder.Decode(&input); err != nil {
		refuse("SerializationException", "%v", err)
	}
	return paramsOfJSON(input)
}

// sendQuery sends XML, or JSON to a client that asks for it.
func (r *request) sendQuery(root string, body doc) {
	switch {
	case r.httpRequest.Header.Get("Accept") != "application/json":
		r.sendXML(root, "member", body)
	case root == "ErrorResponse":
		r.sendJSON("application/json", body)
	default:
		r.sendJSON("application/json", doc{root: body})
	}
}

func (r *request) sendXML(root, item string, body doc) {
	r.header.Set("Content-Type", "text/xml")
	r.payload = renderXML(root, item, body)
}

func (r *request) sendJSON(contentType string, body doc) {
	r.header.Set("Content-Type", contentType)
	r.payload = renderJSON(body)
}

func renderJSON(body doc) []byte {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err) // a doc holds only plain values
	}
	return data
}
