package spec

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

const (
	maxNameLength  = 32
	reservedPrefix = "drover/"
	// minInterval is the minimum of backup.every and repairAfter, which the agents use as timers.
	minInterval = 10 * time.Second
)

var isDNSLabel = yamlpos.Pattern(`[a-z0-9]([-a-z0-9]*[a-z0-9])?`)

// IsRegion matches the form that clouds' region names have, such as eu-west-1.
var IsRegion = yamlpos.Pattern(`[a-z]{2,8}(-[a-z]{1,20}){1,3}-\d{1,2}`)

// IsIPv4 matches one IPv4 address.
func IsIPv4(text string) bool {
	address, _ := netip.ParseAddr(text)
	return address.Is4()
}

// checkCluster checks what the struct tags cannot express, and normalises versions and sizes.
func (k *Checker) checkCluster() {
	c := k.Cluster
	if name := k.Root.Get("name"); k.Given(name) {
		k.checkName(name.ValueAt(), "cluster", c.Name)
	}
	k.checkVersions()
	k.checkAPI()
	k.checkTags(k.Root.Get("tags"))
	k.checkStore()
	k.checkControlPlane()
	k.Require(k.Root.Get("backup").Get("every"), c.Backup.Every == 0 || c.Backup.Every >= minInterval,
		"every must be at least %s, or 0s for no scheduled snapshots", minInterval)
	k.checkPools()
	k.checkHosts()
	if c.Section != nil {
		c.Section.Check(k)
	}
	k.checkNetwork()
	k.checkAddons()
}

func (k *Checker) checkAPI() {
	api := k.Root.Get("api")
	required := k.provider.Has(Cloud) && !k.Cluster.Attached()
	chosen := len(k.Cluster.API.Allow) > 0 || k.Cluster.API.Private
	if required && !chosen && k.FullyValid(api) {
		k.Report(cmp.Or(api.At, k.Section().At),
			`on %s, api must say who may reach the Kubernetes API: "api: {allow: [203.0.113.0/24]}" or "api: {private: true}"`, k.provider.Name)
	}
}

func (k *Checker) checkControlPlane() {
	controlPlane := &k.Cluster.ControlPlane
	k.checkQuorum("controlPlane", &controlPlane.Size, controlPlane.Hosts)
	k.Require(k.Root.Get("etcd"), !k.Root.Get("etcd").IsNull(), "etcd has no value; write {size: 3} for dedicated machines, or leave it out")
	if etcd := k.Cluster.Etcd; etcd != nil {
		k.checkQuorum("etcd", &etcd.Size, etcd.Hosts)
	}
	if e := k.Root.Get("controlPlane"); k.Given(e) {
		k.checkAPIServer(&controlPlane.APIServer, e.Get("apiServer"))
		k.CheckForm(e.Get("etcdQuota"), func(string) bool { return controlPlane.EtcdQuotaBytes() > 0 }, "a size from 32Mi to 64Gi, such as 4Gi")
	}
}

func (k *Checker) checkName(at yamlpos.Position, what, name string) {
	switch {
	case !isDNSLabel(name):
		k.Report(at, "invalid %s name %s: use lowercase letters, digits and hyphens, with no hyphen at either end", what, yamlpos.Quote(name))
	case len(name) > maxNameLength:
		k.Report(at, "invalid %s name %s: it has %d characters, and the most is %d", what, yamlpos.Quote(name), len(name), maxNameLength)
	}
}

// checkQuorum checks the control plane or etcd, whose members vote.
func (k *Checker) checkQuorum(key string, size *int, hosts []string) {
	group := k.Root.Get(key)
	if !k.Valid(group) {
		return
	}
	count := group.Get("size")
	if k.provider.Has(ListedHosts) {
		*size = len(hosts)
		if !group.Has("hosts") {
			k.Report(k.Root.Nearest(key), "on %s, %s needs hosts: a list of 1, 3 or 5 servers", k.provider.Name, key)
			return
		}
		count = group.Get("hosts")
	}
	if k.Given(count) && !slices.Contains([]int{1, 3, 5}, *size) {
		why := ""
		if *size > 0 && *size%2 == 0 {
			why = ": etcd needs an odd number, since an even one survives no more failures"
		}
		k.Report(count.ValueAt(), "%s must have 1, 3 or 5 machines, not %d%s", key, *size, why)
	}
}

// checkTags checks the tags of the cluster or of a pool.
func (k *Checker) checkTags(tags yamlpos.Entry) {
	for _, e := range tags.Fields() {
		problem := tagProblem(e.Key, e.Text)
		k.RequireKey(e, problem == "", "invalid tag %s: %s", yamlpos.Quote(e.Key), problem)
	}
}

func tagProblem(key, value string) string {
	const maxKey, maxValue = 128, 256
	switch {
	case key == "" || utf8.RuneCountInString(key) > maxKey:
		return fmt.Sprintf("a key has 1 to %d characters", maxKey)
	case utf8.RuneCountInString(value) > maxValue:
		return fmt.Sprintf("a value has at most %d characters", maxValue)
	case strings.ContainsFunc(key+value, unicode.IsControl):
		return "it cannot hold line breaks or other control characters"
	case strings.HasPrefix(key, reservedPrefix):
		return "the prefix " + reservedPrefix + " is reserved for drover's own"
	}
	return ""
}
