package awsconfig

import (
	"regexp"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// FlowLogs record the traffic of drover's own VPC.
type FlowLogs struct {
	Bucket      string        `json:"bucket,omitempty" jsonschema_description:"An existing S3 bucket, as s3://NAME or s3://NAME/PREFIX. Its policy must admit delivery.logs.amazonaws.com."`
	LogGroup    string        `json:"logGroup,omitempty" jsonschema_description:"The name of a CloudWatch log group, in place of bucket. AWS creates one that does not exist. drover down keeps it."`
	RoleARN     string        `json:"roleARN,omitempty" jsonschema_description:"An existing role that writes to logGroup, in place of drover's."`
	TrafficType string        `json:"trafficType" jsonschema_description:"Which traffic is recorded: ALL, the default, ACCEPT or REJECT."`
	Interval    time.Duration `json:"interval" jsonschema_description:"The longest time that one record covers: 1m, or 10m, the default."`
	Format      string        `json:"format,omitempty" jsonschema_description:"The fields of a record, such as ${srcaddr} ${dstaddr} ${action}. The default is AWS's."`
}

// SetDefaults implements yamlpos.Defaulter.
func (f *FlowLogs) SetDefaults() { *f = FlowLogs{TrafficType: "ALL", Interval: 10 * time.Minute} }

var (
	isBucketPath = yamlpos.Pattern(`[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-\w.=]+)*`)
	isLogGroup   = yamlpos.Pattern(`[-\w./#]{1,512}`)
	isLogFormat  = yamlpos.Pattern(`\$\{[-a-z0-9]+\}( \$\{[-a-z0-9]+\})*`)
	isTraffic    = yamlpos.Pattern(`ALL|ACCEPT|REJECT`)
	bucketScheme = regexp.MustCompile(`^(s3://|arn:aws[-a-z]*:s3:::)`)
)

// checkFlowLogs also reduces the bucket to its name and prefix.
func (k *checker) checkFlowLogs(a *Amazon) {
	e, logs := k.Section().Get("flowLogs"), a.FlowLogs
	if logs == nil || !k.FullyValid(e) {
		return
	}
	k.RequireKey(e, a.VPC == nil, "flowLogs is for a VPC that drover creates; it never changes one that exists")
	k.RequireKey(e, (logs.Bucket == "") != (logs.LogGroup == ""), "flowLogs needs either bucket or logGroup")
	logs.Bucket = strings.TrimSuffix(bucketScheme.ReplaceAllString(logs.Bucket, ""), "/")
	k.Require(e.Get("bucket"), isBucketPath(logs.Bucket), "bucket must be s3://NAME or s3://NAME/PREFIX, with letters, digits and - _ . = in the prefix")
	k.Require(e.Get("bucket"), !strings.Contains(logs.Bucket+"/", "/AWSLogs/"), "bucket cannot have the prefix AWSLogs, which AWS adds itself")
	k.CheckForm(e.Get("logGroup"), isLogGroup, "a log group's name, and not its ARN")
	k.CheckForm(e.Get("roleARN"), isRoleARN, roleForm)
	k.requireAccount(e.Get("roleARN"), accountOf(logs.RoleARN))
	k.RequireKey(e.Get("roleARN"), logs.Bucket == "", "roleARN is for logGroup; a bucket admits flow logs by its own policy")
	logs.TrafficType = strings.ToUpper(logs.TrafficType)
	k.Require(e.Get("trafficType"), isTraffic(logs.TrafficType), "trafficType must be ALL, ACCEPT or REJECT")
	k.Require(e.Get("interval"), logs.Interval == time.Minute || logs.Interval == 10*time.Minute, "interval must be 1m or 10m")
	logs.Format = strings.Join(strings.Fields(logs.Format), " ")
	k.Require(e.Get("format"), isLogFormat(logs.Format), "format must be fields with spaces between them, such as ${srcaddr} ${dstaddr}")
}
