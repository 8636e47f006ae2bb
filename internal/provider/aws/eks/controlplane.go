package eks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/aws/tunnel"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
	"github.com/drover-project/drover/internal/retry"
)

const (
	// updateTimeout is how long EKS may take to create, update or delete a control plane or a node group.
	updateTimeout     = 90 * time.Minute
	codeInUse         = "ResourceInUseException"
	controlPlaneGroup = string(nodegroup.ControlPlane)
)

// controlPlane is the EKS cluster, which every other resource of this package needs.
type controlPlane struct {
	*infra.Network
	cluster         *Cluster
	securityGroups  *infra.SecurityGroups
	roles           *infra.Roles
	instanceConnect *tunnel.InstanceConnect
	resource        *cloudkit.Resource[ekstypes.Cluster]
}

func (p *controlPlane) add(needs ...cloudkit.Dependency) {
	p.resource = infra.Add(p.Stack, &cloudkit.Resource[ekstypes.Cluster]{
		Description: resource.Description{Kind: "EKS cluster", Name: p.HostedName, Purpose: "the control plane", Goal: p.Goal + p.Inputs.Kubernetes},
		Wanted:      true, Find: p.find, Create: p.create, Fixes: p.fixes, Settings: p.settings, Delete: p.delete,
	}, infra.Terraform[ekstypes.Cluster]{Declare: p.declare}, needs...)
	p.Graph.Note(p.notes)
}

func (p *controlPlane) ingressRules(group string) []infra.Rule {
	switch {
	case group == infra.EndpointsGroup:
		return infra.AllowTCP(443, p.Placement().Nodes.String())
	case p.File.API.Private:
		return infra.AllowTCP(443, infra.CIDRs(p.File.API.Allow)...)
	}
	return nil
}

func (p *controlPlane) notes(ctx context.Context, destroy bool) (notes []string, err error) {
	found, _, err := p.resource.Get(ctx)
	switch {
	case err != nil:
	case destroy && found.Name != nil && p.cluster.attached():
		notes = []string{"The EKS cluster " + p.HostedName + " is not drover's, and stays."}
	case destroy:
	case found.Name == nil:
		for _, cidr := range cloudkit.Filter(p.File.API.Allow, isDocumentationRange) {
			notes = append(notes, "api.allow has "+cidr.String()+", which is reserved for examples, and EKS refuses it. Write your own range.")
		}
	case p.needsUpgrade(found):
		notes = p.insights(ctx, ekstypes.CategoryUpgradeReadiness, "upgrade")
	case p.Inputs.RollBackTo != "":
		notes = p.insights(ctx, ekstypes.CategoryRollbackReadiness, "rollback")
		err = p.checkOtherNodes(ctx)
	}
	return notes, err
}

func isDocumentationRange(p netip.Prefix) bool {
	return slices.ContainsFunc([]string{"192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"}, func(cidr string) bool {
		return netip.MustParsePrefix(cidr).Contains(p.Addr())
	})
}

