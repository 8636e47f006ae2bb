package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider/resource"
)

// eksPatience bounds what EKS does to a control plane.
const eksPatience = 90 * time.Minute

func (l *layout) addCluster(needs ...needed) {
	l.cluster = add(l, &part[ekstypes.Cluster]{
		Description: resource.Description{Kind: "EKS cluster", Name: l.HostedName, Purpose: "the control plane", Goal: l.goal + l.needs.Kubernetes}, wanted: true,
		find: l.findCluster, create: l.createCluster, fixes: l.clusterFixes, remove: l.deleteCluster, handover: handover[ekstypes.Cluster]{declare: declareCluster},
	}, needs...)
	l.graph.Note(func(ctx context.Context, destroy bool) ([]string, error) {
		found, err := l.cluster.found.get(ctx)
		switch {
		case err == nil && !destroy && found.state.Name == nil:
			return each(keep(l.file.API.Allow, forExamples), func(p netip.Prefix) string {
				return "api.allow has " + p.String() + ", which is set aside for examples, and EKS refuses it. Write your own range."
			}), nil
		case err != nil, found.state.Name == nil:
		case destroy && l.attached():
			return []string{"The EKS cluster " + l.HostedName + " is not drover's, and stays."}, nil
		case !destroy && l.upgrades(found.state):
			return l.insights(ctx), nil
		}
		return nil, err
	})
}

func forExamples(p netip.Prefix) bool {
	return slices.ContainsFunc([]string{"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"}, func(block string) bool {
		return netip.MustParsePrefix(block).Contains(p.Addr())
	})
}

func (l *layout) findCluster(ctx context.Context) (ekstypes.Cluster, bool, error) {
	found, err := l.describeCluster(ctx, l.HostedName)
	switch ours := l.isOurs(found); {
	case err != nil:
	case l.needs.Destroy && ours:
		return found, !l.attached(), nil
	case l.needs.Destroy:
	case found.Name != nil && !ours:
		err = errors.New("another EKS cluster has taken that name; `drover down` removes only what is drover's")
	case found.Name == nil && l.located().Server != "":
		err = errors.New("it has been deleted; `drover down` removes what is left")
	case found.Status == ekstypes.ClusterStatusFailed, found.Status == ekstypes.ClusterStatusDeleting:
		err = fmt.Errorf("it is %s%s; `drover down` removes what is left", found.Status, clusterIssues(found))
	default:
		return found, ours, l.checkSecretsKey(found)
	}
	return ekstypes.Cluster{}, false, err
}

func clusterIssues(c ekstypes.Cluster) (text string) {
	for _, issue := range value(c.Health).Issues {
		text += fmt.Sprintf(" (%s: %s)", issue.Code, value(issue.Message))
	}
	return text
}

// reachable looks for the cluster, and reports whether what is inside it can be listed.
func (l *layout) reachable(ctx context.Context) (bool, error) {
	err := l.cluster.look(ctx)
	return err == nil && usable(l.cluster.known()), err
}

func (l *layout) endpointAccess() *ekstypes.VpcConfigRequest {
	access := &ekstypes.VpcConfigRequest{EndpointPrivateAccess: new(true), EndpointPublicAccess: new(!l.file.API.Private)}
	if !l.file.API.Private {
		access.PublicAccessCidrs = slices.Sorted(slices.Values(ranges(l.file.API.Allow)))
	}
	return access
}

func (l *layout) logging() *ekstypes.Logging {
	logging := &ekstypes.Logging{}
	for _, enabled := range []bool{true, false} {
		types := keep(ekstypes.LogType("").Values(), func(t ekstypes.LogType) bool { return slices.Contains(l.file.EKS.Logs, string(t)) == enabled })
		if len(types) > 0 {
			logging.ClusterLogging = append(logging.ClusterLogging, ekstypes.LogSetup{Enabled: &enabled, Types: types})
		}
	}
	return logging
}

func (l *layout) createCluster(ctx context.Context) (none ekstypes.Cluster, err error) {
	key := l.file.EKS.SecretsKey
	if key == "" {
		if key, err = l.store.key.get(ctx); err != nil {
			return none, fmt.Errorf("setting up its KMS key: %w", err)
		}
	}
	if l.ownsVPC() {
		// Nodes find the API's private address, and their own names, by it.
		if _, err := l.ec2.ModifyVpcAttribute(ctx, &ec2.ModifyVpcAttributeInput{VpcId: new(l.vpc.id()), EnableDnsHostnames: &ec2types.AttributeBooleanValue{Value: new(true)}}); err != nil {
			return none, err
		}
	}
	network := l.endpointAccess()
	network.SubnetIds, network.SecurityGroupIds = l.subnetIDs(false), []string{l.firewalls[controlFirewall].id()}
	in := &eks.CreateClusterInput{
		Name: &l.HostedName, Version: &l.needs.Kubernetes, RoleArn: new(l.roleARN(l.iamName(clusterRole))), ResourcesVpcConfig: network,
		AccessConfig:            &ekstypes.CreateAccessConfigRequest{AuthenticationMode: ekstypes.AuthenticationModeApi, BootstrapClusterCreatorAdminPermissions: new(true)},
		EncryptionConfig:        []ekstypes.EncryptionConfig{{Resources: []string{"secrets"}, Provider: &ekstypes.Provider{KeyArn: &key}}},
		KubernetesNetworkConfig: &ekstypes.KubernetesNetworkConfigRequest{ServiceIpv4Cidr: new(l.file.Network.Services.String())},
		// They are add-ons, which can be upgraded.
		BootstrapSelfManagedAddons: new(false), Logging: l.logging(), Tags: l.clusterTags(),
	}
	if err := settleEKS(ctx, func() error { return unless(errorOf(l.eks.CreateCluster(ctx, in)), inUse) }); err != nil {
		return none, err
	}
	return l.awaitCluster(ctx)
}

