package awsdouble

import (
	"bytes"
	"context"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ecr"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/aws/aws-sdk-go-v2/service/kms"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/ssm"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"github.com/google/go-cmp/cmp"
)

// TestScenarios runs each scenario in a cloud of its own. Together they must succeed at every operation.
func TestScenarios(t *testing.T) {
	slow := Options{Boot: 10 * time.Second, Shutdown: 10 * time.Second, Provision: time.Minute}
	scenarios := []struct {
		name string
		opts Options
		run  func(*fixture)
	}{
		{"signatures are verified", Options{}, signatures},
		{"faults are injected", Options{Latency: time.Second}, faults},
		{"policies are evaluated", Options{}, policies},
		{"objects are written conditionally", Options{}, objects},
		{"a versioned bucket keeps what is deleted", Options{}, versions},
		{"KMS keys protect objects", Options{}, keys},
		{"roles are deleted last", Options{}, roles},
		{"roles are assumed, and keys are granted", Options{}, rolesAndGrants},
		{"flow logs and reservations are described", Options{}, flowLogsAndReservations},
		{"records change in batches", Options{}, records},
		{"new resources are eventually consistent", Options{Lag: 5 * time.Second, PageSize: 2}, lags},
		{"a network is deleted in dependency order", slow, networks},
		{"rules are limited and distinct", Options{}, securityRules},
		{"instances follow their template", slow, templates},
		{"members drain and wait for hooks", slow, lifecycles},
		{"a new account has quotas", Options{NewAccount: true}, quotas},
		{"prices are listed", Options{}, listPrices},
		{"groups spread and rebalance", Options{}, spreading},
		{"groups launch from configurations", Options{}, configurations},
		{"a template reads its image from a parameter", Options{}, imageParameters},
		{"load balancers keep their target groups in use", slow, balancers},
		{"a Service gets a Classic Load Balancer", Options{}, classics},
		{"machines are started, stopped and dialled", Options{Machines: &machineLog{}}, machines},
		{"node images are advertised", Options{}, nodeImages},
		{"a cluster changes one thing at a time", slowEKS, eksClusters},
		{"a log group gets a retention", Options{}, logGroups},
		{"add-ons follow the cluster", slowEKS, eksAddons},
		{"access entries decide who a token is", Options{}, eksAccess},
		{"managed groups roll, and roll back", slowEKS, eksNodegroups},
		{"a test's callbacks run a cluster", Options{}, eksHooks},
		{"events reach the queues whose policy allows them", Options{}, notices},
	}
	ran, succeeded := 0, map[string]bool{}
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			ran++
			synctest.Test(t, func(t *testing.T) {
				cloud := newCloud(s.opts)
				client, stop := cloud.Client()
				defer stop()
				s.run((&fixture{Cloud: cloud, t: t, client: client, succeeded: succeeded}).as(cloud.User("admin")))
			})
		})
	}
	if ran < len(scenarios) || t.Failed() {
		return
	}
	for _, s := range newCloud(Options{}).services {
		for action := range s.operations {
			if !succeeded[s.name+s.version+action] && action != "OpenTunnel" {
				t.Errorf("no scenario succeeds at %s:%s %s", s.name, action, s.version)
			}
		}
	}
}

// A fixture is a cloud as one caller's SDK clients see it. Their endpoints are AWS's, but every
// connection is an in-memory pipe.
type fixture struct {
	*Cloud
	t         *testing.T
	client    *http.Client
	succeeded map[string]bool
	config    aws.Config
	answer    []byte // the latest

	asg   *autoscaling.Client
	bus   *eventbridge.Client
	dns   *route53.Client
	ec2   *ec2.Client
	ecr   *ecr.Client
	eks   *eks.Client
	elb   *elb.Client
	elbv2 *elbv2.Client
	iam   *iam.Client
	kms   *kms.Client
	s3    *s3.Client
	sqs   *sqs.Client
	ssm   *ssm.Client
	sts   *sts.Client
}

func sdkCredentials(c Credentials) aws.Credentials {
	return aws.Credentials{AccessKeyID: c.AccessKeyID, SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken}
}

func (w *fixture) as(creds Credentials) *fixture { return w.asIn(creds, Region) }