// insights are EKS's own findings about a change of version, such as APIs in use that it removes.
func (p *controlPlane) insights(ctx context.Context, category ekstypes.Category, change string) (warnings []string) {
	found, err := awsapi.AllPages(ctx, eks.NewListInsightsPaginator(p.EKS, &eks.ListInsightsInput{ClusterName: &p.HostedName}),
		func(page *eks.ListInsightsOutput) []ekstypes.InsightSummary { return page.Insights })
	if err != nil {
		return []string{"EKS's " + change + " insights could not be read: " + err.Error()}
	}
	for _, insight := range found {
		status := cloudkit.Deref(insight.InsightStatus)
		warning := fmt.Sprintf("EKS %s insight: %s: %s", change, cloudkit.Deref(insight.Name), cloudkit.Deref(status.Reason))
		switch {
		case insight.Category != category, component.Compare(cloudkit.Deref(insight.KubernetesVersion), p.Inputs.Kubernetes) > 0:
		case status.Status == ekstypes.InsightStatusValueError:
			warnings = append(warnings, warning+" It may refuse without --ignore-advice.")
		case status.Status == ekstypes.InsightStatusValueWarning:
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (p *controlPlane) find(ctx context.Context) (ekstypes.Cluster, bool, error) {
	found, err := describeCluster(ctx, p.Clients, p.HostedName)
	switch ours := p.cluster.isThisCluster(found); {
	case err != nil:
	case p.Inputs.Destroy && ours:
		return found, !p.cluster.attached(), nil
	case p.Inputs.Destroy:
	case found.Name != nil && !ours:
		err = errors.New("another EKS cluster has taken that name; `drover down` removes only what is drover's")
	case found.Name == nil && p.Placement().Server != "":
		err = errors.New("it has been deleted; `drover down` removes the remaining resources")
	case found.Status == ekstypes.ClusterStatusFailed, found.Status == ekstypes.ClusterStatusDeleting:
		issues := cloudkit.Map(cloudkit.Deref(found.Health).Issues, func(i ekstypes.ClusterIssue) string {
			return fmt.Sprintf(" (%s: %s)", i.Code, cloudkit.Deref(i.Message))
		})
		err = fmt.Errorf("it is %s%s; `drover down` removes the remaining resources", found.Status, strings.Join(issues, ""))
	default:
		return found, ours, cmp.Or(p.checkSecretsKey(found), p.checkServiceRole(found))
	}
	return ekstypes.Cluster{}, false, err
}

func (p *controlPlane) checkSecretsKey(c ekstypes.Cluster) error {
	for _, config := range c.EncryptionConfig {
		if wanted, current := p.File.EKS.SecretsKey, cloudkit.Deref(cloudkit.Deref(config.Provider).KeyArn); wanted != "" && wanted != current {
			return p.File.Problem("eks.secretsKey", "the cluster's Secrets are encrypted with %s, and that cannot change", current)
		}
	}
	return nil
}

// reachable loads the cluster, and reports whether what is inside it can be listed.
func (p *controlPlane) reachable(ctx context.Context) (bool, error) {
	found, _, err := p.resource.Get(ctx)
	return err == nil && usable(found), err
}

// listable is reachable for callers that do not need the cluster loaded. It saves a round trip, since every plan has read `live`.
func (p *controlPlane) listable(ctx context.Context) (bool, error) {
	known, err := p.cluster.live.Get(ctx)
	if err == nil && usable(known) && !p.Inputs.Destroy {
		return true, nil
	}
	return p.reachable(ctx)
}

// nodeSecurityGroup is the one that EKS creates. It and issuerURL need the cluster to be loaded.
func (p *controlPlane) nodeSecurityGroup() string {
	return cloudkit.Deref(cloudkit.Deref(p.resource.State().ResourcesVpcConfig).ClusterSecurityGroupId)
}

func (p *controlPlane) issuerURL() string {
	return withEndpoint(boot.Placement{}, p.resource.State()).Issuer
}

// findControllerResources searches only the cluster's VPC, and not at all if another cluster has taken its name,
// because on EKS the tags of controllers' resources have only that name.
func (p *controlPlane) findControllerResources(ctx context.Context) (none infra.ControllerResources, err error) {
	found, err := describeCluster(ctx, p.Clients, p.HostedName)
	if err := errors.Join(err, p.VPC.Load(ctx)); err != nil || found.Name != nil && !p.cluster.isThisCluster(found) {
		return none, err
	}
	return p.FindControllerResources(ctx, func(id string) bool { return id == cmp.Or(p.VPC.ID(), p.VPCID()) })
}

func (p *controlPlane) endpointAccess() *ekstypes.VpcConfigRequest {
	access := &ekstypes.VpcConfigRequest{EndpointPrivateAccess: new(true), EndpointPublicAccess: new(!p.File.API.Private)}
	if !p.File.API.Private {
		access.PublicAccessCidrs = slices.Sorted(slices.Values(infra.CIDRs(p.File.API.Allow)))
	}
	return access
}

func (p *controlPlane) logging() *ekstypes.Logging {
	logging := &ekstypes.Logging{}
	for _, enabled := range []bool{true, false} {
		types := cloudkit.Filter(ekstypes.LogType("").Values(), func(t ekstypes.LogType) bool {
			return slices.Contains(p.File.EKS.Logs, string(t)) == enabled
		})
		if len(types) > 0 {
			logging.ClusterLogging = append(logging.ClusterLogging, ekstypes.LogSetup{Enabled: &enabled, Types: types})
		}
	}
	return logging
}

func (p *controlPlane) tags() cloudkit.Tags {
	return cloudkit.Tags(p.File.Tags).With(cloudkit.Tags{awsapi.ClusterTag: p.ID, awsapi.NameTag: p.Name})
}

func (p *controlPlane) create(ctx context.Context) (none ekstypes.Cluster, err error) {
	key := p.File.EKS.SecretsKey
	if key == "" {
		key, err = p.Bucket.KeyARN.Get(ctx)
		if err != nil {
			return none, fmt.Errorf("setting up its KMS key: %w", err)
		}
	}
	if p.OwnsVPC() {
		// Nodes need these to resolve the API's private address, and their own names.
		if err := p.EnableDNSHostnames(ctx); err != nil {
			return none, err
		}
	}
	if err := p.createLogGroup(ctx); err != nil {
		return none, err
	}
	network := p.endpointAccess()
	network.SubnetIds, network.SecurityGroupIds = p.SubnetIDs(false), p.securityGroups.IDs(controlPlaneGroup)
	in := &eks.CreateClusterInput{
		Name: &p.HostedName, Version: &p.Inputs.Kubernetes, RoleArn: new(p.clusterRoleARN()),
		ResourcesVpcConfig: network, Logging: p.logging(), Tags: p.tags(),
		AccessConfig: &ekstypes.CreateAccessConfigRequest{
			AuthenticationMode: ekstypes.AuthenticationModeApi, BootstrapClusterCreatorAdminPermissions: new(true),
		},
		EncryptionConfig:        []ekstypes.EncryptionConfig{{Resources: []string{"secrets"}, Provider: &ekstypes.Provider{KeyArn: &key}}},
		KubernetesNetworkConfig: &ekstypes.KubernetesNetworkConfigRequest{ServiceIpv4Cidr: new(p.File.Network.Services.String())},
		// drover installs them as EKS add-ons, which can be upgraded.
		BootstrapSelfManagedAddons: new(false),
	}
	if err := retryCreate(ctx, func() error { return cloudkit.Err(p.EKS.CreateCluster(ctx, in)) }); err != nil {
		return none, err
	}
	return p.waitUntilActive(ctx)
}

// retryCreate repeats a call that names a role, a subnet or a key which may be too new for EKS. It ignores
// the error for something that exists already.
func retryCreate(ctx context.Context, create func() error) error {
	return awsapi.IgnoreCodes(awsapi.RetryIf(ctx, func(err error) bool {
		return awsapi.HasCode(err, "InvalidParameterException", "InvalidRequestException") && awsapi.HasMessage(err, "role", "principal", "does not exist")
	}, create), codeInUse)
}

// waitUntilActive also updates the state that dependent resources see.
func (p *controlPlane) waitUntilActive(ctx context.Context) (found ekstypes.Cluster, err error) {
	err = awsapi.Wait(ctx, updateTimeout, func() (_ string, err error) {
		found, _, err = p.find(ctx)
		if found.Status == ekstypes.ClusterStatusActive {
			return "", err
		}
		return "it is " + cmp.Or(string(found.Status), "not listed"), err
	})
	if err == nil {
		p.resource.SetState(found)
		p.cluster.live.Set(found)
	}
	return found, err
}

func (p *controlPlane) needsUpgrade(c ekstypes.Cluster) bool {
	return !p.cluster.attached() && component.Compare(cloudkit.Deref(c.Version), p.Inputs.Kubernetes) < 0
}

func (p *controlPlane) accessDiffers(c ekstypes.Cluster) bool {
	current, wanted := cloudkit.Deref(c.ResourcesVpcConfig), p.endpointAccess()
	if !current.EndpointPrivateAccess || current.EndpointPublicAccess != *wanted.EndpointPublicAccess {
		return true
	}
	return current.EndpointPublicAccess && !cloudkit.SameItems(current.PublicAccessCidrs, wanted.PublicAccessCidrs)
}

func (p *controlPlane) loggingDiffers(c ekstypes.Cluster) bool {
	return !cloudkit.SameItems(enabledLogs(c), p.File.EKS.Logs)
}

// startUpdate asks EKS for an update. It returns nil if there is none to wait for.
type startUpdate func(context.Context) (*ekstypes.Update, error)

// fixes has an update for each setting, because EKS takes one at a time.
func (p *controlPlane) fixes(c ekstypes.Cluster) []cloudkit.Fix {
	if p.cluster.attached() {
		return nil
	}
	wait := func(ctx context.Context) error { return cloudkit.Err(p.waitUntilActive(ctx)) }
	update := func(needed func(ekstypes.Cluster) bool, reason string, start startUpdate) []cloudkit.Fix {
		return cloudkit.FixIf(needed(c), reason, func(ctx context.Context) error {
			// An interrupted run may have started it.
			if now, err := p.waitUntilActive(ctx); err != nil || !needed(now) {
				return err
			}
			if err := p.update(ctx, eks.DescribeUpdateInput{}, start); err != nil {
				return err
			}
			return wait(ctx)
		})
	}
	configure := func(access *ekstypes.VpcConfigRequest, logging *ekstypes.Logging) startUpdate {
		return func(ctx context.Context) (*ekstypes.Update, error) {
			in := &eks.UpdateClusterConfigInput{Name: &p.HostedName, ResourcesVpcConfig: access, Logging: logging}
			out, err := p.EKS.UpdateClusterConfig(ctx, in)
			return cloudkit.Deref(out).Update, err
		}
	}
	setLogging := func(ctx context.Context) (*ekstypes.Update, error) {
		if err := p.createLogGroup(ctx); err != nil {
			return nil, err
		}
		return configure(nil, p.logging())(ctx)
	}
	upgrade := func(ctx context.Context) (*ekstypes.Update, error) {
		in := &eks.UpdateClusterVersionInput{Name: &p.HostedName, Version: &p.Inputs.Kubernetes, Force: p.Inputs.IgnoreAdvice}
		out, err := p.EKS.UpdateClusterVersion(ctx, in)
		return cloudkit.Deref(out).Update, err
	}
	access := "api: private"
	if !p.File.API.Private {
		access = "api: allow " + strings.Join(p.endpointAccess().PublicAccessCidrs, ", ")
	}
	return slices.Concat(cloudkit.FixIf(!usable(c), "wait for it", wait),
		update(p.accessDiffers, access, configure(p.endpointAccess(), nil)),
		update(p.loggingDiffers, "logs: "+cmp.Or(strings.Join(p.File.EKS.Logs, ", "), "none"), setLogging),
		update(p.needsUpgrade, fmt.Sprintf("kubernetes: %s → %s, before add-ons and pools", cloudkit.Deref(c.Version), p.Inputs.Kubernetes), upgrade),
		p.tagFixes(c.Arn, p.tags(), c.Tags))
}

// update starts one once no other is in progress, and waits for it. subject names the add-on or node group, if any.
func (p *controlPlane) update(ctx context.Context, subject eks.DescribeUpdateInput, start startUpdate) error {
	whileBusy := cloudkit.Retry.WithTimeout(updateTimeout).If(func(err error) bool { return awsapi.HasCode(err, codeInUse) })
	started, err := retry.Value(ctx, whileBusy, func() (*ekstypes.Update, error) { return start(ctx) })
	if err != nil || cloudkit.Deref(started).Id == nil {
		return err
	}
	subject.Name, subject.UpdateId = &p.HostedName, started.Id
	return awsapi.Wait(ctx, updateTimeout, func() (string, error) {
		out, err := p.EKS.DescribeUpdate(ctx, &subject)
		switch now := cloudkit.Deref(cloudkit.Deref(out).Update); {
		case err != nil, now.Status == ekstypes.UpdateStatusSuccessful:
			return "", err
		case now.Status == ekstypes.UpdateStatusInProgress:
			return "update " + *started.Id + " is in progress", nil
		default:
			return "", errors.New(updateFailure(now))
		}
	})
}

func updateFailure(u ekstypes.Update) string {
	text := fmt.Sprintf("update %s is %s", cloudkit.Deref(u.Id), u.Status)
	for _, e := range u.Errors {
		text += strings.TrimSpace(fmt.Sprintf(": %s: %s %s", e.ErrorCode, cloudkit.Deref(e.ErrorMessage), strings.Join(e.ResourceIds, " ")))
	}
	return text
}

// tag and tagFixes are for any resource of EKS.
func (p *controlPlane) tag(ctx context.Context, arn *string, tags cloudkit.Tags) error {
	return cloudkit.Err(p.EKS.TagResource(ctx, &eks.TagResourceInput{ResourceArn: arn, Tags: tags}))
}

func (p *controlPlane) tagFixes(arn *string, wanted, current cloudkit.Tags) []cloudkit.Fix {
	set := func(ctx context.Context, tags cloudkit.Tags) error { return p.tag(ctx, arn, tags) }
	return p.TagFixes(wanted, current, set, func(ctx context.Context, keys []string) error {
		return cloudkit.Err(p.EKS.UntagResource(ctx, &eks.UntagResourceInput{ResourceArn: arn, TagKeys: keys}))
	})
}

// addRemovals adds a resource for what the file no longer has, which a plan shows by name.
func (p *controlPlane) addRemovals(kind string, list func(context.Context) ([]string, error),
	remove func(context.Context, string) error, needs ...cloudkit.Dependency,
) {
	infra.Add(p.Stack, cloudkit.Tasks(kind, "unused", func(ctx context.Context) ([]cloudkit.Fix, error) {
		names, err := list(ctx)
		return cloudkit.Map(names, func(name string) cloudkit.Fix {
			removed := []resource.Value{{Name: kind, Old: name, Access: kind == "access"}}
			return cloudkit.Fix{Reason: "remove " + name, Values: removed, Apply: func(ctx context.Context) error { return remove(ctx, name) }}
		}), err
	}), infra.Terraform[[]cloudkit.Fix]{Obsolete: true}, append(needs, p.resource)...)
}

func (p *controlPlane) delete(ctx context.Context, _ ekstypes.Cluster) error {
	return awsapi.Wait(ctx, updateTimeout, func() (string, error) {
		found, exists, err := p.find(ctx)
		if err != nil || !exists {
			return "", err
		}
		if found.Status != ekstypes.ClusterStatusDeleting {
			_, err = p.EKS.DeleteCluster(ctx, &eks.DeleteClusterInput{Name: &p.HostedName})
		}
		if awsapi.HasCode(err, codeInUse) && usable(found) && awsapi.HasMessage(err, "attached") {
			return "", fmt.Errorf("delete what others have added to it first: %w", err)
		}
		return "it is " + string(found.Status), awsapi.IgnoreNotFound(awsapi.IgnoreCodes(err, codeInUse))
	})
}

// nameRef is the cluster's name in an export.
func (p *controlPlane) nameRef(x *infra.Export) tf.Value {
	if p.cluster.attached() {
		return tf.String(p.HostedName)
	}
	return x.Declared("aws_eks_cluster", p.HostedName).Ref("name")
}

func (p *controlPlane) declare(x *infra.Export, current ekstypes.Cluster) {
	if p.cluster.attached() {
		return
	}
	key := p.declareSecretsKey(x, current)
	role, access := p.IAMName(clusterRole), p.endpointAccess()
	b := x.Resource("aws_eks_cluster", p.HostedName, cloudkit.Deref(current.Name)).Set("name", tf.String(p.HostedName)).
		Set("version", tf.String(p.Inputs.Kubernetes)).Set("role_arn", x.Ref(p.clusterRoleARN())).
		Set("enabled_cluster_log_types", tf.Strings(p.File.EKS.Logs)).Set("tags", tf.Map(p.tags())).DependsOn(p.roles.Attachments[role]...)
	b.Block("vpc_config").Set("subnet_ids", x.Refs(p.SubnetIDs(false))).Set("security_group_ids", x.Refs(p.securityGroups.IDs(controlPlaneGroup))).
		Set("endpoint_private_access", tf.Bool(*access.EndpointPrivateAccess)).Set("endpoint_public_access", tf.Bool(*access.EndpointPublicAccess)).
		Set("public_access_cidrs", tf.Strings(access.PublicAccessCidrs))
	b.Block("access_config").Set("authentication_mode", tf.String(ekstypes.AuthenticationModeApi)).
		Set("bootstrap_cluster_creator_admin_permissions", tf.Bool(true))
	b.Block("kubernetes_network_config").Set("service_ipv4_cidr", tf.String(p.File.Network.Services.String()))
	b.Block("encryption_config").Set("resources", tf.Strings([]string{"secrets"})).Block("provider").Set("key_arn", key)
	b.Ignore("bootstrap_self_managed_addons", "access_config[0].bootstrap_cluster_creator_admin_permissions").
		Comment("EKS does not report these, and a difference would replace the cluster.")
	infra.AssumeExists(p.resource, ekstypes.Cluster{
		ResourcesVpcConfig: &ekstypes.VpcConfigResponse{ClusterSecurityGroupId: new("security group of EKS")},
		Identity:           &ekstypes.Identity{Oidc: &ekstypes.OIDC{Issuer: new("https://issuer of EKS")}},
	})
	x.References[p.nodeSecurityGroup()] = b.Ref("vpc_config[0].cluster_security_group_id")
	x.References[p.issuerURL()] = b.Ref("identity[0].oidc[0].issuer")
	x.References[p.EKSClusterARN()] = b.Ref("arn")
	// A cluster that is still being created lacks some of those ids.
	delete(x.References, "")
}

// declareSecretsKey returns the ARN of the file's key or the store's. A cluster that Terraform creates comes
// before the store, and so has a key of its own.
func (p *controlPlane) declareSecretsKey(x *infra.Export, current ekstypes.Cluster) tf.Value {
	description := "drover: the Secrets of " + p.HostedName + " (" + p.ID + ")"
	arn, id := p.File.EKS.SecretsKey, ""
	for _, config := range current.EncryptionConfig {
		arn = cloudkit.Deref(cloudkit.Deref(config.Provider).KeyArn)
		// A key that an export created stays in it even if the file names it, or the apply would delete it.
		key, err := p.Bucket.DescribeKey(x.Ctx, arn)
		if p.File.EKS.SecretsKey == "" || !errors.Is(err, nodegroup.ErrDenied) {
			x.Fail(err)
		}
		id = infra.ImportID(cloudkit.Deref(cloudkit.Deref(key).Description) == description, cloudkit.Deref(cloudkit.Deref(key).KeyId))
	}
	if arn != "" && id == "" {
		return tf.String(arn)
	}
	return x.Resource("aws_kms_key", "secrets", id).Set("description", tf.String(description)).
		Set("enable_key_rotation", tf.Bool(true)).Set("tags", tf.Map(p.TagsFor("secrets"))).Ref("arn")
}
