package aws

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/yaml"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/resource"
)

// nodeAccess is the roles of self-managed pools that must be let into the cluster, and those to shut out again.
type nodeAccess struct{ lacking, unused []string }

func (l *layout) nodeGrants() grants { return grants{l.store, nodesKey} }

func (l *layout) usesConfigMap() bool {
	return value(l.cluster.known().AccessConfig).AuthenticationMode == ekstypes.AuthenticationModeConfigMap
}

func (l *layout) nodeAccessFixes(state nodeAccess) []fix {
	return append(each(state.lacking, func(arn string) fix {
		return fix{"let the nodes of " + path.Base(arn) + " join", func(ctx context.Context) error { return l.admit(ctx, arn) }}
	}), each(state.unused, func(arn string) fix {
		return fix{"shut out " + path.Base(arn) + ", which no node uses", func(ctx context.Context) error { return l.shutOut(ctx, arn) }}
	})...)
}

func (l *layout) addNodeAccess(needs ...needed) needed {
	l.nodeAccess = add(l, &part[nodeAccess]{
		Description: resource.Description{Kind: "access", Name: "of nodes"}, wanted: true, fixes: l.nodeAccessFixes, handover: l.nodeAccessHandover(),
		find: func(ctx context.Context) (nodeAccess, bool, error) {
			if l.needs.Destroy && !l.attached() {
				return nodeAccess{}, false, nil
			}
			state, err := l.findNodeAccess(ctx)
			return state, !l.needs.Destroy || len(state.unused) > 0, err
		},
		remove: func(ctx context.Context, state nodeAccess) error { return applyFixes(ctx, l.nodeAccessFixes(state)) },
	}, l.cluster, several(needs))
	return l.nodeAccess
}

func (s *services) profileRole(ctx context.Context, profile string) (iamtypes.Role, error) {
	out, err := s.iam.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: &profile})
	if err != nil {
		return iamtypes.Role{}, fmt.Errorf("looking up instance profile %s: %w", profile, err)
	} else if len(out.InstanceProfile.Roles) == 0 {
		return iamtypes.Role{}, fmt.Errorf("instance profile %s %w", profile, errNoRole)
	}
	return out.InstanceProfile.Roles[0], nil
}

var errNoRole = errors.New("has no role")

func (l *layout) wantedNodeRoles(ctx context.Context) (arns []string, err error) {
	for _, name := range sortedKeys(l.file.Pools) {
		switch pool := l.file.Pools[name]; {
		// EKS lets a managed pool in by itself, but would write its role's path into aws-auth.
		case pool.Managed && !l.usesConfigMap() || l.needs.Destroy:
		case pool.InstanceProfile == "":
			arns = append(arns, l.roleARN(l.nodeRole(name, provider.MachineTemplate{Instance: pool.Pool.Instance, OwnRole: len(pool.Policies) > 0})))
		default:
			role, err := l.profileRole(ctx, pool.InstanceProfile)
			if absent(err) || errors.Is(err, errNoRole) {
				return nil, l.file.Problem("pools."+name+".instanceProfile", "this account has no instance profile %s with a role", pool.InstanceProfile)
			} else if err != nil {
				return nil, err
			}
			arns = append(arns, value(role.Arn))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(arns))), nil
}

func (l *layout) findNodeAccess(ctx context.Context) (state nodeAccess, err error) {
	var wanted, granted []string
	var reachable bool
	err = together(func() (err error) { granted, err = l.nodeGrants().read(ctx); return err }, func() (err error) { reachable, err = l.reachable(ctx); return err })
	if err == nil {
		wanted, err = l.wantedNodeRoles(ctx)
	}
	if err != nil || !reachable {
		return nodeAccess{lacking: wanted}, err
	}
	for _, arn := range wanted {
		if admitted, err := l.isAdmitted(ctx, arn); err != nil {
			return state, err
		} else if !admitted {
			state.lacking = append(state.lacking, arn)
		}
	}
	if state.unused = keep(granted, func(arn string) bool { return !slices.Contains(wanted, arn) }); len(state.unused) == 0 {
		return state, nil
	}
	used, err := l.rolesInUse(ctx)
	state.unused = keep(state.unused, func(arn string) bool {
		return !slices.Contains(used, path.Base(arn)) && (!slices.Contains(used, anyBorrowed) || strings.Contains(arn, l.iamPath()))
	})
	return state, err
}

const anyBorrowed = "*"

// rolesInUse names those of every group and instance in the cluster, whoever made it.
func (l *layout) rolesInUse(ctx context.Context) (used []string, err error) {
	stays := func(t tags) bool { return !l.needs.Destroy || t[clusterTag] != l.ID }
	groups, err := l.groupsTagged(ctx, l.kubernetesTag(), "owned")
	if err != nil {
		return nil, err
	}
	machines, err := l.instances(ctx, filter("tag-key", l.kubernetesTag()), notTerminated)
	if err != nil {
		return nil, err
	}
	used = each(keep(groups, func(g group) bool { return stays(g.tags) }), func(g group) string { return g.tags[iamRoleTag] })
	profiles := each(keep(machines, func(i instance) bool { return stays(i.tags) && i.IamInstanceProfile != nil }), func(i instance) string { return path.Base(value(i.IamInstanceProfile.Arn)) })
	// Someone else's group may have no instance just now.
	for _, g := range keep(groups, func(g group) bool {
		return g.foreign() && len(g.members()) == 0 && !g.managed() && value(g.MaxSize) > 0
	}) {
		t := g.template()
		in := &ec2.DescribeLaunchTemplateVersionsInput{LaunchTemplateId: t.LaunchTemplateId, Versions: []string{cmp.Or(value(t.Version), "$Default")}}
		if t.LaunchTemplateId == nil {
			// It has a launch configuration, and so may have any borrowed role.
			used = append(used, anyBorrowed)
			continue
		}
		out, err := l.ec2.DescribeLaunchTemplateVersions(ctx, in)
		if unlessAbsent(err) != nil {
			return nil, err
		}
		for _, version := range value(out).LaunchTemplateVersions {
			if profile := value(version.LaunchTemplateData).IamInstanceProfile; profile != nil {
				profiles = append(profiles, path.Base(cmp.Or(value(profile.Name), value(profile.Arn))))
			}
		}
	}
	for _, profile := range slices.Compact(slices.Sorted(slices.Values(profiles))) {
		role, err := l.profileRole(ctx, profile)
		if unlessAbsent(err) != nil && !errors.Is(err, errNoRole) {
			return nil, err
		}
		used = append(used, value(role.RoleName))
	}
	return used, nil
}

