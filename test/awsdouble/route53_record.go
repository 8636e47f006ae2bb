package awsdouble

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
)

// A recordSet's name is in lower case and ends in a dot.
type recordSet struct {
	Name, Type, TTL, SetIdentifier string
	Values                         []string `xml:"ResourceRecords>ResourceRecord>Value"`
	Alias                          alias    `xml:"AliasTarget"`
}

type alias struct {
	Zone                 string `xml:"HostedZoneId"`
	DNSName              string
	EvaluateTargetHealth bool
}

type change struct {
	Action string
	Set    recordSet `xml:"ResourceRecordSet"`
}

var domainName = regexp.MustCompile(`^(\*\.)?([a-z0-9_-]{1,63}\.)+$`)

func normalName(name string) string {
	return strings.ReplaceAll(strings.ToLower(strings.TrimSuffix(name, ".")), `\052`, "*") + "."
}

func escapeName(name string) string { return strings.ReplaceAll(name, "*", `\052`) }

// order is the key that Route 53 lists by: the labels reversed, then the type.
func (s recordSet) order() string {
	labels := strings.Split(strings.TrimSuffix(s.Name, "."), ".")
	slices.Reverse(labels)
	return strings.Join(labels, ".") + ". " + s.Type
}

func (s recordSet) equal(other recordSet) bool {
	sorted := func(values []string) []string { return slices.Sorted(slices.Values(values)) }
	return s.TTL == other.TTL && s.Alias == other.Alias && slices.Equal(sorted(s.Values), sorted(other.Values))
}

func (s recordSet) view() doc {
	view := doc{"Name": escapeName(s.Name), "Type": s.Type}
	if a := s.Alias; a != (alias{}) {
		return view.with(doc{"AliasTarget": doc{"HostedZoneId": a.Zone, "DNSName": a.DNSName, "EvaluateTargetHealth": a.EvaluateTargetHealth}})
	}
	values := mapSlice(s.Values, func(value string) doc { return doc{"Value": value} })
	return view.with(doc{"TTL": s.TTL, "ResourceRecords": named{"ResourceRecord", values}})
}

// listRecordSets begins at a name and type. It does not stop at the end of them.
func listRecordSets(r *request) doc {
	sets := r.namedZone().records
	if r.in.has("type") && !r.in.has("name") {
		invalidValue.refuse("A start type needs a start name")
	}
	if r.in.has("name") {
		start := recordSet{Name: normalName(r.in.str("name")), Type: r.in.str("type")}.order()
		sets = filterSlice(sets, func(s recordSet) bool { return s.order() >= start })
	}
	asked := min(r.in.number("maxitems", 300, 1, 1<<30), 300)
	size := r.capped(asked)
	result := doc{"IsTruncated": len(sets) > size, "MaxItems": asked}
	if len(sets) > size {
		result["NextRecordName"], result["NextRecordType"] = escapeName(sets[size].Name), sets[size].Type
		sets = sets[:size]
	}
	return result.with(doc{"ResourceRecordSets": named{"ResourceRecordSet", mapSlice(sets, recordSet.view)}})
}

func (r *request) changes() []change {
	var in struct {
		Changes []change `xml:"ChangeBatch>Changes>Change"`
	}
	r.decodeBody(&in, "InvalidInput")
	if len(in.Changes) == 0 {
		invalidValue.refuse("The batch has no changes")
	}
	return mapSlice(in.Changes, func(c change) change {
		c.Set.Name = normalName(c.Set.Name)
		if c.Set.Alias.DNSName != "" {
			c.Set.Alias.DNSName = normalName(c.Set.Alias.DNSName)
		}
		return c
	})
}

const badBatch = "InvalidChangeBatch"

// changeRecordSets applies all of a batch or none of it.
func changeRecordSets(r *request) doc {
	z := r.namedZone()
	sets := z.records
	for _, c := range r.changes() {
		set := c.Set
		r.checkRecordSet(z, set)
		old := first(sets, func(s recordSet) bool { return s.order() == set.order() })
		sets = filterSlice(sets, func(s recordSet) bool { return s.order() != set.order() })
		switch exists := old.Name != ""; {
		case !oneOf(c.Action, "CREATE", "UPSERT", "DELETE"):
			invalidValue.refuse("The action %s is unknown", c.Action)
		case c.Action == "CREATE" && exists:
			refuse(badBatch, "Tried to create resource record set [name='%s', type='%s'] but it already exists", set.Name, set.Type)
		case c.Action == "DELETE" && !exists:
			refuse(badBatch, "Tried to delete resource record set [name='%s', type='%s'] but it was not found", set.Name, set.Type)
		case c.Action == "DELETE" && !old.equal(set):
			refuse(badBatch, "Tried to delete resource record set [name='%s', type='%s'] but the values provided do not match the current values", set.Name, set.Type)
		case c.Action == "DELETE":
		case slices.ContainsFunc(sets, func(s recordSet) bool { return s.Name == set.Name && oneOf("CNAME", s.Type, set.Type) }):
			refuse(badBatch, "A CNAME cannot share the name %s with another record", set.Name)
		default:
			sets = append(sets, set)
		}
	}
	slices.SortFunc(sets, func(a, b recordSet) int { return strings.Compare(a.order(), b.order()) })
	z.records = sets
	return r.changeInfo()
}

func (c *Cloud) checkRecordSet(z *hostedZone, set recordSet) {
	aliased := set.Alias != alias{}
	switch {
	case set.SetIdentifier != "":
		unmodelled("routing policies")
	case !domainName.MatchString(set.Name) || len(set.Name) > 254:
		refuse(badBatch, "%s is not a domain name", set.Name)
	case set.Name != z.name && !strings.HasSuffix(set.Name, "."+z.name):
		refuse(badBatch, "RRSet with DNS name %s is not permitted in zone %s", set.Name, z.name)
	case aliased == (set.TTL != "") || aliased == (len(set.Values) > 0):
		invalidValue.refuse("%s needs either an AliasTarget, or a TTL and ResourceRecords", set.Name)
	}
	for _, value := range set.Values {
		if address, err := netip.ParseAddr(value); set.Type == "A" && (err != nil || !address.Is4()) {
			refuse(badBatch, "%s is not an IPv4 address", value)
		}
	}
	for _, b := range c.balancers {
		if set.Alias.DNSName == normalName(b.dnsName) && set.Alias.Zone != balancerZone {
			refuse(badBatch, "The alias target %s does not lie within the zone %s", set.Alias.DNSName, set.Alias.Zone)
		}
	}
}
