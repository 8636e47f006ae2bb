package importrules

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/spec"
)

// roles are recognized by the words in a resource's name.
var roles = []struct {
	words *regexp.Regexp
	path  []string
}{
	{regexp.MustCompile(`\b(bastion|jump)`), []string{"aws", "bastion"}},
	// "controller" counts only at the start or after a word for the cluster, to exclude an ingress controller.
	{regexp.MustCompile(`(\bmaster|\bcontrol-?plane|(^|\b(k8s|kube|kubernetes|cluster)-)controller)s?\d*\b`), []string{"controlPlane"}},
	{regexp.MustCompile(`\betcd`), []string{"etcd"}},
}

// roleOf returns the part of the file for machines that are not workers, or nil.
func roleOf(r *source.Resource) []string {
	name := importer.KebabCase(r.Label)
	for _, role := range roles {
		if role.words.MatchString(name) && !strings.Contains(name, "worker") {
			return role.path
		}
	}
	return nil
}

func convertKubeadm(c *importer.Conversion) {
	c.Outcome = "`up` would build a new cluster on AWS, beside what exists. It takes over no machine and no data, so you move the workloads."
	all := slices.Concat(c.OfType(groupTypes...), c.OfType(instanceTypes...))
	importProviderSettings(c, all[0])
	c.RequireAllowList("api.allow", "the API")

	for _, group := range importer.GroupBy(all, groupingKey) {
		if !c.TooLarge() {
			importMachines(c, group)
		}
	}
	if c.Section(nil).Get("kubernetes") == nil {
		c.Note(importer.Changed, all[0].At, "no version of Kubernetes was found, so the first `up` pins its default; set kubernetes to choose")
	}
}

// groupingKey is equal for resources of one role, and for instances with the same name and hardware.
func groupingKey(r *source.Resource) string {
	if role := roleOf(r); role != nil {
		return strings.Join(role, ".")
	}
	if slices.Contains(groupTypes, r.Type) {
		return r.Address
	}
	text := poolName(r) + " " + r.Get("instance_type").String()
	for _, disk := range slices.Concat(r.Get("root_block_device").List(), r.Get("ebs_block_device|block_device_mappings").List()) {
		volume := cmp.Or(disk.Get("ebs"), disk)
		text += " " + volume.Text + volume.Get("volume_size").String() + volume.Get("volume_type").String()
	}
	return text
}

// importMachines imports the groups and instances that make up one role or pool.
func importMachines(c *importer.Conversion, resources []*source.Resource) {
	first := resources[0]
	role := roleOf(first)
	if role == nil && slices.Contains(groupTypes, first.Type) {
		importGroup(c.AddConditionalPool(first, poolName(first)))
		return
	}
	s := c.Section(first, role...)
	if role == nil {
		s = c.AddPool(first, poolName(first))
	}
	total, unresolvedSize := 0, ""
	for _, r := range resources {
		if c.TooLarge() {
			return
		}
		if role != nil {
			c.Note(importer.Changed, r.At, "%s is assumed to be %s, by its name", r.Address, strings.Join(role, "."))
		}
		if r.UnresolvedCount != nil {
			unresolvedSize = r.UnresolvedCount.Text
		}
		if slices.Contains(instanceTypes, r.Type) {
			total++
			importInstance(s.Of(r))
			continue
		}
		size := cmp.Or(r.Get("desired_capacity"), r.Get("min_size"), source.Placeholder(r.At, "the size of "+r.Address))
		number, known := size.MarkUsed().Int()
		total += number
		if !known {
			unresolvedSize = size.Text
		}
		s.Of(r).Drop("these machines have a fixed number, so there are no bounds", r.Get("max_size"), r.Get("min_size").IfUnused())
		importGroup(s.Of(r))
	}
	size := cmp.Or(unresolvedSize, strconv.Itoa(total))
	switch {
	case slices.Contains(role, "bastion"):
		c.RequireAllowList("aws.bastion.allow", "the bastion")
		if size != "1" {
			c.Note(importer.Changed, first.At, "%s: drover runs one bastion, and not %s", first.Address, size)
		}
		return
	case role != nil && unresolvedSize == "" && !slices.Contains([]int{1, 3, 5}, total):
		c.Note(importer.Changed, first.At, "%s: there are %d machines, and a quorum needs 1, 3 or 5", first.Address, total)
		size = spec.Placeholder("1, 3 or 5")
	}
	s.SetText("size", size, &source.Value{At: first.At})
}

func importInstance(s importer.Section) {
	r := s.From
	s.ReportCarried("one machine")
	importLaunchSettings(s, r.Value)
	importNetwork(s, r.Get("subnet_id").List(), r.Get("availability_zone").List())
	importSecurityGroups(s, r.Value)
	importTags(s, r.Get("tags"))
	s.DropEach("machines come from a group, and have no fixed address", r.Value, "private_ip|private_ip_address")
	if reference := r.Get("launch_template"); reference != nil {
		importLaunchTemplate(s, reference)
	}
	requireMachine(s)
}

// inNewNetwork reports whether a section's machines will be in a network that drover creates.
func inNewNetwork(s importer.Section) bool {
	return !onEKS(s) && (!s.IsPool() || s.Get("subnets") == nil)
}

// importNetwork keeps a pool in its subnets, unless the input defines them, since those will be deleted with
// the old cluster.
func importNetwork(s importer.Section, subnets, zones []*source.Value) {
	inInput := slices.ContainsFunc(subnets, func(v *source.Value) bool {
		return strings.HasPrefix(v.Ref, "aws_subnet.") || s.Find(s.From, v, "aws_subnet", "AWS::EC2::Subnet") != nil
	})
	if !onEKS(s) && (inInput || !s.IsPool()) {
		s.DropList("subnets", "drover places these machines in the cluster's subnets, which it creates unless aws.vpc names them", subnets)
		s.DropList("zones", "drover spreads machines over the cluster's zones", zones)
		return
	}
	if len(subnets) == 0 {
		s.SetList("zones", zones...)
		return
	}
	s.SetList("subnets", subnets...)
	s.DropList("zones", "the subnets determine the zones", zones)
	if !onEKS(s) && s.Root().Get("aws.vpc") == nil {
		s.SetLiteral("aws.vpc.id", spec.Placeholder("the id of the VPC"))
		s.RequireList("aws.vpc.private", "a private subnet for each zone")
		s.RequireList("aws.vpc.public", "a public subnet for each zone")
	}
}

func importSecurityGroups(s importer.Section, block *source.Value) {
	for _, path := range []string{"vpc_security_group_ids|security_group_ids", "security_groups", "network_interfaces.security_groups|groups"} {
		if inNewNetwork(s) {
			s.DropEach("drover creates a security group for each role; add any rules of your own to it", block, path)
		} else {
			s.SetList("securityGroups", block.Get(path).List()...)
		}
	}
}
