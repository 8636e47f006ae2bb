package aws

import (
	"context"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/spec"
)

// nodegroupSettings are what of a managed pool changes in place.
type nodegroupSettings struct {
	labels, tags tags
	taints       []ekstypes.Taint
	update       *ekstypes.NodegroupUpdateConfig
	repair       *ekstypes.NodeRepairConfig
}

var taintEffects = map[string]ekstypes.TaintEffect{
	"NoSchedule": ekstypes.TaintEffectNoSchedule, "PreferNoSchedule": ekstypes.TaintEffectPreferNoSchedule, "NoExecute": ekstypes.TaintEffectNoExecute,
}

func (l *layout) nodegroupSettingsOf(name string) nodegroupSettings {
	pool := l.file.Pools[name]
	_, most := pool.Bounds()
	s := nodegroupSettings{
		labels: tags(pool.Labels).with(tags{kube.PoolLabel: name}), tags: l.clusterTags().with(pool.Tags).with(tags{poolTag: name}),
		taints: each(pool.Taints, func(t spec.Taint) ekstypes.Taint {
			return ekstypes.Taint{Key: &t.Key, Value: optional(t.Value), Effect: taintEffects[t.Effect]}
		}),
		// EKS launches before it drains, so this is how many are replaced at a time.
		update: &ekstypes.NodegroupUpdateConfig{MaxUnavailable: new(int32(min(max(pool.Roll.Surge.Up(most), 1), 100)))},
		repair: &ekstypes.NodeRepairConfig{Enabled: &pool.Repair},
	}
	if percent, is := strings.CutSuffix(pool.Roll.Surge.String(), "%"); is {
		share, _ := strconv.Atoi(percent) // it has been parsed before
		s.update = &ekstypes.NodegroupUpdateConfig{MaxUnavailablePercentage: new(int32(min(max(share, 1), 100)))}
	}
	return s
}

type nodegroupState struct {
	ekstypes.Nodegroup
	group group
	// empty is set if it is stillborn, and known to have no node.
	empty bool
}

// addNodegroupSettings keeps an existing node group as the file says. PutGroup makes it.
func (l *layout) addNodegroupSettings(name string) {
	add(l, &part[nodegroupState]{
		Description: resource.Description{Kind: "node group", Name: name, Purpose: "managed by EKS", Goal: l.goal + resource.Digest(l.file.Pools[name])}, wanted: true,
		handover: handover[nodegroupState]{declare: declareNodegroup(name)},
		find: func(ctx context.Context) (state nodegroupState, _ bool, err error) {
			groups, err := l.groups.get(ctx)
			if groups = keep(groups, func(g group) bool { return g.pool() == name && g.managed() }); len(groups) == 0 {
				return state, false, err
			}
			state.group = groups[0]
			state.Nodegroup, err = l.describeNodegroup(ctx, l.nodegroupOf(name))
			state.empty = stillborn(state.Nodegroup) && l.hasNoNodes(ctx, state.group)
			return state, true, err
		},
		fixes: func(state nodegroupState) []fix {
			if state.NodegroupName == nil {
				return nil
			} else if stillborn(state.Nodegroup) {
				return when(state.empty, "make it anew, with new machines, since it is "+string(state.Status), func(ctx context.Context) error { return l.deleteNodegroup(ctx, *state.NodegroupName) })
			}
			s := l.nodegroupSettingsOf(name)
			former := l.needs.RemovedLabelKeys[name]
			if slices.Contains(l.needs.LabelsHeld, name) {
				s.labels, s.taints, former = nil, nil, nil
			}
			hint := func(key string) bool {
				return strings.HasPrefix(key, autoscaler+"node-template/label/") || strings.HasPrefix(key, autoscaler+"node-template/taint/")
			}
			return slices.Concat(l.nodegroupFixes(state.Nodegroup, s, former), l.eksTagFixes(state.NodegroupArn, s.tags, state.Tags), l.groupTagFixes(state.group, l.autoscalerHints(name), hint))
		},
	}, l.cluster)
}

func (l *layout) hasNoNodes(ctx context.Context, g group) (none bool) {
	err := l.inKubernetes(ctx, 0, func(ctx context.Context, client kubernetes.Interface) error {
		nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: kube.PoolLabel + "=" + g.pool()})
		none = len(value(nodes).Items) == 0
		return err
	})
	return none && err == nil
}

// nodegroupFixes removes only the labels and taints that the pool has had.
func (l *layout) nodegroupFixes(n ekstypes.Nodegroup, s nodegroupSettings, former []string) []fix {
	in, reasons := eks.UpdateNodegroupConfigInput{ClusterName: &l.HostedName, NodegroupName: n.NodegroupName}, []string(nil)
	if set, remove := s.labels.against(n.Labels, func(key string) bool { return slices.Contains(former, key) }); len(set)+len(remove) > 0 {
		in.Labels, reasons = &ekstypes.UpdateLabelsPayload{AddOrUpdateLabels: set, RemoveLabels: remove}, append(reasons, "labels")
	}
	lacking := func(from, in []ekstypes.Taint, byValue bool) []ekstypes.Taint {
		return keep(from, func(a ekstypes.Taint) bool {
			return !slices.ContainsFunc(in, func(b ekstypes.Taint) bool {
				return value(a.Key) == value(b.Key) && a.Effect == b.Effect && (!byValue || value(a.Value) == value(b.Value))
			})
		})
	}
	own := keep(n.Taints, func(t ekstypes.Taint) bool {
		return slices.ContainsFunc(sortedKeys(taintEffects), func(effect string) bool {
			return taintEffects[effect] == t.Effect && slices.Contains(former, value(t.Key)+":"+effect)
		})
	})
	if set, remove := lacking(s.taints, n.Taints, true), lacking(own, s.taints, false); len(set)+len(remove) > 0 {
		in.Taints, reasons = &ekstypes.UpdateTaintsPayload{AddOrUpdateTaints: set, RemoveTaints: remove}, append(reasons, "taints")
	}
	if had := value(n.UpdateConfig); value(had.MaxUnavailable) != value(s.update.MaxUnavailable) || value(had.MaxUnavailablePercentage) != value(s.update.MaxUnavailablePercentage) {
		in.UpdateConfig, reasons = s.update, append(reasons, "roll.surge")
	}
	if value(value(n.NodeRepairConfig).Enabled) != *s.repair.Enabled {
		in.NodeRepairConfig, reasons = s.repair, append(reasons, "repair")
	}
	return when(len(reasons) > 0, strings.Join(reasons, ", "), func(ctx context.Context) error {
		return l.update(ctx, eks.DescribeUpdateInput{NodegroupName: n.NodegroupName}, func(ctx context.Context) (*ekstypes.Update, error) {
			out, err := l.eks.UpdateNodegroupConfig(ctx, new(in))
			return value(out).Update, err
		})
	})
}
