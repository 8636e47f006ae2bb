package awsdouble

import (
	"encoding/json"
	"net/http"
	"strings"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/pricing"
	"github.com/aws/aws-sdk-go-v2/service/servicequotas"
)

func quotas(w *fixture) {
	limits := servicequotas.NewFromConfig(w.config)
	same(w, *call(w, limits.GetServiceQuota, `"ServiceCode":"ec2","QuotaCode":%q`, OnDemandQuota).Quota.Value, 5)
	refused(w, "NoSuchResourceException", limits.GetServiceQuota, `"ServiceCode":"ec2","QuotaCode":%q`, VPCQuota)
	same(w, w.accountPlan(), "FREE")
	w.LeaveFreePlan()
	same(w, w.accountPlan(), "PAID")

	network := w.testNetwork()
	w.Withhold("m7i.large", zones[0])
	offered := call(w, w.ec2.DescribeInstanceTypeOfferings, `"LocationType":"availability-zone",%s`, filtered("instance-type", "m7i.large"))
	same(w, len(offered.InstanceTypeOfferings), len(zones)-1)
	call(w, w.asg.CreateAutoScalingGroup, "%s", network.pool(3))
	time.Sleep(5 * time.Minute)
	inZones := func() []string { return mapSlice(w.Instances(), func(i Instance) string { return i.Zone }) }
	same(w, sameSet(inZones(), zones[1:3]), true)
	same(w, len(inZones()), 2)
	w.SetQuota(OnDemandQuota, 6)
	time.Sleep(time.Minute)
	same(w, len(inZones()), 3)

	for range 5 {
		call(w, w.ec2.AllocateAddress, ``)
	}
	refused(w, "AddressLimitExceeded", w.ec2.AllocateAddress, ``)
	w.SetQuota(VPCQuota, 1)
	refused(w, "VpcLimitExceeded", w.ec2.CreateVpc, `"CidrBlock":"10.1.0.0/16"`)
}

// accountPlan makes the call without an SDK, which the project does not depend on.
func (w *fixture) accountPlan() string {
	w.t.Helper()
	must := func(err error) {
		if err != nil {
			w.t.Fatal(err)
		}
	}
	request, err := http.NewRequest(http.MethodPost, "https://freetier.us-east-1.api.aws/", strings.NewReader("{}"))
	must(err)
	request.Header.Set("X-Amz-Target", "AWSFreeTierService.GetAccountPlanState")
	credentials, err := w.config.Credentials.Retrieve(w.t.Context())
	must(err)
	must(v4.NewSigner().SignHTTP(w.t.Context(), credentials, request, digest([]byte("{}")), "freetier", globalRegion, time.Now()))
	response, err := w.Do(request)
	must(err)
	defer response.Body.Close()
	var answer struct{ AccountPlanType string }
	must(json.NewDecoder(response.Body).Decode(&answer))
	w.succeeded["freetierGetAccountPlanState"] = response.StatusCode == http.StatusOK
	return answer.AccountPlanType
}

func listPrices(w *fixture) {
	list := pricing.NewFromConfig(w.config, func(o *pricing.Options) { o.Region = globalRegion })
	const gateways = `"ServiceCode":"AmazonEC2","Filters":[{"Type":"TERM_MATCH","Field":"productFamily","Value":"NAT Gateway"}]`
	first := call(w, list.GetProducts, gateways+`,"MaxResults":2`)
	rest := call(w, list.GetProducts, gateways+`,"NextToken":%q`, *first.NextToken)
	all := strings.Join(append(first.PriceList, rest.PriceList...), "\n")
	same(w, strings.Count(all, `"OnDemand"`), 3)
	same(w, strings.Contains(all, `"pricePerUnit":{"USD":"0.0480000000"}`), true)
}
