package awsdouble

import (
	"fmt"
	"strings"
	"time"
)

// The codes of some quotas.
const (
	OnDemandQuota    = "L-1216C47A"
	SpotQuota        = "L-34B43A08"
	GPUOnDemandQuota = "L-DB2E81BA"
	GPUSpotQuota     = "L-3819A6DF"
	ElasticIPQuota   = "L-0263D0A3"
	VPCQuota         = "L-F678F1CE"
)

// ampleQuota is every quota of an account that is not new.
const ampleQuota = 100_000

type quotaDefinition struct {
	service, name string
	initial       int
}

var quotaDefinitions = map[string]quotaDefinition{
	OnDemandQuota:    {"ec2", "Running On-Demand Standard (A, C, D, H, I, M, R, T, Z) instances", 5},
	SpotQuota:        {"ec2", "All Standard (A, C, D, H, I, M, R, T, Z) Spot Instance Requests", 5},
	GPUOnDemandQuota: {"ec2", "Running On-Demand G and VT instances", 0},
	GPUSpotQuota:     {"ec2", "All G and VT Spot Instance Requests", 0},
	ElasticIPQuota:   {"ec2", "EC2-VPC Elastic IPs", 5},
	VPCQuota:         {"vpc", "VPCs per Region", 5},
}

type limitState struct {
	quotas map[string]int // those that were set, by code
	// withheld has the zones that do not offer each instance type.
	withheld map[string][]string
	// supportEnds is when standard support of each version of EKS does.
	supportEnds map[string]time.Time
}

func newLimitState() limitState {
	return limitState{map[string]int{}, map[string][]string{}, initialSupportEnds(time.Now())}
}

// SetQuota changes a quota, as an approved request does. A lower one ends nothing that exists.
func (c *Cloud) SetQuota(code string, value int) { c.change(func() { c.quotas[code] = value }) }

// Withhold makes these the zones that do not offer an instance type.
func (c *Cloud) Withhold(model string, zones ...string) {
	c.change(func() { c.withheld[model] = zones })
}

func (c *Cloud) quota(code string) int {
	if value, isSet := c.quotas[code]; isSet {
		return value
	}
	if c.opts.NewAccount {
		return quotaDefinitions[code].initial
	}
	return ampleQuota
}

func quotasService() *service {
	return &service{
		name: "servicequotas", wireProtocol: jsonProtocol(),
		operations: map[string]operation{"GetServiceQuota": {getServiceQuota, "ServiceCode QuotaCode"}},
	}
}

func getServiceQuota(r *request) doc {
	code, service := r.in.need("QuotaCode"), r.in.need("ServiceCode")
	if quotaDefinitions[code].service != service {
		refuse("NoSuchResourceException", "The request failed because the specified quota and service do not exist.")
	}
	return doc{"Quota": doc{
		"ServiceCode": service, "QuotaCode": code, "QuotaName": quotaDefinitions[code].name, "Value": r.quota(code), "Unit": "None",
		"QuotaArn": regionalARN("servicequotas", service+"/"+code), "Adjustable": true, "GlobalQuota": false,
	}}
}

func freeTierService() *service {
	return &service{
		name: "freetier", wireProtocol: jsonProtocol(), global: true,
		operations: map[string]operation{"GetAccountPlanState": {getAccountPlan, ""}},
	}
}

func getAccountPlan(r *request) doc {
	if !r.opts.NewAccount {
		refuse("ResourceNotFoundException", "Missing data for account: %s", Account)
	}
	plan := "FREE"
	if r.paidPlan {
		plan = "PAID"
	}
	return doc{"accountId": Account, "accountPlanType": plan, "accountPlanStatus": "ACTIVE"}
}

func vCPUQuota(model string, spot bool) string {
	switch gpu := strings.HasPrefix(model, "g"); {
	case gpu && spot:
		return GPUSpotQuota
	case gpu:
		return GPUOnDemandQuota
	case spot:
		return SpotQuota
	}
	return OnDemandQuota
}

// limitRefusal returns why an instance cannot be launched in a zone or within its quota, if it cannot.
func (c *Cloud) limitRefusal(model, zone string, spot bool) string {
	if oneOf(zone, c.withheld[model]...) {
		return fmt.Sprintf("Unsupported - Your requested instance type (%s) is not supported in your requested Availability Zone (%s). "+
			"Launching EC2 instance failed.", model, zone)
	}
	code := vCPUQuota(model, spot)
	limit, needed := c.quota(code), instanceTypes[model].cpus
	if limit == ampleQuota {
		return ""
	}
	for _, i := range c.instances.rows {
		if oneOf(i.state, pending, running) && vCPUQuota(i.model, i.spot) == code {
			needed += instanceTypes[i.model].cpus
		}
	}
	switch {
	case needed <= limit:
		return ""
	case spot:
		return "MaxSpotInstanceCountExceeded - Max spot instance count exceeded. Launching EC2 instance failed."
	}
	return fmt.Sprintf("VcpuLimitExceeded - You have requested more vCPU capacity than your current vCPU limit of %d allows for the instance "+
		"bucket that the specified instance type belongs to. Launching EC2 instance failed.", limit)
}

func (c *Cloud) checkAddressQuota() {
	if len(c.addresses.rows) >= c.quota(ElasticIPQuota) {
		refuse("AddressLimitExceeded", "The maximum number of addresses has been reached.")
	}
}

func (c *Cloud) checkVPCQuota() {
	if len(c.vpcs.rows) >= c.quota(VPCQuota) {
		refuse("VpcLimitExceeded", "The maximum number of VPCs has been reached.")
	}
}

func describeOfferings(r *request) doc {
	r.in.choice("LocationType", "", "availability-zone")
	var offerings []doc
	for _, model := range sortedKeys(instanceTypes) {
		for _, zone := range without(zones, r.withheld[model]...) {
			offerings = append(offerings, doc{"instanceType": model, "locationType": "availability-zone", "location": zone})
		}
	}
	l := listing{set: "instanceTypeOfferingSet", least: 5, most: 1000, filters: filters{"instance-type": "instanceType", "location": "location"}}
	return list(r, l, offerings, func(o doc) string { return fmt.Sprint(o["instanceType"], " ", o["location"]) }, func(o doc) doc { return o })
}
