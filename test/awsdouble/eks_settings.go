package awsdouble

import (
	"net/netip"
	"reflect"
	"slices"
	"strings"
)

// clusterSettings are what UpdateClusterConfig changes. Their lists are sorted, so that they compare.
type clusterSettings struct {
	subnets               []*subnet
	extraGroups           []*securityGroup
	public, private       bool
	publicRanges, logs    []string
	mode, support         string
	protected, zonalShift bool
}

const (
	clusterSettingNames = "resourcesVpcConfig logging accessConfig upgradePolicy deletionProtection zonalShiftConfig"
	configMapMode       = "CONFIG_MAP"
)

var (
	authenticationModes = []string{configMapMode, "API_AND_CONFIG_MAP", "API"}
	logTypes            = []string{"api", "audit", "authenticator", "controllerManager", "scheduler"}
)

func (s *clusterSettings) vpc() *vpc { return s.subnets[0].vpc }

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// clusterSettings returns the old ones as the request changes them.
func (r *request) clusterSettings(s clusterSettings) clusterSettings {
	network := r.in.at("resourcesVpcConfig")
	network.only("subnetIds securityGroupIds endpointPublicAccess endpointPrivateAccess publicAccessCidrs")
	asEKSError(func() {
		if ids := network.strs("subnetIds"); len(ids) > 0 {
			s.subnets = r.clusterSubnets(ids, s.subnets)
		}
		if ids := network.strs("securityGroupIds"); len(ids) > 0 {
			s.extraGroups = r.groupsIn(s.vpc(), sortedSet(ids))
		} else if network.has("securityGroupIds") {
			s.extraGroups = nil
		}
	})
	s.public, s.private = network.flag("endpointPublicAccess", s.public), network.flag("endpointPrivateAccess", s.private)
	if !s.public && !s.private {
		eksInvalid.refuse("Private and public endpoint access cannot both be false")
	}
	if ranges := network.atMost("publicAccessCidrs", 40); len(ranges) > 0 {
		s.publicRanges = sortedSet(mapSlice(ranges, checkPublicRange))
	}
	for _, setup := range r.in.list("logging.clusterLogging") {
		types := setup.strs("types")
		if unknown := without(types, logTypes...); len(unknown) > 0 || len(types) == 0 {
			eksInvalid.refuse("Each log setup needs types, from %v", logTypes)
		}
		s.logs = without(s.logs, types...)
		if setup.flag("enabled", false) {
			s.logs = sortedSet(union(s.logs, types...))
		}
	}
	s.mode = r.in.choice("accessConfig.authenticationMode", s.mode, authenticationModes...)
	s.support = r.in.choice("upgradePolicy.supportType", s.support, "STANDARD", "EXTENDED")
	s.protected, s.zonalShift = r.in.flag("deletionProtection", s.protected), r.in.flag("zonalShiftConfig.enabled", s.zonalShift)
	return s
}

// asEKSError converts EC2's errors as EKS does, under one code.
func asEKSError(f func()) {
	switch refused := attempt(f); {
	case refused == nil:
	case refused.name == "NotModelled":
		panic(refused)
	default:
		eksInvalid.refuse("%s", refused.message)
	}
}

func (c *Cloud) clusterSubnets(ids []string, old []*subnet) []*subnet {
	subnets := mapSlice(sortedSet(ids), c.subnets.get)
	for _, s := range slices.Concat(subnets, old) {
		if s.vpc != subnets[0].vpc {
			eksInvalid.refuse("Subnets specified must belong to the same VPC")
		}
	}
	for _, s := range without(subnets, old...) {
		s.requireRoom(6)
	}
	zonesOf := func(subnets []*subnet) []string {
		return sortedSet(mapSlice(subnets, func(s *subnet) string { return s.zone }))
	}
	switch {
	case len(zonesOf(subnets)) < 2:
		eksInvalid.refuse("Subnets specified must be in at least two different AZs")
	case old != nil && !slices.Equal(zonesOf(subnets), zonesOf(old)):
		eksInvalid.refuse("The subnets must be in the exact set of AZs in which the cluster was created: %v", zonesOf(old))
	}
	return subnets
}

func checkPublicRange(text string) string {
	network, err := netip.ParsePrefix(text)
	if err != nil || slices.ContainsFunc(privateRanges, func(private netip.Prefix) bool { return covers(private, network) }) {
		eksInvalid.refuse("The following CIDRs are invalid in publicAccessCidrs: [%s]", text)
	}
	return text
}

func (s *clusterSettings) loggingView() doc {
	setups := []doc{{"enabled": true, "types": s.logs}, {"enabled": false, "types": without(logTypes, s.logs...)}}
	return doc{"clusterLogging": filterSlice(setups, func(setup doc) bool { return len(valuesAt(setup, "types")) > 0 })}
}

// clusterUpdates say which type of update each parameter makes, and what the update calls it.
var clusterUpdates = map[string]struct{ class, param string }{
	"resourcesVpcConfig.subnetIds":             {"VpcConfigUpdate", "Subnets"},
	"resourcesVpcConfig.securityGroupIds":      {"VpcConfigUpdate", "SecurityGroups"},
	"resourcesVpcConfig.endpointPublicAccess":  {"EndpointAccessUpdate", "EndpointPublicAccess"},
	"resourcesVpcConfig.endpointPrivateAccess": {"EndpointAccessUpdate", "EndpointPrivateAccess"},
	"resourcesVpcConfig.publicAccessCidrs":     {"EndpointAccessUpdate", "PublicAccessCidrs"},
	"logging":                                  {"LoggingUpdate", "ClusterLogging"},
	"accessConfig":                             {"AccessConfigUpdate", "AuthenticationMode"},
	"upgradePolicy":                            {"UpgradePolicyUpdate", "UpgradePolicy"},
	"deletionProtection":                       {"DeletionProtectionUpdate", "DeletionProtection"},
	"zonalShiftConfig":                         {"ZonalShiftConfigUpdate", "ZonalShiftConfig"},
}

func updateClusterConfig(r *request) doc {
	k := r.idleCluster()
	var classes []string
	changes := tags{}
	for _, path := range filterSlice(sortedKeys(clusterUpdates), r.in.has) {
		classes = union(classes, clusterUpdates[path].class)
		changes[clusterUpdates[path].param] = strings.Join(r.in.at(path).leaves(), ",")
	}
	if len(classes) != 1 {
		eksInvalid.refuse("Only one type of update can be allowed, and the request has %v", classes)
	}
	s := r.clusterSettings(k.clusterSettings)
	switch step := slices.Index(authenticationModes, s.mode) - slices.Index(authenticationModes, k.mode); {
	case step < 0 || step > 1:
		eksInvalid.refuse("Unsupported authentication mode update from %s to %s", k.mode, s.mode)
	case reflect.DeepEqual(s, k.clusterSettings):
		eksInvalid.refuse("No changes needed: the cluster is already at the desired configuration")
	}
	c := r.Cloud
	u := c.beginUpdate(&k.eksEntity, classes[0], changes)
	c.after(c.opts.EKS.Update, func() {
		c.endUpdate(u, func() {
			k.clusterSettings = s
			c.placeCluster(k)
		})
	})
	return doc{"update": u.view()}
}
