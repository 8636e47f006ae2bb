package kubeadm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/store"
)

// recordsKey lists the DNS records that drover may have created, because those cannot be tagged. A record
// belongs to the cluster only while it points at the same load balancer.
const recordsKey = "aws/records.json"

type record struct {
	Zone string `json:"zone"`
	Name string `json:"name"`
	Host string `json:"host"`
}

// wantedRecord is one that the file asks for.
type wantedRecord struct {
	field, name string
	target      *cloudkit.Resource[loadBalancerState]
}

// ownRecords are the cluster's, as Route 53 has them.
type ownRecords map[record]dnstypes.ResourceRecordSet

func (o ownRecords) sorted() []record {
	return slices.SortedFunc(maps.Keys(o), func(a, b record) int { return strings.Compare(a.Name, b.Name) })
}

// records are the alias records for the cluster's load balancers.
type records struct {
	*infra.Stack
	zone          string
	inFile        []wantedRecord
	loadBalancers *cloudkit.Lazy[[]elbtypes.LoadBalancer]
	resource      *cloudkit.Resource[ownRecords]
}

func addRecords(s *infra.Stack, targets *loadBalancers) *records {
	dns := cloudkit.Deref(s.Settings.DNS)
	all := []wantedRecord{{"api", dns.API, targets.api()}, {"ingress", dns.Ingress, targets.ingress}, {"bastion", dns.Bastion, targets.bastion}}
	inFile := cloudkit.Filter(all, func(w wantedRecord) bool { return w.name != "" })
	r := &records{Stack: s, zone: dns.Zone, inFile: inFile, loadBalancers: targets.listed}
	names := cloudkit.Map(inFile, func(w wantedRecord) string { return w.name })
	r.resource = infra.Add(s, &cloudkit.Resource[ownRecords]{
		Description: resource.Description{Kind: "records", Name: "dns", Purpose: strings.Join(names, ", ")},
		Wanted:      len(r.inFile) > 0 && !s.Inputs.Destroy, Find: r.find, Fixes: r.fixes, Delete: r.delete,
	}, infra.Terraform[ownRecords]{Declare: r.declare}, targets.all())
	return r
}

func normalizeName(name *string) string {
	return strings.ToLower(strings.TrimSuffix(strings.ReplaceAll(cloudkit.Deref(name), `\052`, "*"), "."))
}

// wanted finds the file's entry for a record.
func (r *records) wanted(one record) (wantedRecord, bool) {
	return cloudkit.First(r.inFile, func(w wantedRecord) bool { return one.Zone == r.zone && one.Name == w.name && !r.Inputs.Destroy })
}

func (r *records) find(ctx context.Context) (ownRecords, bool, error) {
	recorded, err := infra.ReadList[record](ctx, r.Bucket, recordsKey)
	if err != nil {
		return nil, false, err
	}
	if err := r.loadBalancers.Load(ctx); err != nil {
		return nil, false, err
	}
	// Terraform's records, and those of a cluster that has lost its store, are not recorded.
	candidates := slices.Concat(recorded, cloudkit.Map(r.inFile, func(w wantedRecord) record { return record{Zone: r.zone, Name: w.name} }))
	var mu sync.Mutex
	own := ownRecords{}
	err = cloudkit.ForEach(candidates, func(one record) error {
		set, exists, err := r.lookUp(ctx, one)
		wanted, isWanted := r.wanted(one)
		if awsapi.IsNotFound(err) && isWanted {
			return r.File.Problem("aws.dns.zone", "this account has no hosted zone %s", r.zone)
		}
		if !exists {
			return awsapi.IgnoreNotFound(err)
		}
		mu.Lock()
		defer mu.Unlock()
		one.Host = normalizeName(cloudkit.Deref(set.AliasTarget).DNSName)
		if slices.Contains(recorded, one) || r.isOwnLoadBalancer(one.Host) {
			own[one] = set
		} else if isWanted {
			return r.File.Problem("aws.dns."+wanted.field, "%s exists already, and is not this cluster's; delete it, or choose another name", one.Name)
		}
		return nil
	})
	return own, len(own) > 0, err
}

// lookUp finds the A or CNAME record of a name.
func (r *records) lookUp(ctx context.Context, one record) (dnstypes.ResourceRecordSet, bool, error) {
	in := &route53.ListResourceRecordSetsInput{HostedZoneId: &one.Zone, StartRecordName: &one.Name, MaxItems: new(int32(20))}
	out, err := r.Route53.ListResourceRecordSets(ctx, in)
	set, exists := cloudkit.First(cloudkit.Deref(out).ResourceRecordSets, func(set dnstypes.ResourceRecordSet) bool {
		return normalizeName(set.Name) == one.Name && (set.Type == dnstypes.RRTypeA || set.Type == dnstypes.RRTypeCname)
	})
	return set, exists, err
}

