// Package importrules converts calls to Equinix's multiarch-k8s module to a cluster file for metal.
package importrules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/importer/source"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	"github.com/drover-project/drover/internal/spec"
)

// Rules convert the module's servers to placeholders for the user's own hosts.
var Rules = importer.Rules{
	Provider: metalconfig.Provider, Priority: 3, Inputs: "call to the Equinix module",
	Matches: isEquinixModule,
	Convert: convert,
}

func callsEquinix(r *source.Resource) bool { return r.CallsModule("multiarch-k8s") }

// isEquinixModule also recognizes a copy of the module, and its submodules, by their arguments.
func isEquinixModule(r *source.Resource) bool {
	return callsEquinix(r) || r.Type == "module" && r.Get("plan_primary|plan_x86|plan_arm|plan_gpu") != nil
}

func convert(c *importer.Conversion) {
	modules := c.Filter(isEquinixModule)
	c.Outcome = "`up` would build a new cluster on the hosts that you list, over SSH. It rents no server and takes over no data."
	c.Note(importer.Changed, modules[0].At, "Equinix Metal closed in June 2026, so the target is metal: servers of your own, one for each placeholder")
	for _, r := range modules {
		s := c.Section(r)
		c.SuggestName(r.Get("cluster_name").MarkUsed())
		s.SetVersion(r.Get("kubernetes_version"))
		if standbys := r.Get("control_plane_node_count"); s.Get("controlPlane") == nil || standbys != nil {
			importControlPlane(s, standbys)
		}
		// The submodules have no defaults.
		hasDefaults := callsEquinix(r) && !r.CallsModule("//modules/")
		for _, kind := range []string{"x86", "arm", "gpu"} {
			count := r.Get("count_" + kind)
			if count == nil && hasDefaults && kind != "gpu" {
				count = source.Literal(r.At, "3")
			}
			importWorkers(s, kind, count, r.Get("plan_"+kind))
		}
		s.DropEach(importer.ReplacesModule, r.Value, "source", "version")
		s.DropEach("a secret, which is not copied and no longer needed", r.Value, "auth_token", "kube_token")
		s.DropEach("it is a setting of Equinix Metal", r.Value, "metro", "facility", "project_id", "metal_create_project", "ccm_enabled")
		s.DropEach("drover always encrypts Secrets", r.Value, "secrets_encryption")
		s.DropEach("drover uses your own ssh; see metal.identityFile", r.Value, "ssh_private_key_path")
		s.DropEach("the module's manifests are out of date; choose presets or charts under addons", r.Value,
			"storage", "configure_ingress", "loadbalancer_type", "kubernetes_lb_block", "workloads", "skip_workloads")
	}
}

func importControlPlane(s importer.Section, standbys *source.Value) {
	count := source.Literal(s.From.At, "1")
	if number, known := standbys.MarkUsed().Int(); known && slices.Contains([]int{0, 2, 4}, number) {
		count.Text = fmt.Sprint(number + 1)
	} else if known {
		s.Drop(fmt.Sprintf("with the primary that makes %d, and a quorum needs 1, 3 or 5", number+1), standbys)
		count.Text = "1, 3 or 5"
	} else if standbys != nil {
		count.Text = "1 + " + standbys.Text
	}
	addHosts(s.Section(s.From, "controlPlane"), "control plane", count, s.From.Get("plan_primary"))
	if count.Text != "1" {
		s.SetLiteral("metal.virtualIP", spec.Placeholder("a free address for the API"))
		s.Hazard(standbys.At, "with standby controllers the API stays at the primary's address, so it does not fail over; metal.virtualIP does")
	}
}

func importWorkers(s importer.Section, kind string, count, plan *source.Value) {
	if count.MarkUsed() == nil {
		return
	}
	if count.Is("0") {
		s.Drop("the pool has no machines", plan)
		return
	}
	pool := s.Section(s.From, "pools", kind)
	addHosts(pool, kind, count, plan)
	if kind == "gpu" {
		pool.SetText("gpu", "true", count)
	}
}

// addHosts lists a placeholder for each server. Metal has no machine types, so the plan is a comment.
func addHosts(s importer.Section, role string, count, plan *source.Value) {
	const maxHosts = 1000
	if number, known := count.Int(); known && number > 0 && number <= maxHosts {
		for i := range number {
			s.AddUnique("hosts", importer.Quoted(spec.Placeholder(fmt.Sprintf("%s host %d", role, i+1))))
		}
	} else {
		s.AddUnique("hosts", importer.Quoted(spec.Placeholder(role+" hosts, as many as "+importer.StripPlaceholders(count.Text))))
	}
	if list := s.Get("hosts"); plan != nil && list != nil {
		list.Content[0].HeadComment = fmt.Sprintf("At Equinix: %+q", cmp.Or(importer.StripPlaceholders(plan.Text), "unknown"))
		s.Drop("metal has no machine types, so this is only a comment", plan)
	}
}
