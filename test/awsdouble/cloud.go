// Package awsdouble is a stateful stand-in for one AWS account, which real SDKs talk to over HTTP.
//
// It exists to catch its clients' mistakes. It verifies signatures, evaluates IAM policies, and
// enforces AWS's limits, dependencies and eventual consistency. An action, parameter or filter that
// it does not model is refused, never ignored.
//
// Each service has a file with its table of operations and the resources that they are authorised
// on. An operation validates first and changes state last, because an error response panics out of it.
package awsdouble

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/drover-project/drover/test/double"
)

// The one account and region. The region's zones are a, b, c and d.
const (
	Account = "123456789012"
	Region  = "eu-west-1"
)

const (
	globalRegion = "us-east-1" // what IAM and Route 53 are signed for
	otherAccount = "999999999999"
)

// Options says which delays and quirks a Cloud has. The zero value does everything at once.
type Options struct {
	// PageSize, if positive, caps every page, so that paging is exercised.
	PageSize int
	// Lag is how long new EC2 resources, changes to an instance's tags, instance profiles and
	// roles take to be known everywhere.
	Lag time.Duration
	// Latency is added to each call.
	Latency time.Duration
	// Boot is how long an instance is pending, and Shutdown how long it is shutting down.
	Boot, Shutdown time.Duration
	// Provision is how long NAT gateways, load balancers and endpoints take to create and to
	// delete. Their network interfaces linger as long again.
	Provision time.Duration
	// IgnoreFilters has EC2, Auto Scaling and IAM list everything, whatever filter or prefix is asked for.
	// IgnoreRegions has S3 serve a bucket to any region. Some servers that imitate AWS do both.
	IgnoreFilters, IgnoreRegions bool
	// NewAccount gives the account the delays, refusals and quotas of one that has never been used. It is on the Free plan.
	NewAccount bool
	// BarLoadBalancers refuses to create network load balancers, as AWS does for some new accounts.
	BarLoadBalancers bool
	// NoInstanceConnect is for a region that has no Instance Connect Endpoints.
	NoInstanceConnect bool
	// Machines runs the instances. Without it they run nothing and pass every health check.
	Machines Machines
	// EKS is how long EKS takes, and what runs its control planes.
	EKS EKSOptions
}

// Cloud is the account. It is safe for concurrent use.
type Cloud struct {
	opts     Options
	services map[string]*service
	// violations is nil unless requests and policies are checked against AWS's reference data.
	violations *violations

	mu      sync.Mutex
	now     time.Time // the moment being simulated, which trails the clock while events are replayed
	events  double.Agenda
	watches []watch
	serials map[string]int
	calls   []Call
	inject  func(Call) Fault
	answers map[string]storedResponse // by action and client token

	identities map[string]*identity // by access key
	accountState
	limitState
	iamState
	ec2State
	scalingState
	balancingState
	eksState
	messagingState
	parameters  map[string]*parameter
	buckets     map[string]*bucket
	kmsKeys     map[string]*kmsKey
	aliases     map[string]*kmsKey
	hostedZones map[string]*hostedZone
	logGroups   map[string]*logGroup
}

// newCloud starts no goroutine: state advances on each call, by the clock.
func newCloud(opts Options) *Cloud {
	c := &Cloud{
		opts:           opts,
		services:       map[string]*service{},
		now:            time.Now(),
		serials:        map[string]int{},
		answers:        map[string]storedResponse{},
		identities:     map[string]*identity{},
		iamState:       newIAMState(),
		scalingState:   scalingState{groups: map[string]*group{}, configurations: map[string]*launchTemplate{}},
		balancingState: newBalancingState(),
		limitState:     newLimitState(),
		eksState:       eksState{clusters: map[string]*eksCluster{}, doomedUpdates: map[string]*eksIssue{}},
		messagingState: messagingState{map[string]*queue{}, map[string]time.Time{}, map[string]*eventRule{}},
		parameters:     map[string]*parameter{},
		buckets:        map[string]*bucket{},
		kmsKeys:        map[string]*kmsKey{},
		aliases:        map[string]*kmsKey{},
		hostedZones:    map[string]*hostedZone{},
		logGroups:      map[string]*logGroup{},
	}
	c.initEC2()
	for _, s := range []*service{
		stsService(), ecrService(), s3Service(), kmsService(), iamService(), route53Service(),
		ec2Service(), scalingService(), balancingService(), tunnelService(),
		eksService(), logsService(), ssmService(), sqsService(), eventsService(), quotasService(), pricingService(), freeTierService(),
	} {
		c.services[s.name] = s
	}
	c.services[classicVersion] = classicService()
	return c
}

// newID returns 64 new hex digits. They depend only on the label and on how often it was used, so
// that identifiers do not change with the order of concurrent calls.
func (c *Cloud) newID(label string) string {
	c.serials[label]++
	return digest(fmt.Appendf(nil, "%s#%d", label, c.serials[label]))
}

func (c *Cloud) newUUID(label string) string {
	h := c.newID(label)
	return strings.Join([]string{h[:8], h[8:12], h[12:16], h[16:20], h[20:32]}, "-")
}

// newUpperID returns an identifier in IAM's and Route 53's style.
func (c *Cloud) newUpperID(prefix, label string, length int) string {
	return (prefix + strings.ToUpper(c.newID(prefix+label)))[:length]
}

func digest(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func regionalARN(service, resource string) string {
	return "arn:aws:" + service + ":" + Region + ":" + Account + ":" + resource
}