func (w *fixture) asIn(creds Credentials, region string) *fixture {
	v := &fixture{Cloud: w.Cloud, t: w.t, client: w.client, succeeded: w.succeeded}
	c := aws.Config{
		Region: region, HTTPClient: v, Retryer: func() aws.Retryer { return aws.NopRetryer{} },
		RequestChecksumCalculation: aws.RequestChecksumCalculationWhenSupported,
		ResponseChecksumValidation: aws.ResponseChecksumValidationWhenSupported,
		Credentials: aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
			return sdkCredentials(creds), nil
		}),
	}
	v.config = c
	v.asg = autoscaling.NewFromConfig(c)
	v.dns = route53.NewFromConfig(c)
	v.ec2 = ec2.NewFromConfig(c)
	v.ecr = ecr.NewFromConfig(c)
	v.elb = elb.NewFromConfig(c)
	v.elbv2 = elbv2.NewFromConfig(c)
	v.iam = iam.NewFromConfig(c)
	v.kms = kms.NewFromConfig(c)
	v.s3, v.sts = s3.NewFromConfig(c), sts.NewFromConfig(c)
	v.eks, v.ssm = eks.NewFromConfig(c), ssm.NewFromConfig(c)
	v.bus, v.sqs = eventbridge.NewFromConfig(c), sqs.NewFromConfig(c)
	return v
}

// Do keeps a copy of each answer.
func (w *fixture) Do(request *http.Request) (*http.Response, error) {
	response, err := w.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	w.answer, err = io.ReadAll(response.Body)
	response.Body = io.NopCloser(bytes.NewReader(w.answer))
	return response, err
}

type sdkCall[In, Out, Opts any] = func(context.Context, *In, ...func(*Opts)) (*Out, error)

// input is the inside of a JSON object, in which a Body is text.
func input[In any](w *fixture, format string, args []any) *In {
	w.t.Helper()
	in, fields := new(In), map[string]json.RawMessage{}
	err := json.Unmarshal(fmt.Appendf(nil, "{"+format+"}", args...), &fields)
	if body, found := fields["Body"]; found {
		delete(fields, "Body")
		reflect.ValueOf(in).Elem().FieldByName("Body").Set(reflect.ValueOf(bytes.NewReader(body[1 : len(body)-1])))
	}
	text, _ := json.Marshal(fields)
	if err := errors.Join(err, decodeStrictly(text, in)); err != nil {
		w.t.Fatalf("making a %T: %v", in, err)
	}
	return in
}

// call must succeed, and the SDK must decode every field of the response.
func call[In, Out, Opts any](w *fixture, op sdkCall[In, Out, Opts], format string, args ...any) *Out {
	w.t.Helper()
	out, err := op(w.t.Context(), input[In](w, format, args))
	if err != nil {
		w.t.Fatal(err)
	}
	last := w.Calls()[len(w.Calls())-1]
	version := w.services[last.Service].version
	if reflect.TypeFor[Opts]() == reflect.TypeFor[elb.Options]() {
		version = classicVersion
	}
	w.succeeded[last.Service+version+last.Action] = true
	if last.Action == "GetBucketPolicy" {
		return out
	}
	decoded := map[string]int{}
	countValues(reflect.ValueOf(out), decoded)
	for _, leaf := range leavesOf(w.answer) {
		decoded[leaf.text]--
		if decoded[leaf.text] < 0 && !strings.EqualFold(leaf.name, "RequestId") && leaf.name != "return" {
			w.t.Errorf("%s: the SDK dropped %s=%s, or another field of that value, from %s", last.Action, leaf.name, leaf.text, w.answer)
		}
	}
	return out
}

// refused must fail with a code, which may be followed by a space and a part of the message.
func refused[In, Out, Opts any](w *fixture, want string, op sdkCall[In, Out, Opts], format string, args ...any) {
	w.t.Helper()
	_, err := op(w.t.Context(), input[In](w, format, args))
	name, text, _ := strings.Cut(want, " ")
	if got, found := errors.AsType[smithy.APIError](err); !found || got.ErrorCode() != name || !strings.Contains(got.ErrorMessage(), text) {
		w.t.Errorf("got %v, want %s", err, want)
	}
}

func same[T any](w *fixture, got, want T) {
	w.t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		w.t.Errorf("-want +got:\n%s", diff)
	}
}

type leaf struct{ name, text string }

func leavesOf(answer []byte) (leaves []leaf) {
	var value any
	if decodeStrictly(answer, &value) == nil {
		return mapSlice(without(paramsOfJSON(value).leaves(), "<nil>"), func(text string) leaf { return leaf{"a field", text} })
	}
	var name string
	for decoder := xml.NewDecoder(bytes.NewReader(answer)); ; {
		switch token, _ := decoder.Token(); token := token.(type) {
		case nil:
			return leaves
		case xml.StartElement:
			name = token.Name.Local
		case xml.CharData:
			if name != "" {
				leaves = append(leaves, leaf{name, string(token)})
			}
		}
	}
}

