package spec

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

var (
	// IsRegion matches the form that clouds' region names have, such as eu-west-1.
	IsRegion = yamlpos.Pattern(`[a-z]{2,8}(-[a-z]{1,20}){1,3}-\d{1,2}`)
	// Neither part may start with a hyphen, which ssh would take for an option.
	isHost = yamlpos.Pattern(`(\w[-\w.]{0,63}@)?(\w[-\w.]{0,252}|\[[0-9A-Fa-f:.]{2,45}\])(:[1-9]\d{0,4})?`)
)

// findProvider returns the one provider that the file selects, or noProvider.
func (k *Checker) findProvider(root *yamlpos.Node) *Provider {
	found := slices.DeleteFunc(slices.Clone(root.Entries), func(e yamlpos.Entry) bool { return k.providers.Find(TargetName(e.Key)) == nil })
	if len(found) == 0 {
		k.Report(root.At, "the file has no target: add one of %s, such as \"%s: {}\"", yamlpos.OneOf(k.providers.Names()), k.providers[0].Name)
		return noProvider
	}
	for _, e := range found[1:] {
		k.Report(e.At, "%s is a second target, after %s on line %d; keep exactly one", e.Key, found[0].Key, found[0].At.Line)
	}
	if len(found) > 1 {
		return noProvider
	}
	return k.providers.Find(TargetName(found[0].Key))
}

func (k *Checker) checkAPI(c *Cluster, root *yamlpos.Node) {
	api := root.Get("api")
	if !k.provider.Has(Cloud) || c.Attached() || !k.Valid(api) || !k.Valid(api.Fields()...) {
		return
	}
	if len(c.API.Allow) == 0 && !c.API.Private {
		k.Report(cmp.Or(api.At, k.Section().At), "on %s, api must say who may reach the Kubernetes API: \"api: {allow: [203.0.113.0/24]}\" or \"api: {private: true}\"", k.provider.Name)
	}
}

// checkHosts checks every list of hosts, and that no host is in two places.
func (k *Checker) checkHosts(root *yamlpos.Node) {
	groups := append([]yamlpos.Entry{root.Get("controlPlane"), root.Get("etcd")}, root.Get("pools").Fields()...)
	owners := map[string]string{}
	for _, group := range groups {
		hosts := group.Get("hosts")
		if !k.Given(group) || !k.Given(hosts) {
			continue
		}
		for i := range hosts.Items {
			host := hosts.Item(i)
			if !k.Given(host) {
				continue
			}
			address, ok := hostAddress(host.Text)
			if !ok {
				k.Refuse(host, "invalid host %s: write [user@]host[:port], with an IPv6 address in brackets", yamlpos.Quote(host.Text))
			} else if owner, taken := owners[address]; taken {
				k.Refuse(host, "the host %s is already listed under %s", yamlpos.Quote(host.Text), yamlpos.Label(owner))
			} else {
				owners[address] = group.Key
			}
		}
	}
}

// hostAddress returns what tells one server from another: its name and port, without the user.
func hostAddress(host string) (string, bool) {
	if !isHost(host) {
		return "", false
	}
	address := strings.ToLower(host[strings.Index(host, "@")+1:])
	if colon := strings.LastIndex(address, ":"); colon > strings.LastIndex(address, "]") {
		if _, err := strconv.ParseUint(address[colon+1:], 10, 16); err != nil {
			return "", false
		}
	}
	return strings.TrimSuffix(address, ":22"), true
}
