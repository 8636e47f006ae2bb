package awsdouble

import (
	"net/http"
	"slices"
	"strings"
)

type hostedZone struct {
	id, name, reference, comment string
	vpc                          string // of a private zone
	records                      []recordSet
}

var nameServers = []string{"ns-1.awsdns.invalid", "ns-2.awsdns.invalid"}

func route53Service() *service {
	return &service{
		name: "route53", global: true, authorize: authorizeRoute53,
		wireProtocol: wireProtocol{
			parse: parseRoute53, answer: answerREST, failure: queryFailure,
			codes: codesLike(map[commonError]code{invalidValue: {400, "InvalidInput"}, missingValue: {400, "InvalidInput"}}),
		},
		operations: map[string]operation{
			"CreateHostedZone":         {createHostedZone, ""},
			"GetHostedZone":            {getHostedZone, ""},
			"DeleteHostedZone":         {deleteHostedZone, ""},
			"ListResourceRecordSets":   {listRecordSets, "name type maxitems"},
			"ChangeResourceRecordSets": {changeRecordSets, ""},
			"GetChange":                {getChange, ""},
		},
	}
}

var route53Actions = map[string]string{
	"POST hostedzone":         "CreateHostedZone",
	"GET hostedzone/*":        "GetHostedZone",
	"DELETE hostedzone/*":     "DeleteHostedZone",
	"GET hostedzone/*/rrset":  "ListResourceRecordSets",
	"POST hostedzone/*/rrset": "ChangeResourceRecordSets",
	"GET change/*":            "GetChange",
}

func parseRoute53(r *request) {
	parts := strings.Split(strings.Trim(strings.TrimPrefix(r.httpRequest.URL.Path, "/2013-04-01"), "/"), "/")
	if len(parts) > 1 {
		r.container, parts[1] = parts[1], "*"
	}
	shape := r.httpRequest.Method + " " + strings.Join(parts, "/")
	r.action = route53Actions[shape]
	if r.action == "" {
		unknownAction.refuse("awsdouble has no Route 53 action at %s", shape)
	}
	r.in = paramsOfForm(r.query())
	r.root = r.action + "Response"
}

func authorizeRoute53(r *request) {
	on := resource{arn: "arn:aws:route53:::hostedzone/" + r.container}
	switch r.action {
	case "CreateHostedZone":
		on = anything
	case "GetChange":
		on.arn = "arn:aws:route53:::change/" + r.container
	case "ChangeResourceRecordSets":
		const prefix = "route53:ChangeResourceRecordSets"
		changes := r.changes()
		on = on.with(prefix+"Actions", mapSlice(changes, func(c change) string { return c.Action })...).
			with(prefix+"RecordTypes", mapSlice(changes, func(c change) string { return c.Set.Type })...).
			with(prefix+"NormalizedRecordNames", mapSlice(changes, func(c change) string {
				return strings.TrimSuffix(escapeName(c.Set.Name), ".")
			})...)
	}
	r.requireOn(on)
}

func (r *request) namedZone() *hostedZone {
	z := r.hostedZones[r.container]
	if z == nil {
		code{404, "NoSuchHostedZone"}.refuse("No hosted zone found with ID: %s", r.container)
	}
	return z
}

func (z *hostedZone) view() doc {
	return doc{
		"Id": "/hostedzone/" + z.id, "Name": z.name, "CallerReference": z.reference, "ResourceRecordSetCount": len(z.records),
		"Config": doc{"Comment": opt(z.comment), "PrivateZone": z.vpc != ""},
	}
}

// ownRecords leaves out the two that every zone has.
func (z *hostedZone) ownRecords() []recordSet {
	return filterSlice(z.records, func(set recordSet) bool { return set.Name != z.name || !oneOf(set.Type, "NS", "SOA") })
}

func createHostedZone(r *request) doc {
	var in struct {
		Name, CallerReference string
		Comment               string `xml:"HostedZoneConfig>Comment"`
		VPC                   string `xml:"VPC>VPCId"`
	}
	r.decodeBody(&in, "InvalidInput")
	z := &hostedZone{name: normalName(in.Name), reference: in.CallerReference, comment: in.Comment, vpc: in.VPC}
	switch {
	case !domainName.MatchString(z.name):
		refuse("InvalidDomainName", "%s is not a domain name", in.Name)
	case in.VPC != "" && !r.vpcs.exists(in.VPC):
		refuse("InvalidVPCId", "The VPC %s does not exist", in.VPC)
	case slices.ContainsFunc(sortedValues(r.hostedZones), func(old *hostedZone) bool { return old.reference == z.reference }):
		code{409, "HostedZoneAlreadyExists"}.refuse("The caller reference %s has been used", z.reference)
	}
	z.id = r.newUpperID("Z", z.name, 21)
	z.records = []recordSet{
		{Name: z.name, Type: "NS", TTL: "172800", Values: nameServers},
		{Name: z.name, Type: "SOA", TTL: "900", Values: []string{nameServers[0] + ". hostmaster.invalid. 1 7200 900 1209600 86400"}},
	}
	r.hostedZones[z.id] = z
	r.status = http.StatusCreated
	r.header.Set("Location", "https://route53.amazonaws.com/2013-04-01/hostedzone/"+z.id)
	if z.vpc != "" {
		return r.changeInfo().with(doc{"HostedZone": z.view(), "VPC": z.vpcView()})
	}
	return r.changeInfo().with(doc{"HostedZone": z.view(), "DelegationSet": delegationSet()})
}

func (z *hostedZone) vpcView() doc { return doc{"VPCId": z.vpc, "VPCRegion": Region} }

func delegationSet() doc { return doc{"NameServers": named{"NameServer", nameServers}} }

func getHostedZone(r *request) doc {
	z := r.namedZone()
	if z.vpc != "" {
		return doc{"HostedZone": z.view(), "VPCs": doc{"VPC": z.vpcView()}}
	}
	return doc{"HostedZone": z.view(), "DelegationSet": delegationSet()}
}

func deleteHostedZone(r *request) doc {
	if len(r.namedZone().ownRecords()) > 0 {
		refuse("HostedZoneNotEmpty", "The hosted zone %s still has records", r.container)
	}
	delete(r.hostedZones, r.container)
	return r.changeInfo()
}

func (r *request) changeInfo() doc {
	return doc{"ChangeInfo": doc{"Id": "/change/" + r.newUpperID("C", "", 21), "Status": "PENDING", "SubmittedAt": r.now}}
}

func getChange(r *request) doc {
	return doc{"ChangeInfo": doc{"Id": "/change/" + r.container, "Status": "INSYNC", "SubmittedAt": r.now}}
}