func countValues(v reflect.Value, counts map[string]int) {
	counts[""] = 1 << 20 // an empty value cannot be told from a missing one
	switch v.Kind() {
	case reflect.Invalid, reflect.Interface:
	case reflect.Pointer:
		countValues(v.Elem(), counts)
	case reflect.Slice:
		for i := range v.Len() {
			countValues(v.Index(i), counts)
		}
	case reflect.Map:
		for _, value := range v.Seq2() {
			countValues(value, counts)
		}
	case reflect.Struct:
		if t, isTime := v.Interface().(time.Time); isTime {
			counts[t.UTC().Format(timeLayout)]++
			counts[fmt.Sprint(t.Unix())]++
		}
		for i := range v.NumField() {
			if v.Type().Field(i).IsExported() {
				countValues(v.Field(i), counts)
			}
		}
	default:
		counts[fmt.Sprint(v.Interface())]++
	}
}

// allowing returns a policy of statements, each without its braces and its effect.
func allowing(statements ...string) string {
	return `{"Version":"2012-10-17","Statement":[{"Effect":"Allow",` + strings.Join(statements, `},{"Effect":"Allow",`) + `}]}`
}

var trustEC2 = allowing(`"Principal":{"Service":"ec2.amazonaws.com"},"Action":"sts:AssumeRole"`)

// A testNetwork is a network with an internet gateway, and a launch template called node.
type testNetwork struct {
	vpc, gateway, group, image, template string
	subnets                              []string // in zones a, b and c
}

func (w *fixture) testNetwork() (s testNetwork) {
	w.t.Helper()
	s.vpc = *call(w, w.ec2.CreateVpc, `"CidrBlock":"10.0.0.0/16",%s`, tagged("vpc", "net")).Vpc.VpcId
	s.gateway = *call(w, w.ec2.CreateInternetGateway, ``).InternetGateway.InternetGatewayId
	time.Sleep(w.opts.Lag)
	call(w, w.ec2.AttachInternetGateway, `"VpcId":%q,"InternetGatewayId":%q`, s.vpc, s.gateway)
	for n, zone := range zones[:3] {
		made := call(w, w.ec2.CreateSubnet, `"VpcId":%q,"CidrBlock":"10.0.%d.0/24","AvailabilityZone":%q`, s.vpc, n, zone)
		s.subnets = append(s.subnets, *made.Subnet.SubnetId)
	}
	s.group = *call(w, w.ec2.CreateSecurityGroup, `"VpcId":%q,"GroupName":"node","Description":"nodes",%s`, s.vpc, tagged("security-group", "node")).GroupId
	s.image = *call(w, w.ec2.DescribeImages, `"Owners":[%q],%s`, debianAccount, filtered("name", "debian-13-amd64-*")).Images[0].ImageId
	w.AddKeyPair("operator")
	s.template = *call(w, w.ec2.CreateLaunchTemplate, `"LaunchTemplateName":"node",%s,"LaunchTemplateData":{
		"ImageId":%q,"InstanceType":"m7i.large","KeyName":"operator","UserData":"aGk=","IamInstanceProfile":{"Name":"node"},
		"NetworkInterfaces":[{"DeviceIndex":0,"AssociatePublicIpAddress":true,"Groups":[%q]}],
		"MetadataOptions":{"HttpTokens":"required","HttpPutResponseHopLimit":2},%s,
		"BlockDeviceMappings":[{"DeviceName":"/dev/xvda","Ebs":{"VolumeSize":20,"Encrypted":true}}]}`,
		tagged("launch-template", "node"), s.image, s.group, tagged("instance", "worker")).LaunchTemplate.LaunchTemplateId
	time.Sleep(w.opts.Lag)
	call(w, w.iam.CreateRole, `"RoleName":"node","Path":"/k/","AssumeRolePolicyDocument":%q`, trustEC2)
	call(w, w.iam.CreateInstanceProfile, `"InstanceProfileName":"node"`)
	call(w, w.iam.AddRoleToInstanceProfile, `"InstanceProfileName":"node","RoleName":"node"`)
	return s
}

const pool = `"AutoScalingGroupName":"pool"`

// pool is the input for a group of that name and size.
func (s testNetwork) pool(size int) string {
	return fmt.Sprintf(`%s,"MinSize":%d,"MaxSize":6,"VPCZoneIdentifier":%q,"LaunchTemplate":{"LaunchTemplateName":"node","Version":"$Latest"}`,
		pool, size, strings.Join(s.subnets, ","))
}

func tagged(kind, name string) string {
	return fmt.Sprintf(`"TagSpecifications":[{"ResourceType":%q,"Tags":[{"Key":"Name","Value":%q}]}]`, kind, name)
}

func filtered(name, value string) string {
	return fmt.Sprintf(`"Filters":[{"Name":%q,"Values":[%q]}]`, name, value)
}