func (l *layout) clusterTags() tags {
	return tags(l.file.Tags).with(tags{clusterTag: l.ID, nameTag: l.Name})
}

const inUse = "ResourceInUseException"

// settleEKS makes a call that names a role, a subnet or a key which may be too new for EKS.
func settleEKS(ctx context.Context, call func() error) error {
	return poll(ctx, propagation, func(err error) bool {
		return hasCode(err, "InvalidParameterException", "InvalidRequestException") && says(err, "role", "principal", "does not exist")
	}, call)
}

// awaitCluster waits for whatever is being done to it, and shows the result to the parts that need it.
func (l *layout) awaitCluster(ctx context.Context) (found ekstypes.Cluster, err error) {
	err = await(ctx, eksPatience, func() (string, error) {
		switch found, _, err = l.findCluster(ctx); {
		case err != nil, found.Status == ekstypes.ClusterStatusActive:
			return "", err
		default:
			return "it is " + cmp.Or(string(found.Status), "not listed"), nil
		}
	})
	if err == nil {
		l.cluster.found.Set(finding[ekstypes.Cluster]{found, true})
	}
	return found, err
}

func (l *layout) upgrades(c ekstypes.Cluster) bool {
	return !l.attached() && component.Compare(value(c.Version), l.needs.Kubernetes) < 0
}

// clusterChange is an update of the control plane. EKS takes one at a time.
type clusterChange struct {
	reason string
	needed func(ekstypes.Cluster) bool
	start  func(context.Context) (*ekstypes.Update, error)
}

func (l *layout) clusterChanges(c ekstypes.Cluster) []clusterChange {
	configure := func(in eks.UpdateClusterConfigInput) func(context.Context) (*ekstypes.Update, error) {
		return func(ctx context.Context) (*ekstypes.Update, error) {
			in.Name, in.ClientRequestToken = &l.HostedName, nil
			out, err := l.eks.UpdateClusterConfig(ctx, &in)
			return value(out).Update, err
		}
	}
	access, reach := l.endpointAccess(), "api: private"
	if !l.file.API.Private {
		reach = "api: allow " + strings.Join(access.PublicAccessCidrs, ", ")
	}
	return []clusterChange{
		{reach, func(c ekstypes.Cluster) bool {
			had := value(c.ResourcesVpcConfig)
			return !had.EndpointPrivateAccess || had.EndpointPublicAccess == l.file.API.Private ||
				!l.file.API.Private && !slices.Equal(slices.Sorted(slices.Values(had.PublicAccessCidrs)), access.PublicAccessCidrs)
		}, configure(eks.UpdateClusterConfigInput{ResourcesVpcConfig: access})},
		{"logs: " + cmp.Or(strings.Join(l.file.EKS.Logs, ", "), "none"), func(c ekstypes.Cluster) bool {
			var had []string
			for _, setup := range keep(value(c.Logging).ClusterLogging, func(s ekstypes.LogSetup) bool { return value(s.Enabled) }) {
				had = append(had, each(setup.Types, func(t ekstypes.LogType) string { return string(t) })...)
			}
			return !slices.Equal(slices.Sorted(slices.Values(had)), slices.Sorted(slices.Values(l.file.EKS.Logs)))
		}, configure(eks.UpdateClusterConfigInput{Logging: l.logging()})},
		{fmt.Sprintf("kubernetes: %s → %s, before add-ons and pools", value(c.Version), l.needs.Kubernetes), l.upgrades, func(ctx context.Context) (*ekstypes.Update, error) {
			out, err := l.eks.UpdateClusterVersion(ctx, &eks.UpdateClusterVersionInput{Name: &l.HostedName, Version: &l.needs.Kubernetes, Force: l.needs.IgnoreAdvice})
			return value(out).Update, err
		}},
	}
}

