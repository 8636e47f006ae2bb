package ocidouble

import (
	"net/http"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/core"
)

const (
	maxRulesPerCall  = 25
	maxRulesPerGroup = 120
)

func (c *Cloud) serveRules() {
	group := securityGroups.path + "/{id}"
	c.handle("AddNetworkSecurityGroupSecurityRules", "POST "+group+"/actions/addSecurityRules", addRules)
	c.handle("RemoveNetworkSecurityGroupSecurityRules", "POST "+group+"/actions/removeSecurityRules", removeRules)
	c.handle("ListNetworkSecurityGroupSecurityRules", "GET "+group+"/securityRules", func(r *request) {
		direction := r.query.Get("direction")
		replyPage(r, filterSlice(r.parentOf(securityGroups).entries, func(rule document) bool {
			return direction == "" || rule.text("direction") == direction
		}))
	})
}

// checkPeer checks a rule's source or destination.
func (c *Cloud) checkPeer(rule document, end string) {
	switch peer := rule.text(end); rule.text(end + "Type") {
	case "NETWORK_SECURITY_GROUP":
		c.live(securityGroups, peer)
	case "SERVICE_CIDR_BLOCK":
		if !slices.ContainsFunc(services, func(s core.Service) bool { return *s.CidrBlock == peer }) {
			invalid("%q is not a service's block", peer)
		}
	default:
		parseBlock(peer)
	}
}

func (c *Cloud) admitRule(rule document, end string) {
	rule.setDefault(end+"Type", "CIDR_BLOCK")
	rule.setDefault("isStateless", false)
	c.checkPeer(rule, end)
	protocol := rule.text("protocol")
	if protocol != "all" && strings.Trim(protocol, "0123456789") != "" {
		invalid("A protocol is all or a number, not %q", protocol)
	}
	wrongTCP := rule.has("tcpOptions") && protocol != "6"
	wrongUDP := rule.has("udpOptions") && protocol != "17"
	wrongICMP := rule.has("icmpOptions") && protocol != "1" && protocol != "58"
	if wrongTCP || wrongUDP || wrongICMP {
		invalid("The rule has options that are not for the protocol %s", protocol)
	}
}

func admitSecurityList(r *request, res, _ *resource) {
	for field, end := range map[string]string{"ingressSecurityRules": "source", "egressSecurityRules": "destination"} {
		rules := res.children(field)
		for _, rule := range rules {
			r.admitRule(rule, end)
		}
		res.set(field, rules)
	}
}

// addRules adds a rule again even if the group has one like it.
func addRules(r *request) {
	group := r.parentOf(securityGroups)
	group.mustBeReady()
	r.input(conforms[core.AddNetworkSecurityGroupSecurityRulesDetails])
	rules := r.in.children("securityRules")
	if len(rules) > maxRulesPerCall || len(group.entries)+len(rules) > maxRulesPerGroup {
		refuse(http.StatusBadRequest, "LimitExceeded", "A call adds at most %d rules, and a group has at most %d", maxRulesPerCall, maxRulesPerGroup)
	}
	for _, rule := range rules {
		end := "destination"
		if rule.text("direction") == "INGRESS" {
			end = "source"
		}
		r.admitRule(rule, end)
		rule.set("id", strings.ToUpper(digest(group.id, r.next(group.id))[:6]))
		rule.set("isValid", true)
		rule.set("timeCreated", r.timestamp())
	}
	group.entries = append(group.entries, rules...)
	r.reply(document{"securityRules": encode(rules)})
}

func removeRules(r *request) {
	group, ids := r.parentOf(securityGroups), r.in.texts("securityRuleIds")
	left := filterSlice(group.entries, func(rule document) bool { return !slices.Contains(ids, rule.text("id")) })
	if len(ids) > maxRulesPerCall || len(left)+len(ids) != len(group.entries) {
		invalid("A call removes at most %d rules, all of which must exist", maxRulesPerCall)
	}
	group.entries = left
}
