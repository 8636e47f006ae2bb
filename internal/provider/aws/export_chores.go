package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/resource"
	"github.com/drover-project/drover/internal/store"
)

// Where the infrastructure is external, these are drover's share of the parts that Terraform has:
// machines, what is in Kubernetes, and notes in the store.

// addChore adds a part that has only fixes.
func (l *layout) addChore(kind, name string, find func(context.Context) ([]fix, error)) {
	add(l, &part[[]fix]{
		Description: resource.Description{Kind: kind, Name: name}, wanted: true, handover: handover[[]fix]{stays: true},
		find:  func(ctx context.Context) ([]fix, bool, error) { fixes, err := find(ctx); return fixes, true, err },
		fixes: func(fixes []fix) []fix { return fixes },
	})
}

func (l *layout) addChores() {
	l.addChore("notes", "in the store", l.findUnnoted)
	if l.HostedName == "" {
		l.addChore("group", string(nodegroup.Bastion), func(ctx context.Context) ([]fix, error) {
			found, err := l.bastion.found.get(ctx)
			wanted, _ := l.bastionSpec() // the part reports it
			return either(l.bastion.wanted && found.exists && !found.state.differsFrom(wanted), l.replaceBastion(found.state, wanted), nil), err
		})
		return
	}
	l.addChore("access", "of nodes", func(ctx context.Context) ([]fix, error) {
		found, err := l.nodeAccess.found.get(ctx)
		return either(l.usesConfigMap(), l.nodeAccessFixes(found.state), nil), err
	})
	l.addChore("termination handler", "Bottlerocket", l.findHandlerWorkload)
}

// findUnnoted keeps the lists by which drover knows its own, for when it has the infrastructure back.
func (l *layout) findUnnoted(ctx context.Context) (fixes []fix, err error) {
	if l.HostedName == "" {
		found, err := l.records.found.get(ctx)
		noted, _, readErr := store.Read[[]record](ctx, l.store, recordsKey)
		live := each(found.state, func(r liveRecord) record { return r.record })
		return when(slices.ContainsFunc(live, func(r record) bool { return !slices.Contains(noted, r) }), "DNS records", func(ctx context.Context) error {
			return errorOf(store.Write(ctx, l.store, recordsKey, live, store.Always))
		}), cmp.Or(err, either(errors.Is(readErr, store.ErrNotFound), nil, readErr))
	}
	if reachable, err := l.reachable(ctx); !reachable || l.usesConfigMap() {
		return nil, err
	}
	nodes, err := l.wantedNodeRoles(ctx)
	for i, list := range []grants{l.nodeGrants(), l.peopleGrants()} {
		noted, readErr := list.read(ctx)
		err = cmp.Or(err, readErr)
		wanted := either(i == 0, nodes, sortedKeys(l.file.EKS.Access))
		for _, arn := range slices.Concat(keep(wanted, func(arn string) bool { return !slices.Contains(noted, arn) }), keep(noted, func(arn string) bool { return !slices.Contains(wanted, arn) })) {
			entry, readErr := l.describeEntry(ctx, arn)
			ours := entry.Tags[clusterTag] == l.ID
			err = cmp.Or(err, readErr)
			fixes = append(fixes, when(ours != slices.Contains(noted, arn), "the access of "+arn, func(ctx context.Context) error { return list.note(ctx, arn, ours) })...)
		}
	}
	return fixes, err
}

func (l *layout) findHandlerWorkload(ctx context.Context) ([]fix, error) {
	found, err := l.handler.found.get(ctx)
	if reachable, clusterErr := l.reachable(ctx); err != nil || !reachable || l.located().Server == "" {
		return nil, cmp.Or(err, clusterErr)
	}
	var installed []byte
	err = l.inKubernetes(ctx, 0, func(ctx context.Context, client kubernetes.Interface) error {
		set, err := client.AppsV1().DaemonSets(metav1.NamespaceSystem).Get(ctx, l.handlerName(), metav1.GetOptions{})
		if err == nil {
			installed, err = json.Marshal(set)
		}
		return err
	})
	current, queue := digest(handlerManifests, 12), found.state.queue
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, nil // the plan says that the API does not answer
	case l.handler.wanted && !l.needs.Destroy:
		return when(queue != "" && !strings.Contains(string(installed), current), "install it", func(ctx context.Context) error { return l.applyHandler(ctx, queue, current) }), nil
	}
	return when(installed != nil && (found.exists || queue == ""), "remove it from Kubernetes", l.removeHandlerWorkload), nil
}

