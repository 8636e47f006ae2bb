package spec

import (
	"fmt"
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
	// minInterval is the least for backup.every and repairAfter, on which the agents act.
	minInterval = 10 * time.Second
)

var (
	isDNSLabel = yamlpos.Pattern(`[a-z0-9]([-a-z0-9]*[a-z0-9])?`)
)

// checkCluster checks what the types cannot say, and puts versions and sizes in their final form.
func (k *Checker) checkCluster(c *Cluster, root *yamlpos.Node) {
	if name := root.Get("name"); k.Given(name) {
		k.checkName(name.ValueAt(), "cluster", c.Name)
	}
	k.checkVersions(c, root)
	k.checkAPI(c, root)
	k.checkTags(root.Get("tags"))

	k.checkQuorum(root, "controlPlane", &c.ControlPlane.Size, c.ControlPlane.Hosts)
	if etcd := root.Get("etcd"); k.Given(etcd) && etcd.Kind == yamlpos.Null {
		k.Refuse(etcd, "etcd has no value; write {size: 3} for machines of its own, or leave it out")
	} else if c.Etcd != nil {
		k.checkQuorum(root, "etcd", &c.Etcd.Size, c.Etcd.Hosts)
	}
	if plane := root.Get("controlPlane"); k.Given(plane) {
		k.checkAPIServer(&c.ControlPlane.APIServer, plane.Get("apiServer"))
		k.checkEtcdQuota(plane.Get("etcdQuota"))
	}
	if every := root.Get("backup").Get("every"); k.Given(every) && c.Backup.Every != 0 && c.Backup.Every < minInterval {
		k.Refuse(every, "every must be at least %s, or 0s for no scheduled snapshots", minInterval)
	}

	if defaults := root.Get("poolDefaults"); k.Given(defaults) {
		if hosts := defaults.Get("hosts"); k.Given(hosts) {
			k.RefuseKey(hosts, "hosts cannot be in poolDefaults: a host belongs to one pool")
		}
		k.checkPoolFields(c.PoolDefaults, defaults.Node)
		k.checkPoolVersion(&c.PoolDefaults, defaults, c, root)
	}
	if pools := root.Get("pools"); k.Given(pools) {
		for _, e := range pools.Entries {
			pool := c.Pools[e.Key]
			k.checkPool(&pool, e)
			k.checkPoolVersion(&pool, e, c, root)
			c.Pools[e.Key] = pool
		}
	}
	k.checkHosts(root)
	if c.Section != nil {
		c.Section.Check(k)
	}
	k.checkNetwork(c, root)
	k.checkAddons(c, root)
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
func (k *Checker) checkQuorum(root *yamlpos.Node, key string, size *int, hosts []string) {
	group := root.Get(key)
	if !k.Valid(group) {
		return
	}
	count := group.Get("size")
	if k.provider.Has(ListedHosts) {
		*size = len(hosts)
		if !group.Has("hosts") {
			k.Report(root.Nearest(key), "on %s, %s needs hosts: a list of 1, 3 or 5 servers", k.provider.Name, key)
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
		if !k.Given(e) {
			continue
		}
		if fault := tagFault(e.Key, e.Text); fault != "" {
			k.RefuseKey(e, "invalid tag %s: %s", yamlpos.Quote(e.Key), fault)
		}
	}
}

func tagFault(key, value string) string {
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
