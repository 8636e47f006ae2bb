package importer

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

var (
	groupTypes         = []string{"aws_autoscaling_group", "AWS::AutoScaling::AutoScalingGroup"}
	instanceTypes      = []string{"aws_instance", "AWS::EC2::Instance"}
	templateTypes      = []string{"aws_launch_template", "AWS::EC2::LaunchTemplate"}
	configurationTypes = []string{"aws_launch_configuration", "AWS::AutoScaling::LaunchConfiguration"}

	wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)
	// A pool's name is its resource's, less a serial number and the words for the resource's type.
	nameSuffix = regexp.MustCompile(`(?i)([-_]?(asg|auto_?scaling_?group)|[-_]?\d+)$`)
	roles      = []struct {
		words *regexp.Regexp
		path  []string
	}{
		{regexp.MustCompile(`\b(bastion|jump)`), []string{"aws", "bastion"}},
		// Other things have controllers too, such as an ingress.
		{regexp.MustCompile(`(\bmaster|\bcontrol-?plane|(^|\b(k8s|kube|kubernetes|cluster)-)controller)s?\d*\b`), []string{"controlPlane"}},
		{regexp.MustCompile(`\betcd`), []string{"etcd"}},
	}
)

func KebabCase(label string) string {
	return notInLabel.ReplaceAllString(strings.ToLower(wordStart.ReplaceAllString(label, "$1-$2")), "-")
}

func PoolName(r *source.Resource) string { return KebabCase(nameSuffix.ReplaceAllString(r.Label, "")) }

// roleOf returns the part of the file for machines that are not workers, going by their resource's name.
func roleOf(r *source.Resource) []string {
	name := KebabCase(r.Label)
	for _, role := range roles {
		if role.words.MatchString(name) && !strings.Contains(name, "worker") {
			return role.path
		}
	}
	return nil
}

// aws imports a self-managed cluster.
func (c *Conversion) aws() {
	c.Outcome = "`up` would build a new cluster on AWS, beside what exists. It takes over no machine and no data, so you move the workloads."
	all := slices.Concat(c.OfType(groupTypes...), c.OfType(instanceTypes...))
	c.region(all[0])
	c.RequireAllowList("api.allow", "the API")

	counts := map[string][]*source.Resource{}
	var kinds []string
	for _, r := range all {
		kind := strings.Join(roleOf(r), ".")
		if kind == "" && slices.Contains(groupTypes, r.Type) {
			kind = r.Address
		} else if kind == "" {
			kind = PoolName(r) + hardwareKey(r)
		}
		if counts[kind] == nil {
			kinds = append(kinds, kind)
		}
		counts[kind] = append(counts[kind], r)
	}
	for _, kind := range kinds {
		if !c.Full() {
			c.machines(counts[kind])
		}
	}
	if c.Section(nil).Get("kubernetes") == nil {
		c.Note(Changed, all[0].At, "no version of Kubernetes was found, so the first `up` pins its default; set kubernetes to choose")
	}
}

// hardwareKey is what instances must share to be one pool.
func hardwareKey(r *source.Resource) string {
	text := " " + r.Get("instance_type").String()
	for _, disk := range slices.Concat(r.Get("root_block_device").List(), r.Get("ebs_block_device|block_device_mappings").List()) {
		volume := cmp.Or(disk.Get("ebs"), disk)
		text += " " + volume.Text + volume.Get("volume_size").String() + volume.Get("volume_type").String()
	}
	return text
}

func (c *Conversion) region(first *source.Resource) {
	c.Section(first, string(c.Target)).Require("region", cmp.Or(first.Get("region"), c.Region), "the region")
	if c.DefaultTags != nil {
		c.Section(first).tags(c.DefaultTags)
	}
}

func (c *Conversion) RequireAllowList(path, what string) {
	list := c.node(strings.Split(path, "."))
	*list = *sequence(spec.Placeholder("a range that may reach " + what))
}

