package spec

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

const (
	maxNameLength  = 32
	reservedPrefix = "drover/"
	// minInterval is the least for backup.every and repairAfter, on which the agents act.
	minInterval = 10 * time.Second
)

var (
	isDNSLabel = pattern(`[a-z0-9]([-a-z0-9]*[a-z0-9])?`)
	isCloudID  = pattern(`[A-Za-z0-9][-A-Za-z0-9._:/]*`)
)

// checkCluster checks what the types cannot say, and puts versions and sizes in their final form.
func (k *checker) checkCluster(c *Cluster, root *node) {
	if name := root.get("name"); k.given(name) {
		k.checkName(name.valueAt(), "cluster", c.Name)
	}
	k.checkVersions(c, root)
	k.checkTarget(c, root)
	k.checkTags(root.get("tags"))

	k.checkQuorum(root, "controlPlane", &c.ControlPlane.Size, c.ControlPlane.Hosts, c.ControlPlane.Disk)
	if etcd := root.get("etcd"); k.given(etcd) && etcd.value.kind == nullNode {
		k.refuse(etcd, "etcd has no value; write {size: 3} for machines of its own, or leave it out")
	} else if c.Etcd != nil {
		k.checkQuorum(root, "etcd", &c.Etcd.Size, c.Etcd.Hosts, c.Etcd.Disk)
	}
	if plane := root.get("controlPlane"); k.given(plane) {
		k.checkAPIServer(&c.ControlPlane.APIServer, plane.value.get("apiServer"))
		k.checkEtcdQuota(plane.value.get("etcdQuota"))
	}
	if every := root.get("backup").value.get("every"); k.given(every) && c.Backup.Every != 0 && c.Backup.Every < minInterval {
		k.refuse(every, "every must be at least %s, or 0s for no scheduled snapshots", minInterval)
	}

	if defaults := root.get("poolDefaults"); k.given(defaults) {
		if hosts := defaults.value.get("hosts"); k.given(hosts) {
			k.refuseKey(hosts, "hosts cannot be in poolDefaults: a host belongs to one pool")
		}
		k.checkPoolFields(c.PoolDefaults, defaults.value)
		k.checkPoolVersion(&c.PoolDefaults, defaults, c, root)
	}
	if pools := root.get("pools"); k.given(pools) {
		for _, e := range pools.value.entries {
			pool := c.Pools[e.key]
			k.checkPool(&pool, e)
			k.checkPoolVersion(&pool, e, c, root)
			c.Pools[e.key] = pool
		}
	}
	k.checkHosts(root)
	k.checkMetal(c, root)
	k.checkAWS(c, root)
	k.checkEKS(c, root)
	k.checkOKE(c, root)
	k.checkNetwork(c, root)
	k.checkAddons(c, root)
}

func (k *checker) checkName(at position, what, name string) {
	switch {
	case !isDNSLabel(name):
		k.add(at, "invalid %s name %s: use lowercase letters, digits and hyphens, with no hyphen at either end", what, quote(name))
	case len(name) > maxNameLength:
		k.add(at, "invalid %s name %s: it has %d characters, and the most is %d", what, quote(name), len(name), maxNameLength)
	}
}

// checkQuorum checks the control plane or etcd, whose members vote.
func (k *checker) checkQuorum(root *node, key string, size *int, hosts []string, disk Disk) {
	group := root.get(key)
	if !k.sound(group) {
		return
	}
	k.checkHardware(group.value)
	k.checkDisk(disk, group.value.get("disk"))
	count := group.value.get("size")
	if k.target == TargetMetal {
		*size = len(hosts)
		if !group.value.has("hosts") {
			k.add(root.nearest(key), "on metal, %s needs hosts: a list of 1, 3 or 5 servers", key)
			return
		}
		count = group.value.get("hosts")
	}
	if k.given(count) && !slices.Contains([]int{1, 3, 5}, *size) {
		why := ""
		if *size > 0 && *size%2 == 0 {
			why = ": etcd needs an odd number, since an even one survives no more failures"
		}
		k.add(count.valueAt(), "%s must have 1, 3 or 5 machines, not %d%s", key, *size, why)
	}
}

func (k *checker) checkCloudID(e entry) {
	if k.given(e) && (len(e.value.text) > 255 || !isCloudID(e.value.text)) {
		k.refuse(e, "%s cannot be %s: write the cloud's id for it, in letters, digits and - . _ : /", e.key, quote(e.value.text))
	}
}

// checkTags checks the tags of the cluster or of a pool.
func (k *checker) checkTags(tags entry) {
	if count := len(tags.value.fields()); k.onAWS() && count > maxAWSTags {
		k.add(tags.at, "there are %d tags, and AWS leaves room for %d", count, maxAWSTags)
	}
	for _, e := range tags.value.fields() {
		if !k.given(e) {
			continue
		}
		if fault := k.tagFault(e.key, e.value.text); fault != "" {
			k.refuseKey(e, "invalid tag %s: %s", quote(e.key), fault)
		}
	}
}

func (k *checker) tagFault(key, value string) string {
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
	case !k.onAWS():
	case strings.HasPrefix(strings.ToLower(key), "aws:"):
		return "the prefix aws: is reserved by AWS"
	case strings.HasPrefix(key, "kubernetes.io/cluster/"):
		return "drover sets the tag that names the cluster"
	case !isAWSTag(key + value):
		return "AWS takes only letters, digits, spaces and _ . : / = + - @"
	}
	return ""
}
