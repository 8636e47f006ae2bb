package awsreference

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Request is one call of an operation.
type Request struct {
	API
	Operation string
	Method    string
	// Path is escaped. On S3 it begins with the bucket.
	Path   string
	Query  url.Values
	Header http.Header
	Body   []byte
}

// CheckRequest returns each way in which a request breaks its operation's model.
func CheckRequest(request Request) error {
	m, err := loadModel(request.API)
	if err != nil {
		return err
	}
	op, found := m.Operations[request.Operation]
	if !found {
		return fmt.Errorf("%s has no operation %s", request.SigningName, request.Operation)
	}
	c := &checker{model: m, protocol: m.Metadata.Protocol}
	input := cmp.Or(m.Shapes[op.Input.Shape], &shape{Type: "structure"})
	root, err := c.parse(request, op, input)
	if err != nil {
		return fmt.Errorf("%s: %w", request.Operation, err)
	}
	c.checkStructure(request.Operation, input, root)
	return errors.Join(c.problems...)
}

func (c *checker) parse(request Request, op operation, input *shape) (*node, error) {
	switch c.protocol {
	case ec2Protocol, queryProtocol:
		form, err := url.ParseQuery(string(request.Body) + "&" + request.Query.Encode())
		return parseForm(form), err
	case jsonProtocol:
		return parseJSON(request.Body)
	case restJSONProtocol, restXMLProtocol:
		return c.parseREST(request, op, input)
	}
	return nil, fmt.Errorf("the protocol %s is not supported", c.protocol)
}

// parseREST gathers the members from the body, the path, the query and the headers.
func (c *checker) parseREST(request Request, op operation, input *shape) (*node, error) {
	if request.Method != op.HTTP.Method {
		return nil, fmt.Errorf("the method is %s, and not %s", op.HTTP.Method, request.Method)
	}
	root, err := c.parseRESTBody(request.Body, input)
	if err != nil {
		return nil, err
	}
	template, fixedQuery, _ := strings.Cut(op.HTTP.RequestURI, "?")
	inPath, err := parsePath(template, request.Path)
	if err != nil {
		return nil, err
	}
	root.Children = append(root.Children, inPath...)
	fixed, err := url.ParseQuery(fixedQuery)
	if err != nil {
		return nil, err
	}
	for name, values := range request.Query {
		// The SDK for Go names the operation in x-id.
		if !fixed.Has(name) && name != "x-id" && !isSignature(name) {
			root.Children = append(root.Children, repeated(name, values)...)
		}
	}
	for _, m := range input.Members {
		if m.Location == "header" {
			root.Children = append(root.Children, repeated(m.LocationName, request.Header.Values(m.LocationName))...)
		}
	}
	return root, nil
}

func repeated(name string, values []string) (nodes []*node) {
	for _, value := range values {
		nodes = append(nodes, named(name, value))
	}
	return nodes
}

func (c *checker) parseRESTBody(body []byte, input *shape) (*node, error) {
	parse := parseXML
	if c.protocol == restJSONProtocol {
		parse = parseJSON
	}
	payload, hasPayload := input.Members[input.Payload]
	if !hasPayload || len(body) == 0 {
		return parse(body)
	}
	name := payload.wireName(input.Payload, c.protocol)
	if c.model.Shapes[payload.Shape].Type != "structure" {
		// An object or a policy is opaque here.
		return &node{Children: []*node{named(name, "")}}, nil
	}
	content, err := parse(body)
	content.XMLName.Local = cmp.Or(content.name(), name)
	return &node{Children: []*node{content}}, err
}

// parsePath reads a path by a template such as /{Bucket}/{Key+}.
func parsePath(template, path string) (members []*node, err error) {
	want := strings.Split(strings.Trim(template, "/"), "/")
	if !strings.HasSuffix(template, "+}") {
		path = strings.TrimSuffix(path, "/")
	}
	have := strings.SplitN(strings.TrimPrefix(path, "/"), "/", len(want))
	fits := func(want, have string) bool { return want == have || strings.HasPrefix(want, "{") }
	if !slices.EqualFunc(want, have, fits) {
		return nil, fmt.Errorf("the path %s is not %s", path, template)
	}
	for i, segment := range want {
		if !strings.HasPrefix(segment, "{") {
			continue
		}
		value, err := url.PathUnescape(have[i])
		if err != nil {
			return nil, err
		}
		members = append(members, named(strings.Trim(segment, "{+}"), value))
	}
	return members, nil
}
