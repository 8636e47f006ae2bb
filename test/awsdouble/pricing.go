package awsdouble

import (
	"fmt"
	"slices"
	"strings"
)

// The price list has the shape and the attributes of AWS's, with products that an imprecise search would pick.
// Its prices are near AWS's, and are not a copy.

type listedProduct struct {
	service, family, usage, unit string
	price                        float64
	attributes                   tags
}

// cpuHour is the price of an instance for each of its processors.
const cpuHour = 0.05

func priceList() []listedProduct {
	products := []listedProduct{
		{"AmazonEC2", "NAT Gateway", "EU-NatGateway-Hours", "Hrs", 0.048, tags{"operation": "NatGateway", "group": "NGW:NatGateway"}},
		{"AmazonEC2", "NAT Gateway", "EU-NatGateway-Bytes", "GB", 0.049, tags{"operation": "NatGateway", "group": "NGW:NatGateway"}},
		{"AmazonEC2", "NAT Gateway", "EU-RegionalNatGateway-Hours", "Hrs", 0.05, tags{"operation": "RegionalNatGateway"}},
		{"AmazonEC2", "Storage", "EU-EBS:VolumeUsage.gp3", "GB-Mo", 0.088, tags{"volumeApiName": "gp3"}},
		{"AmazonEC2", "Storage", "EU-EBS:VolumeUsage.gp2", "GB-Mo", 0.11, tags{"volumeApiName": "gp2"}},
		{"AmazonEC2", "Storage", "EU-EBS:VolumeUsage.piops", "GB-Mo", 0.138, tags{"volumeApiName": "io1"}},
		{"AmazonEC2", "Storage", "EU-EBS:VolumeUsage.io2", "GB-month", 0.138, tags{"volumeApiName": "io2"}},
		{"AmazonEC2", "System Operation", "EU-EBS:VolumeP-IOPS.gp3", "IOPS-Mo", 0.0055, tags{"volumeApiName": "gp3"}},
		{"AmazonEC2", "System Operation", "EU-EBS:VolumeP-IOPS.piops", "IOPS-Mo", 0.072, tags{"volumeApiName": "io1"}},
		{"AmazonEC2", "System Operation", "EU-EBS:VolumeP-IOPS.io2", "IOPS-Mo", 0.072, tags{"volumeApiName": "io2"}},
		{"AmazonEC2", "System Operation", "EU-EBS:VolumeP-IOPS.io2.tier2", "IOPS-Mo", 0.0504, tags{"volumeApiName": "io2"}},
		{"AmazonEC2", "System Operation", "EU-EBS:VolumeP-IOPS.io2.tier3", "IOPS-Mo", 0.03528, tags{"volumeApiName": "io2"}},
		{"AmazonEC2", "Provisioned Throughput", "EU-EBS:VolumeP-Throughput.gp3", "GiBps-mo", 45.056, tags{"volumeApiName": "gp3"}},
		{"AmazonVPC", "", "EU-PublicIPv4:InUseAddress", "Hrs", 0.005, tags{"group": "VPCPublicIPv4Address"}},
		{"AmazonVPC", "", "EU-PublicIPv4:IdleAddress", "Hrs", 0.006, tags{"group": "VPCPublicIPv4Address"}},
		{"AmazonVPC", "VpcEndpoint", "EU-VpcEndpoint-Hours", "Hrs", 0.011, tags{"operation": "VpcEndpoint"}},
		{"AmazonVPC", "VpcEndpoint", "EU-VpcEndpoint-GWLBE-Hours", "Hrs", 0.012, tags{"operation": "VpcEndpoint"}},
		{"AWSELB", "Load Balancer-Network", "EU-LoadBalancerUsage", "Hrs", 0.0252, tags{"operation": "LoadBalancing:Network"}},
		{"AWSELB", "Load Balancer-Network", "EU-LCUUsage", "LCU-Hrs", 0.006, tags{"operation": "LoadBalancing:Network"}},
		{"AWSELB", "Load Balancer-Network", "EU-Outposts-LoadBalancerUsage", "Hrs", 0.03, tags{"locationType": "AWS Outposts"}},
		{"AWSELB", "Load Balancer", "EU-LoadBalancerUsage", "Hrs", 0.028, tags{"operation": "LoadBalancing"}},
		{"awskms", "Encryption Key", Region + "-KMS-Keys", "Keys", 1, nil},
		{"AmazonEKS", "Compute", "EU-AmazonEKS-Hours:perCluster", "hours", 0.10, tags{"operation": "CreateOperation", "tiertype": "HAStandard"}},
		{"AmazonEKS", "Compute", "EU-AmazonEKS-Hours:extendedSupport", "hours", 0.50, tags{"operation": "ExtendedSupport"}},
	}
	for _, model := range sortedKeys(instanceTypes) {
		plain := tags{
			"instanceType": model, "operatingSystem": "Linux", "tenancy": "Shared", "preInstalledSw": "NA", "capacitystatus": "Used",
			"licenseModel": "No License required", "marketoption": "OnDemand", "operation": "RunInstances",
		}
		add := func(usage string, factor float64, differences tags) {
			price := cpuHour * float64(instanceTypes[model].cpus) * factor
			products = append(products, listedProduct{"AmazonEC2", "Compute Instance", usage + ":" + model, "Hrs", price, plain.plus(differences)})
		}
		add("EU-BoxUsage", 1, nil)
		add("EU-BoxUsage", 0, tags{"marketoption": "CapacityBlock", "operation": "RunInstances:CB"})
		add("EU-BoxUsage", 2, tags{"operatingSystem": "Windows", "operation": "RunInstances:0002"})
		add("EU-BoxUsage", 3, tags{"preInstalledSw": "SQL Std", "operation": "RunInstances:0004"})
		add("EU-DedicatedUsage", 1.1, tags{"tenancy": "Dedicated"})
		add("EU-UnusedBox", 1, tags{"capacitystatus": "UnusedCapacityReservation"})
		add("SAE1-BoxUsage", 1.6, tags{"regionCode": "sa-east-1", "location": "South America (Sao Paulo)"})
	}
	return products
}