// addEvacuation is all that `down` does to external infrastructure: it ends the machines, and
// removes what they made, which Terraform does not know of.
func (l *layout) addEvacuation() {
	var beneath several
	l.noteVolumes()
	if l.HostedName == "" {
		beneath = append(beneath, l.addEtcdVolumes())
	}
	if l.attached() {
		beneath = append(beneath, add(l, &part[[]fix]{
			Description: resource.Description{Kind: "access and workloads", Name: "in Kubernetes"}, remove: applyFixes, handover: handover[[]fix]{stays: true},
			find: func(ctx context.Context) ([]fix, bool, error) {
				found, err := l.nodeAccess.found.get(ctx)
				fixes, handlerErr := l.findHandlerWorkload(ctx)
				fixes = append(fixes, either(l.usesConfigMap(), l.nodeAccessFixes(found.state), nil)...)
				return fixes, len(fixes) > 0, cmp.Or(err, handlerErr)
			},
		}))
	} else {
		beneath = append(beneath, l.addStrangersInTheWay())
	}
	add(l, &part[[]group]{
		Description: resource.Description{Kind: "machines", Name: "all"}, handover: handover[[]group]{stays: true},
		find: func(ctx context.Context) ([]group, bool, error) {
			groups, err := l.groups.get(ctx)
			machines, machinesErr := l.machines.get(ctx)
			groups = keep(groups, func(g group) bool { return g.desired() > 0 && !g.deleting() })
			return groups, len(groups)+len(machines) > 0, cmp.Or(err, machinesErr)
		},
		remove: func(ctx context.Context, groups []group) error {
			if err := inParallel(groups, func(g group) error { return l.emptyGroup(ctx, g) }); err != nil {
				return err
			}
			return l.endMachines(ctx)
		},
	}, beneath)
}

func (l *layout) emptyGroup(ctx context.Context, g group) error {
	if err := l.makeRoom(ctx, g, 0, true); err != nil || !g.managed() {
		return err
	}
	// EKS would otherwise put its own minimum back.
	name := new(g.tags[nodegroupTag])
	return l.update(ctx, eks.DescribeUpdateInput{NodegroupName: name}, func(ctx context.Context) (*ekstypes.Update, error) {
		out, err := l.eks.UpdateNodegroupConfig(ctx, &eks.UpdateNodegroupConfigInput{ClusterName: &l.HostedName, NodegroupName: name, ScalingConfig: scalingOf(design{}, 0)})
		return value(out).Update, err
	})
}

// addStrangersInTheWay removes the balancers of Services, which would keep Terraform from deleting the network.
func (l *layout) addStrangersInTheWay() needed {
	// EKS makes them again for as long as it runs.
	lives := func(ctx context.Context) (bool, error) {
		if l.HostedName == "" {
			return false, nil
		}
		return l.reachable(ctx)
	}
	l.graph.Note(func(ctx context.Context, _ bool) ([]string, error) {
		living, err := lives(ctx)
		found, findErr := l.findStrangers(ctx)
		names := strings.Join(slices.Concat(found.classic, found.balancers), ", ")
		return either(living && names != "", []string{"Services have balancers, which will stop `terraform destroy` at the network: " + names +
			". Once it has deleted the EKS cluster, run `drover down` and then it again."}, nil), cmp.Or(err, findErr)
	})
	return add(l, &part[strangers]{
		Description: resource.Description{Kind: "balancers", Name: "of Services"}, handover: handover[strangers]{stays: true},
		find: func(ctx context.Context) (found strangers, _ bool, err error) {
			if living, err := lives(ctx); living || err != nil {
				return found, false, err
			}
			found, err = l.findStrangers(ctx)
			machines, machinesErr := l.machines.get(ctx)
			return found, len(found.names())+len(machines) > 0, cmp.Or(err, machinesErr)
		},
		remove: func(ctx context.Context, _ strangers) error {
			found, err := l.findStrangers(ctx)
			own, ownErr := l.securityGroups(ctx, l.owned())
			for _, firewall := range own {
				// The controllers' rules for their own groups were never exported.
				rules, rulesErr := l.ingressRules(ctx, value(firewall.GroupId))
				err = cmp.Or(err, rulesErr, l.revoke(ctx, keep(rules, func(r ec2types.SecurityGroupRule) bool {
					return slices.Contains(found.names(), value(value(r.ReferencedGroupInfo).GroupId))
				})))
			}
			if err := cmp.Or(err, ownErr); err != nil {
				return err
			}
			return l.removeStrangers(ctx, found)
		},
	})
}
