package awsreference

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/dlclark/regexp2"
)

// API is one of AWS's APIs.
type API struct {
	// SigningName is the service in a request's signature. Version may be empty for the newest.
	SigningName, Version string
}

// model is botocore's service-2.json.
type model struct {
	Metadata   struct{ Protocol protocol }
	Operations map[string]operation
	Shapes     map[string]*shape
}

type protocol string

const (
	ec2Protocol      protocol = "ec2"
	queryProtocol    protocol = "query"
	jsonProtocol     protocol = "json"
	restJSONProtocol protocol = "rest-json"
	restXMLProtocol  protocol = "rest-xml"
)

type operation struct {
	HTTP  struct{ Method, RequestURI string }
	Input member
}

type shape struct {
	Type      string
	Required  []string
	Members   map[string]member
	Payload   string
	Flattened bool
	Document  bool
	// Member is a list's. Key and Value are a map's.
	Member, Key, Value member

	Min, Max *float64
	Pattern  string
	Enum     []string
}

type member struct {
	Shape                             string
	Location, LocationName, QueryName string
	Flattened                         bool
}

// wireName is what a request calls a member.
func (m member) wireName(name string, p protocol) string {
	if p != ec2Protocol {
		return cmp.Or(m.LocationName, name)
	}
	name = cmp.Or(m.QueryName, m.LocationName, name)
	return strings.ToUpper(name[:1]) + name[1:]
}

func (a API) directory() string {
	switch {
	case a.SigningName == "servicequotas":
		return "service-quotas"
	case a.SigningName != "elasticloadbalancing":
		return a.SigningName
	case a.Version == "2012-06-01":
		return "elb"
	}
	return "elbv2"
}

var loadModel = memoize(func(api API) (*model, error) {
	pattern := filepath.Join(os.Getenv(DirVariable), "botocore", "data", api.directory(), cmp.Or(api.Version, "*"), "service-2.json")
	paths, err := filepath.Glob(pattern)
	if err != nil {
		return nil, err
	}
	if len(paths) == 0 {
		return nil, fmt.Errorf("there is no model at %s", pattern)
	}
	return readJSON[*model](paths[len(paths)-1])
})

// The models write characters beyond U+FFFF in two ways that only Java accepts.
var beyondFFFF = strings.NewReplacer(`\uD800\uDC00-\uDBFF\uDFFF`, "\U00010000-\U0010FFFF", `\u10000-\u10FFFF`, "\U00010000-\U0010FFFF")

// compilePattern matches a whole value, as AWS does. Some patterns have lookaheads, which package regexp lacks.
var compilePattern = memoize(func(pattern string) (*regexp2.Regexp, error) {
	return regexp2.Compile(`\A(?:`+beyondFFFF.Replace(pattern)+`)\z`, regexp2.RE2)
})