func (l *layout) clusterFixes(c ekstypes.Cluster) []fix {
	if l.attached() {
		return nil
	}
	fixes := when(!usable(c), "wait for it", func(ctx context.Context) error { return errorOf(l.awaitCluster(ctx)) })
	for _, change := range l.clusterChanges(c) {
		fixes = append(fixes, when(change.needed(c), change.reason, func(ctx context.Context) error {
			// An interrupted run may have begun it.
			now, err := l.awaitCluster(ctx)
			if err != nil || !change.needed(now) {
				return err
			}
			if err := l.update(ctx, eks.DescribeUpdateInput{}, change.start); err != nil {
				return err
			}
			return errorOf(l.awaitCluster(ctx))
		})...)
	}
	return append(fixes, l.eksTagFixes(c.Arn, l.clusterTags(), c.Tags)...)
}

// checkSecretsKey refuses what EKS cannot change.
func (l *layout) checkSecretsKey(c ekstypes.Cluster) error {
	for _, config := range c.EncryptionConfig {
		if want, had := l.file.EKS.SecretsKey, value(value(config.Provider).KeyArn); want != "" && want != had {
			return l.file.Problem("eks.secretsKey", "the cluster's Secrets are under %s, and that cannot change", had)
		}
	}
	return nil
}

// update starts one, once no other is in its way, and follows it. of says what it is an update of.
func (l *layout) update(ctx context.Context, of eks.DescribeUpdateInput, start func(context.Context) (*ekstypes.Update, error)) error {
	var update *ekstypes.Update
	err := poll(ctx, eksPatience, func(err error) bool { return hasCode(err, inUse) }, func() (err error) { update, err = start(ctx); return err })
	if of.Name, of.UpdateId = &l.HostedName, value(update).Id; err != nil || of.UpdateId == nil {
		return err
	}
	return await(ctx, eksPatience, func() (string, error) {
		out, err := l.eks.DescribeUpdate(ctx, &of)
		switch now := value(value(out).Update); {
		case err != nil, now.Status == ekstypes.UpdateStatusSuccessful:
			return "", err
		case now.Status == ekstypes.UpdateStatusInProgress:
			return "update " + *of.UpdateId + " is in progress", nil
		default:
			return "", errors.New(updateFailure(now))
		}
	})
}

func updateFailure(u ekstypes.Update) string {
	text := fmt.Sprintf("update %s is %s", value(u.Id), u.Status)
	for _, e := range u.Errors {
		text += strings.TrimSpace(fmt.Sprintf(": %s: %s %s", e.ErrorCode, value(e.ErrorMessage), strings.Join(e.ResourceIds, " ")))
	}
	return text
}

func (l *layout) eksTagFixes(arn *string, wanted, had tags) []fix {
	return tagFixes(wanted, had, l.wasOurs, func(ctx context.Context, set tags) error { return l.tagEKS(ctx, arn, set) }, func(ctx context.Context, keys []string) error {
		return errorOf(l.eks.UntagResource(ctx, &eks.UntagResourceInput{ResourceArn: arn, TagKeys: keys}))
	})
}

func (s *services) tagEKS(ctx context.Context, arn *string, set tags) error {
	return errorOf(s.eks.TagResource(ctx, &eks.TagResourceInput{ResourceArn: arn, Tags: set}))
}

// insights are EKS's own findings on an upgrade, such as APIs in use that it removes.
func (l *layout) insights(ctx context.Context) (warnings []string) {
	found, err := collect(ctx, eks.NewListInsightsPaginator(l.eks, &eks.ListInsightsInput{ClusterName: &l.HostedName}),
		func(page *eks.ListInsightsOutput) []ekstypes.InsightSummary { return page.Insights })
	if err != nil {
		return []string{"EKS's findings on the upgrade could not be read: " + err.Error()}
	}
	for _, insight := range found {
		standing := value(insight.InsightStatus)
		if (standing.Status == ekstypes.InsightStatusValueError || standing.Status == ekstypes.InsightStatusValueWarning) && component.Compare(value(insight.KubernetesVersion), l.needs.Kubernetes) <= 0 {
			warnings = append(warnings, fmt.Sprintf("EKS finds, of the upgrade: %s: %s", value(insight.Name), value(standing.Reason))+
				either(standing.Status == ekstypes.InsightStatusValueError, " It may refuse without --ignore-advice.", ""))
		}
	}
	return warnings
}

func (l *layout) deleteCluster(ctx context.Context, _ ekstypes.Cluster) error {
	return await(ctx, eksPatience, func() (string, error) {
		found, exists, err := l.findCluster(ctx)
		if err != nil || !exists {
			return "", err
		}
		if found.Status != ekstypes.ClusterStatusDeleting {
			_, err = l.eks.DeleteCluster(ctx, &eks.DeleteClusterInput{Name: &l.HostedName})
		}
		if hasCode(err, inUse) && usable(found) && says(err, "attached") {
			return "", fmt.Errorf("delete what others have added to it first: %w", err)
		}
		return "it is " + string(found.Status), unlessAbsent(unless(err, inUse))
	})
}