func (p listedProduct) allAttributes() tags {
	return tags{"servicecode": p.service, "usagetype": p.usage, "regionCode": Region, "location": "EU (Ireland)", "locationType": "AWS Region"}.
		plus(p.attributes)
}

func (p listedProduct) sku() string {
	return strings.ToUpper(digest(fmt.Append(nil, p.family, p.allAttributes()))[:16])
}

// text is an item of PriceList, which is JSON within a string.
func (p listedProduct) text() string {
	sku := p.sku()
	term := func(code string, price float64) doc {
		rate := sku + "." + code + ".6YS6EN2CT7"
		return doc{sku + "." + code: doc{
			"sku": sku, "offerTermCode": code, "effectiveDate": "2026-11-01T00:00:00Z", "termAttributes": doc{},
			"priceDimensions": doc{rate: doc{
				"rateCode": rate, "unit": p.unit, "beginRange": "0", "endRange": "Inf", "appliesTo": []string{}, "description": p.usage,
				"pricePerUnit": doc{"USD": fmt.Sprintf("%.10f", price)},
			}},
		}}
	}
	terms := doc{"OnDemand": term("JRTCKXETXF", p.price)}
	if p.family == "Compute Instance" {
		terms["Reserved"] = term("6QCMYABX3D", p.price*5000)
	}
	return string(renderJSON(doc{
		"product": doc{"sku": sku, "productFamily": opt(p.family), "attributes": p.allAttributes()}, "serviceCode": p.service, "terms": terms,
		"version": "20261101000000", "publicationDate": "2026-11-01T00:00:00Z",
	}))
}

func pricingService() *service {
	return &service{
		name: "pricing", wireProtocol: jsonProtocol(), global: true,
		operations: map[string]operation{"GetProducts": {getProducts, "ServiceCode Filters FormatVersion MaxResults NextToken"}},
	}
}

func getProducts(r *request) doc {
	r.in.choice("FormatVersion", "aws_v1", "aws_v1")
	products := filterSlice(priceList(), func(p listedProduct) bool {
		return p.service == r.in.need("ServiceCode") && !slices.ContainsFunc(r.in.list("Filters"), func(f *params) bool {
			f.choice("Type", "", "TERM_MATCH")
			if f.need("Field") == "productFamily" {
				return p.family != f.need("Value")
			}
			return p.allAttributes()[f.need("Field")] != f.need("Value")
		})
	})
	products, next := page(r, paging{"MaxResults", "NextToken", 100, 1, 100, "InvalidNextTokenException"}, products, listedProduct.sku)
	return doc{"FormatVersion": "aws_v1", "PriceList": mapSlice(products, listedProduct.text), "NextToken": opt(next)}
}