func (l *layout) isAdmitted(ctx context.Context, arn string) (admitted bool, err error) {
	if l.usesConfigMap() {
		err := l.editAuth(ctx, 0, func(rows []json.RawMessage) []json.RawMessage {
			admitted = slices.ContainsFunc(rows, isRowOf(arn))
			return rows
		})
		return admitted, err
	}
	entry, err := l.describeEntry(ctx, arn)
	if kind := value(entry.Type); kind != "" && kind != nodeEntry {
		return false, fmt.Errorf("%s has an access entry of type %s, and nodes need %s", arn, kind, nodeEntry)
	}
	if entry.PrincipalArn != nil || err != nil || !strings.Contains(string(value(l.cluster.known().AccessConfig).AuthenticationMode), "CONFIG_MAP") || strings.Contains(arn, l.iamPath()) {
		return entry.PrincipalArn != nil, err
	}
	// Where both are in use, an entry would override the row that a borrowed role may have.
	err = l.editAuth(ctx, 0, func(rows []json.RawMessage) []json.RawMessage {
		admitted = slices.ContainsFunc(rows, isRowOf(arn))
		return rows
	})
	return admitted, err
}

const nodeEntry = "EC2_LINUX"

func (l *layout) admit(ctx context.Context, arn string) error {
	if err := l.nodeGrants().note(ctx, arn, true); err != nil {
		return err
	}
	if !l.usesConfigMap() {
		return l.createEntry(ctx, eks.CreateAccessEntryInput{PrincipalArn: &arn, Type: new(nodeEntry)})
	}
	row, _ := json.Marshal(authRow{withoutPath(arn), "system:node:{{EC2PrivateDNSName}}", []string{"system:bootstrappers", "system:nodes"}}) // plain data
	return l.editAuth(ctx, propagation, func(rows []json.RawMessage) []json.RawMessage {
		if slices.ContainsFunc(rows, isRowOf(arn)) {
			return rows
		}
		return append(rows, row)
	})
}

func (l *layout) shutOut(ctx context.Context, arn string) (err error) {
	if l.usesConfigMap() {
		err = l.editAuth(ctx, propagation, func(rows []json.RawMessage) []json.RawMessage { return slices.DeleteFunc(rows, isRowOf(arn)) })
	} else {
		err = l.deleteEntry(ctx, arn)
	}
	if err != nil {
		return err
	}
	return l.nodeGrants().note(ctx, arn, false)
}

// authRow is one role in the aws-auth ConfigMap.
type authRow struct {
	Role     string   `json:"rolearn"`
	Username string   `json:"username"`
	Groups   []string `json:"groups"`
}

// withoutPath is a role's ARN as aws-auth must have it.
func withoutPath(arn string) string {
	account, _, _ := strings.Cut(arn, "/")
	return account + "/" + path.Base(arn)
}

func isRowOf(arn string) func(json.RawMessage) bool {
	return func(text json.RawMessage) bool {
		var row authRow
		return json.Unmarshal(text, &row) == nil && row.Role == withoutPath(arn) && slices.Contains(row.Groups, "system:nodes")
	}
}

// editAuth writes only if rows were added or removed, and only over what it has read. Others' rows keep every field.
func (l *layout) editAuth(ctx context.Context, limit time.Duration, edit func([]json.RawMessage) []json.RawMessage) error {
	err := l.inKubernetes(ctx, limit, func(ctx context.Context, client kubernetes.Interface) error {
		configMaps := client.CoreV1().ConfigMaps(metav1.NamespaceSystem)
		auth, err := configMaps.Get(ctx, "aws-auth", metav1.GetOptions{})
		missing := apierrors.IsNotFound(err)
		if missing {
			auth = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "aws-auth"}}
		} else if err != nil {
			return err
		}
		var rows []json.RawMessage
		if err := yaml.Unmarshal([]byte(auth.Data["mapRoles"]), &rows); err != nil {
			return fmt.Errorf("mapRoles is not a list: %w", err)
		}
		count := len(rows)
		if rows = edit(rows); len(rows) == count {
			return nil
		}
		text, err := yaml.Marshal(rows)
		if auth.Data = tags(auth.Data).with(tags{"mapRoles": string(text)}); err != nil {
			return err
		} else if missing {
			return errorOf(configMaps.Create(ctx, auth, metav1.CreateOptions{}))
		}
		return errorOf(configMaps.Update(ctx, auth, metav1.UpdateOptions{}))
	})
	if err != nil {
		return fmt.Errorf("the aws-auth ConfigMap: %w", err)
	}
	return nil
}
