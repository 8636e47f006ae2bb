package spec

import (
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// Neither the user nor the host may start with a hyphen, which ssh would read as an option.
var isHost = yamlpos.Pattern(`(\w[-\w.]{0,63}@)?(\w[-\w.]{0,252}|\[[0-9A-Fa-f:.]{2,45}\])(:[1-9]\d{0,4})?`)

// checkHosts checks every list of hosts, and that no host is in two places.
func (k *Checker) checkHosts() {
	groups := append([]yamlpos.Entry{k.Root.Get("controlPlane"), k.Root.Get("etcd")}, k.Root.Get("pools").Fields()...)
	owners := map[string]string{}
	for _, group := range groups {
		hosts := group.Get("hosts")
		if !k.Valid(group, hosts) {
			continue
		}
		for _, host := range hosts.ItemEntries() {
			address, ok := hostAddress(host.Text)
			owner, listed := owners[address]
			k.Require(host, ok, "invalid host %s: write [user@]host[:port], with an IPv6 address in brackets", yamlpos.Quote(host.Text))
			k.Require(host, !listed, "the host %s is already listed under %s", yamlpos.Quote(host.Text), yamlpos.Label(owner))
			if k.Given(host) {
				owners[address] = group.Key
			}
		}
	}
}

// hostAddress returns what identifies a server: its name and port, without the user.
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