func (r *records) isOwnLoadBalancer(host string) bool {
	return slices.ContainsFunc(r.loadBalancers.Peek(), func(b elbtypes.LoadBalancer) bool {
		return strings.HasPrefix(cloudkit.Deref(b.LoadBalancerName), r.ShortName("")) && strings.EqualFold(cloudkit.Deref(b.DNSName), host)
	})
}

func (r *records) fixes(own ownRecords) (fixes []cloudkit.Fix) {
	wanted := cloudkit.Map(r.inFile, func(w wantedRecord) record { return record{r.zone, w.name, strings.ToLower(w.target.State().host)} })
	for i, one := range wanted {
		_, exists := own[one]
		fixes = append(fixes, cloudkit.FixIf(!exists, "point "+one.Name+" at its load balancer", func(ctx context.Context) error {
			if _, err := store.Write(ctx, r.Bucket, recordsKey, slices.Concat(own.sorted(), wanted), store.Always); err != nil {
				return err
			}
			alias := &dnstypes.AliasTarget{DNSName: &one.Host, HostedZoneId: new(r.inFile[i].target.State().hostedZone)}
			set := dnstypes.ResourceRecordSet{Name: &one.Name, Type: dnstypes.RRTypeA, AliasTarget: alias}
			return r.change(ctx, r.zone, dnstypes.ChangeActionUpsert, set)
		})...)
	}
	stale := ownRecords{}
	for one, set := range own {
		if _, isWanted := r.wanted(one); !isWanted {
			stale[one] = set
		}
	}
	names := strings.Join(cloudkit.Map(stale.sorted(), func(one record) string { return one.Name }), ", ")
	return append(fixes, cloudkit.FixIf(len(stale) > 0, "remove "+names, func(ctx context.Context) error { return r.delete(ctx, stale) })...)
}

func (r *records) change(ctx context.Context, zone string, action dnstypes.ChangeAction, set dnstypes.ResourceRecordSet) error {
	batch := &dnstypes.ChangeBatch{Changes: []dnstypes.Change{{Action: action, ResourceRecordSet: &set}}}
	in := &route53.ChangeResourceRecordSetsInput{HostedZoneId: &zone, ChangeBatch: batch}
	return cloudkit.Err(r.Route53.ChangeResourceRecordSets(ctx, in))
}

func (r *records) delete(ctx context.Context, own ownRecords) error {
	for one, set := range own {
		err := r.change(ctx, one.Zone, dnstypes.ChangeActionDelete, set)
		if errors.Is(err, nodegroup.ErrDenied) {
			return fmt.Errorf("deleting %s needs the policy that `drover iam-policy` prints while the file has the zone %s: %w", one.Name, one.Zone, err)
		}
		if err != nil && !awsapi.HasMessage(err, "not found") {
			return err
		}
	}
	if r.Inputs.Destroy {
		return nil
	}
	// Later plans then need no access to a zone that the file has dropped.
	recorded, err := infra.ReadList[record](ctx, r.Bucket, recordsKey)
	if err != nil {
		return err
	}
	kept := cloudkit.Filter(recorded, func(one record) bool {
		_, isWanted := r.wanted(one)
		return isWanted
	})
	return cloudkit.Err(store.Write(ctx, r.Bucket, recordsKey, kept, store.Always))
}

// findUnrecorded keeps recordsKey current while Terraform manages the records, for when drover manages them again.
func (r *records) findUnrecorded(ctx context.Context) ([]cloudkit.Fix, error) {
	own, _, err := r.resource.Get(ctx)
	recorded, readErr := infra.ReadList[record](ctx, r.Bucket, recordsKey)
	return cloudkit.FixIf(len(cloudkit.Without(own.sorted(), recorded)) > 0, "DNS records", func(ctx context.Context) error {
		return cloudkit.Err(store.Write(ctx, r.Bucket, recordsKey, own.sorted(), store.Always))
	}), cmp.Or(err, readErr)
}

func (r *records) declare(x *infra.Export, own ownRecords) {
	for _, w := range r.inFile {
		exists := slices.ContainsFunc(own.sorted(), func(one record) bool { return one.Zone == r.zone && one.Name == w.name })
		target := x.Declared("aws_lb", w.target.Name)
		x.Resource("aws_route53_record", w.field, infra.ImportID(exists, r.zone+"_"+w.name+"_A")).
			Set("zone_id", tf.String(r.zone)).Set("name", tf.String(w.name)).Set("type", tf.String("A")).
			Block("alias").Set("name", target.Ref("dns_name")).Set("zone_id", target.Ref("zone_id")).Set("evaluate_target_health", tf.Bool(false))
	}
}
