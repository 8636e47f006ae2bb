package ocidouble

import (
	"net/http"
	"regexp"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/identity"
)

var (
	dynamicGroups = &kind{name: "DynamicGroup", path: coreAPI + "/dynamicGroups", states: activeStates, weakReferences: true}
	policies      = &kind{name: "Policy", path: coreAPI + "/policies", states: activeStates, weakReferences: true}

	zones        = []string{"Uocm:EU-FRANKFURT-1-AD-1", "Uocm:EU-FRANKFURT-1-AD-2", "Uocm:EU-FRANKFURT-1-AD-3"}
	faultDomains = []string{"FAULT-DOMAIN-1", "FAULT-DOMAIN-2", "FAULT-DOMAIN-3"}

	identityName = regexp.MustCompile(`^[A-Za-z0-9._+@-]{1,100}$`)
	crossTenancy = regexp.MustCompile(`^(define (tenancy|compartment) \S+ as ocid1\.\S+|endorse \S.* to \S.* in .*tenancy .+)$`)
	grant        = regexp.MustCompile(`(?i)^allow \S.* to \S.* in (tenancy|compartment id (\S+)|compartment \S+)( where .+)?$`)
)

func (c *Cloud) serveIdentity() {
	c.serveTags()
	c.handle("ListAvailabilityDomains", "GET "+coreAPI+"/availabilityDomains", func(r *request) {
		checkCompartment(r.need("compartmentId"))
		var domains []identity.AvailabilityDomain
		for _, zone := range zones {
			domains = append(domains, identity.AvailabilityDomain{Name: &zone, CompartmentId: new(Tenancy), Id: new("ocid1.availabilitydomain.oc1.." + digest(zone))})
		}
		r.reply(domains)
	})
	c.handle("ListRegionSubscriptions", "GET "+coreAPI+"/tenancies/"+Tenancy+"/regionSubscriptions", func(r *request) {
		r.reply([]identity.RegionSubscription{
			{RegionKey: new("FRA"), RegionName: new(Region), Status: "READY", IsHomeRegion: new(true)},
			{RegionKey: new("AMS"), RegionName: new(OtherRegion), Status: "READY", IsHomeRegion: new(false)},
		})
	})
	erase := func(r *request, res *resource) { r.erase(res) }
	c.serve(dynamicGroups, behaviour{
		create: conforms[identity.CreateDynamicGroupDetails], update: conforms[identity.UpdateDynamicGroupDetails],
		admit: admitDynamicGroup, created: readyAtOnce, remove: erase,
	})
	c.serve(policies, behaviour{
		create: conforms[identity.CreatePolicyDetails], update: conforms[identity.UpdatePolicyDetails],
		admit: admitPolicy, created: readyAtOnce, remove: erase,
	})
}

func readyAtOnce(_ *request, res *resource) { res.enter(res.kind.ready) }

// mustBeUnique refuses a name that is taken anywhere in the tenancy.
func (c *Cloud) mustBeUnique(res *resource, code string) {
	if !identityName.MatchString(res.name()) {
		invalid("The name %q is not valid", res.name())
	}
	for _, other := range c.having(res.kind, "name", res.name()) {
		if other.id != res.id {
			refuse(http.StatusConflict, code, "The %s %s already exists", res.kind.name, res.name())
		}
	}
}

func admitDynamicGroup(r *request, res, _ *resource) {
	if res.compartment() != Tenancy {
		invalid("A dynamic group's compartment must be the tenancy")
	}
	r.mustBeUnique(res, "NotAuthorizedOrResourceAlreadyExists")
}

func admitPolicy(r *request, res, _ *resource) {
	r.mustBeUnique(res, "PolicyAlreadyExists")
	statements := res.texts("statements")
	if len(statements) == 0 || len(statements) > 50 {
		invalid("A policy has 1 to 50 statements, not %d", len(statements))
	}
	for i, statement := range statements {
		if defines := strings.HasPrefix(statement, "define "); crossTenancy.MatchString(statement) {
			lateDefinition := defines && i > 0 && !strings.HasPrefix(statements[i-1], "define ")
			if res.compartment() != Tenancy || lateDefinition {
				invalid("The statement %q belongs in a policy of the tenancy, with its definitions first", statement)
			}
			continue
		}
		match := grant.FindStringSubmatch(statement)
		if match == nil {
			invalid("Failed to parse the statement %q", statement)
		}
		if outside := match[1] == "tenancy" || match[2] != "" && match[2] != res.compartment(); outside && res.compartment() != Tenancy {
			invalid("The statement %q reaches outside the policy's compartment", statement)
		}
		// OCI does not promise to keep a statement's spelling.
		statements[i] = strings.Replace(statement, " where ALL {", " where all {", 1)
	}
	res.set("statements", statements)
}
