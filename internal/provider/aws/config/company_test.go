package awsconfig_test

import (
	"strings"
	"testing"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec/spectest"
)

func TestInvalidCompanySettingsAreRefused(t *testing.T) {
	const role, key = "arn:aws:iam::123456789012:role/a", "arn:aws:kms:eu-west-1:123456789012:key/a"
	refused := func(text, want string) {
		t.Helper()
		_, err := spectest.Read("cluster.yaml", strings.NewReader(text))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\nwant one problem with %q, got %v", text, want, err)
		}
	}
	for settings, want := range map[string]string{
		"iam: {permissionsBoundary: boundary}":                         "a policy's ARN",
		"iam: {path: /teams/*/}":                                       "such as /teams/shop/",
		"iam: {serviceRoleARN: " + role + "}":                          "does not apply on aws",
		"assumeRole: {externalID: abc}":                                "needs roleARN",
		"assumeRole: {roleARN: " + role + ", sessionName: a b}":        "2 to 64",
		"account: '999999999999', assumeRole: {roleARN: " + role + "}": "is in account 123456789012",
		"diskKey: alias/disks":                                         "not an alias",
		"diskKey: " + strings.Replace(key, "eu-west", "us-east", 1):    "only a key of the cluster's region",
		"flowLogs: {}":                                    "either bucket or logGroup",
		"flowLogs: {bucket: s3://logs/AWSLogs}":           "AWS adds itself",
		"flowLogs: {logGroup: a, interval: 5m}":           "1m or 10m",
		"flowLogs: {logGroup: a, format: srcaddr}":        "${srcaddr}",
		"flowLogs: {bucket: logs, roleARN: " + role + "}": "is for logGroup",

		"flowLogs: {logGroup: a}, vpc: {id: vpc-0123abcd, private: [subnet-0123abcd]}": "never changes one that exists",
	} {
		refused(withAWS(settings, ""), want)
	}
	const allow = `Effect: Allow, Action: "s3:*", Resource: "*"`
	for pool, want := range map[string]string{
		"capacityReservation: reserved":                                                               "a reservation's id",
		"capacityReservation: cr-0123abcd":                                                            "is in one zone",
		"capacityReservation: {id: cr-0123abcd, preference: open}":                                    "preference cannot be open",
		"capacityReservation: cr-0123abcd, spot: {}":                                                  "use two pools",
		"capacityReservation: cr-0123abcd, alternatives: [m6i.large]":                                 "use resourceGroupARN",
		"inlinePolicies: {a: arn:aws:iam::aws:policy/A}":                                              "goes under policies",
		"inlinePolicies: {a: []}":                                                                     "has no statement",
		"inlinePolicies: {a b: [{" + allow + "}]}":                                                    "invalid policy name",
		"inlinePolicies: {a: [{Effect: Allow, Resource: '*'}]}":                                       "either Action or NotAction",
		"inlinePolicies: {a: [{Effect: Allow, Action: s3, Resource: '*'}]}":                           "such as s3:GetObject",
		"inlinePolicies: {a: [{" + allow + ", Principal: '*'}]}":                                      `unknown key "Principal"`,
		"inlinePolicies: {a: [{" + allow + ", Condition: {Is: {a: b}}}]}":                             "unknown condition operator",
		`inlinePolicies: {a: '{"Statement": [{"Effect": "allow", "Action": "*", "Resource": "*"}]}'}`: "Allow or Deny",

		"inlinePolicies: {a: [{" + allow + ", Sid: " + strings.Repeat("a", 8000) + "}]}": "has room for 7500",
		"inlinePolicies: {a: [{" + allow + "}]}, instanceProfile: theirs":                "drover does not change",
	} {
		refused(withAWS("", "pools: {a: {"+pool+"}}"), want)
	}
	refused(withAWS("", "controlPlane: {instanceProfile: all}\npools: {a: {instanceProfile: all}}"), "must not be able to read the cluster's keys")
}

func TestEveryWayOfWritingAPolicyGivesOneDocument(t *testing.T) {
	const want = `{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Action":["s3:GetObject"],"Resource":["*"],"Condition":{"Bool":{"aws:SecureTransport":["true"]}}}]}`
	const statement = `{"Effect": "Allow", "Action": "s3:GetObject", "Resource": ["*"], "Condition": {"Bool": {"aws:SecureTransport": true}}}`
	for _, written := range []string{
		`{"Version": "2012-10-17", "Statement": [` + statement + `]}`,
		`{Statement: ` + statement + `}`,
		`[` + statement + `]`,
		"|\n        {\n        \t\"Id\": \"pasted\",\n        \t\"Statement\": [" + statement + "]\n        }",
		"\n        Version: 2012-10-17\n        Statement:\n        - Effect: Allow\n          Action: [s3:GetObject]\n          Resource: '*'\n" +
			"          Condition: {Bool: {'aws:SecureTransport': 'true'}}",
	} {
		file := spectest.MustRead(t, withAWS("", "pools:\n  web:\n    inlinePolicies:\n      read: "+written+"\n"))
		if got := awsconfig.FileOf(file).Pools["web"].InlinePolicies["read"].String(); got != want {
			t.Errorf("%s\ngives %s", written, got)
		}
	}
}
