package aws

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"
	"github.com/aws/aws-sdk-go-v2/service/route53"
	dnstypes "github.com/aws/aws-sdk-go-v2/service/route53/types"

	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

// recordsKey lists the records that drover may have made, since those cannot be tagged. One is
// still the cluster's only while it leads to the same balancer.
const recordsKey = "aws/records.json"

type record struct {
	Zone string `json:"zone"`
	Name string `json:"name"`
	Host string `json:"host"`
}

type wantedRecord struct {
	field, name string
	to          *part[balancer]
}

// liveRecord is a record of the cluster's, as Route 53 has it.
type liveRecord struct {
	record
	set dnstypes.ResourceRecordSet
}

func plainName(name *string) string {
	return strings.ToLower(strings.TrimSuffix(strings.ReplaceAll(value(name), `\052`, "*"), "."))
}

func (l *layout) wantedRecords() []wantedRecord {
	dns := value(l.amazon.DNS)
	return keep([]wantedRecord{{"api", dns.API, l.apiBalancer()}, {"ingress", dns.Ingress, l.ingressBalancer}, {"bastion", dns.Bastion, l.bastionBalancer}},
		func(r wantedRecord) bool { return r.name != "" && !l.needs.Destroy })
}

// lookUp finds whatever answers for a name's IPv4 address.
func (l *layout) lookUp(ctx context.Context, zone, name string) (set dnstypes.ResourceRecordSet, exists bool, err error) {
	out, err := l.route53.ListResourceRecordSets(ctx, &route53.ListResourceRecordSetsInput{HostedZoneId: &zone, StartRecordName: &name, MaxItems: new(int32(20))})
	for _, set := range value(out).ResourceRecordSets {
		if plainName(set.Name) == name && (set.Type == dnstypes.RRTypeA || set.Type == dnstypes.RRTypeCname) {
			return set, true, nil
		}
	}
	return set, false, err
}

func (l *layout) findRecords(ctx context.Context) (live []liveRecord, _ bool, err error) {
	made, _, err := store.Read[[]record](ctx, l.store, recordsKey)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return nil, false, err
	}
	if _, err := l.balancers.get(ctx); err != nil {
		return nil, false, err
	}
	zone, wanted := value(l.amazon.DNS).Zone, l.wantedRecords()
	names := each(made, func(r record) record { return record{Zone: r.Zone, Name: r.Name} })
	// Terraform's, and those of a cluster that has lost its store, are not on the list.
	dns := value(l.amazon.DNS)
	for _, name := range keep([]string{dns.API, dns.Ingress, dns.Bastion}, func(name string) bool { return name != "" }) {
		names = append(names, record{Zone: zone, Name: name})
	}
	var mu sync.Mutex
	err = inParallel(names, func(r record) error {
		set, exists, err := l.lookUp(ctx, r.Zone, r.Name)
		at := slices.IndexFunc(wanted, func(w wantedRecord) bool { return r.Zone == zone && w.name == r.Name })
		if absent(err) && at >= 0 {
			return l.file.Problem("aws.dns.zone", "this account has no hosted zone %s", zone)
		} else if !exists {
			return unlessAbsent(err)
		}
		mu.Lock()
		defer mu.Unlock()
		switch r.Host = plainName(value(set.AliasTarget).DNSName); {
		case slices.ContainsFunc(live, func(other liveRecord) bool { return other.record == r }):
		case slices.Contains(made, r), l.leadsHere(r.Host):
			live = append(live, liveRecord{r, set})
		case at >= 0:
			return l.file.Problem("aws.dns."+wanted[at].field, "%s exists already, and is not this cluster's; delete it, or choose another name", r.Name)
		}
		return nil
	})
	return live, len(live) > 0, err
}

func (l *layout) addRecords(balancers needed) needed {
	zone, wanted := value(l.amazon.DNS).Zone, l.wantedRecords()
	l.records = add(l, &part[[]liveRecord]{
		Description: resource.Description{Kind: "records", Name: "dns", Purpose: strings.Join(each(wanted, func(r wantedRecord) string { return r.name }), ", ")},
		wanted:      len(wanted) > 0, find: l.findRecords, remove: l.deleteRecords, handover: handover[[]liveRecord]{declare: declareRecords},
		fixes: func(live []liveRecord) (fixes []fix) {
			had := each(live, func(r liveRecord) record { return r.record })
			all := each(wanted, func(r wantedRecord) record { return record{zone, r.name, strings.ToLower(r.to.known().host)} })
			for i, r := range all {
				fixes = append(fixes, when(!slices.Contains(had, r), "point "+r.Name+" at its balancer", func(ctx context.Context) error {
					if _, err := store.Write(ctx, l.store, recordsKey, slices.Concat(had, all), store.Always); err != nil {
						return err
					}
					alias := &dnstypes.AliasTarget{DNSName: &r.Host, HostedZoneId: new(wanted[i].to.known().zone)}
					return l.changeRecord(ctx, zone, dnstypes.ChangeActionUpsert, dnstypes.ResourceRecordSet{Name: &r.Name, Type: dnstypes.RRTypeA, AliasTarget: alias})
				})...)
			}
			stale := keep(live, func(r liveRecord) bool {
				return !slices.ContainsFunc(all, func(w record) bool { return w.Zone == r.Zone && w.Name == r.Name })
			})
			return append(fixes, when(len(stale) > 0, "remove "+strings.Join(each(stale, func(r liveRecord) string { return r.Name }), ", "),
				func(ctx context.Context) error { return l.deleteRecords(ctx, stale) })...)
		},
	}, balancers)
	return l.records
}

func (l *layout) changeRecord(ctx context.Context, zone string, action dnstypes.ChangeAction, set dnstypes.ResourceRecordSet) error {
	batch := &dnstypes.ChangeBatch{Changes: []dnstypes.Change{{Action: action, ResourceRecordSet: &set}}}
	return errorOf(l.route53.ChangeResourceRecordSets(ctx, &route53.ChangeResourceRecordSetsInput{HostedZoneId: &zone, ChangeBatch: batch}))
}

func (l *layout) deleteRecords(ctx context.Context, records []liveRecord) error {
	for _, r := range records {
		if err := l.changeRecord(ctx, r.Zone, dnstypes.ChangeActionDelete, r.set); err != nil && !says(err, "not found") {
			return err
		}
	}
	return nil
}

// leadsHere reports whether a host is one of the cluster's balancers, which must have been listed.
func (l *layout) leadsHere(host string) bool {
	return slices.ContainsFunc(l.balancers.Peek(), func(b elbtypes.LoadBalancer) bool {
		return strings.HasPrefix(value(b.LoadBalancerName), l.short("")) && strings.EqualFold(value(b.DNSName), host)
	})
}