// machines imports the groups and instances that make up one role or pool.
func (c *Conversion) machines(like []*source.Resource) {
	first := like[0]
	role := roleOf(first)
	s := c.Section(first, role...)
	if role == nil {
		s = c.Pool(first, PoolName(first))
	}
	if role == nil && slices.Contains(groupTypes, first.Type) {
		s.group()
		return
	}
	total, open := 0, ""
	for _, r := range like {
		if c.Full() {
			return
		}
		if role != nil {
			c.Note(Changed, r.At, "%s is taken for %s, by its name", r.Address, strings.Join(role, "."))
		}
		if r.UnresolvedCount != nil {
			open = r.UnresolvedCount.Text
		}
		if slices.Contains(instanceTypes, r.Type) {
			total++
			s.Of(r).instance()
			continue
		}
		size := cmp.Or(r.Get("desired_capacity"), r.Get("min_size"), source.Placeholder(r.At, "the size of "+r.Address))
		number, known := size.MarkUsed().Int()
		if total += number; !known {
			open = size.Text
		}
		s.Of(r).DropEach("these machines have a fixed number, so there are no bounds", r.Value, "max_size")
		s.Of(r).Drop("these machines have a fixed number, so there are no bounds", unused(r.Get("min_size")))
		s.Of(r).group()
	}
	size := cmp.Or(open, strconv.Itoa(total))
	switch {
	case slices.Contains(role, "bastion"):
		c.RequireAllowList("aws.bastion.allow", "the bastion")
		if size != "1" {
			c.Note(Changed, first.At, "%s: drover runs one bastion, and not %s", first.Address, size)
		}
		return
	case role != nil && open == "" && !slices.Contains([]int{1, 3, 5}, total):
		c.Note(Changed, first.At, "%s: the machines number %d, and a quorum needs 1, 3 or 5", first.Address, total)
		size = spec.Placeholder("1, 3 or 5")
	}
	s.Put("size", size, &source.Value{At: first.At})
}

func (s Section) instance() {
	r := s.From
	s.Record("one machine")
	s.launchSettings(r.Value)
	s.network(r.Get("subnet_id").List(), r.Get("availability_zone").List())
	s.securityGroups(r.Value)
	s.tags(r.Get("tags"))
	s.DropEach("machines come from a group, and have no fixed address", r.Value, "private_ip|private_ip_address")
	if reference := r.Get("launch_template"); reference != nil {
		s.launchTemplate(reference)
	}
	s.requireMachine()
}

func (s Section) requireMachine() {
	if s.Get("machine") == nil {
		s.Require("machine", nil, "the machine type of "+s.From.Address)
	}
}

// inNewNetwork reports whether a section's machines will be in a network that drover makes.
func (s Section) inNewNetwork() bool {
	return s.Target == spec.TargetAWS && (!s.IsPool() || s.Get("subnets") == nil)
}

// network keeps a pool in subnets that come from elsewhere. Those that the same files make go with
// the old cluster.
func (s Section) network(subnets, zones []*source.Value) {
	madeHere := slices.ContainsFunc(subnets, func(v *source.Value) bool {
		return strings.HasPrefix(v.Ref, "aws_subnet.") || s.Find(s.From, v, "aws_subnet", "AWS::EC2::Subnet") != nil
	})
	if s.Target == spec.TargetAWS && (madeHere || !s.IsPool()) {
		s.DropList("subnets", "drover places these machines in the cluster's subnets, which it makes unless aws.vpc names them", subnets)
		s.DropList("zones", "drover spreads machines over the cluster's zones", zones)
		return
	}
	if len(subnets) == 0 {
		s.SetList("zones", zones...)
		return
	}
	s.SetList("subnets", subnets...)
	s.DropList("zones", "the subnets say which", zones)
	if s.Target == spec.TargetAWS && s.Section(nil).Get("aws.vpc") == nil {
		s.Write("aws.vpc.id", spec.Placeholder("the id of the VPC"))
		*s.node([]string{"aws", "vpc", "private"}) = *sequence(spec.Placeholder("a private subnet for each zone"))
		*s.node([]string{"aws", "vpc", "public"}) = *sequence(spec.Placeholder("a public subnet for each zone"))
	}
}

// DropList drops the items of a list with one note.
func (s Section) DropList(name, why string, items []*source.Value) {
	for _, item := range items {
		item.MarkUsed()
	}
	if len(items) > 0 {
		s.Note(Changed, items[0].At, "the %s of %s: %s", name, s.From.Address, why)
	}
}

func (s Section) securityGroups(block *source.Value) {
	for _, path := range []string{"vpc_security_group_ids|security_group_ids", "security_groups", "network_interfaces.security_groups|groups"} {
		if s.inNewNetwork() {
			s.DropEach("drover makes a security group for each role; add any rules of your own to it", block, path)
		} else {
			s.SetList("securityGroups", block.Get(path).List()...)
		}
	}
}
