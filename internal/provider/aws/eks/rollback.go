package eks

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/aws/infra"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// rollbackWindow starts when an upgrade ends. EKS reports only when one started, so drover counts from then.
const rollbackWindow = 7 * 24 * time.Hour

// findRollback applies EKS's conditions now, because EKS itself would only once every node had gone back.
func (c *Cluster) findRollback(ctx context.Context, found ekstypes.Cluster, offered []ekstypes.ClusterVersionInformation,
) (none provider.Rollback, _ error) {
	running, wanted := cloudkit.Deref(found.Version), component.Series(c.File.Kubernetes)
	if c.attached() || c.File.Kubernetes == "" || component.Compare(wanted, running) >= 0 {
		return none, nil
	}
	refuse := func(format string, args ...any) (provider.Rollback, error) {
		return provider.Rollback{Obstacle: fmt.Sprintf(format, args...)}, nil
	}
	target, isOffered := cloudkit.First(offered, func(v ekstypes.ClusterVersionInformation) bool {
		return cloudkit.Deref(v.ClusterVersion) == wanted && v.VersionStatus != ekstypes.VersionStatusUnsupported
	})
	standardOnly := cloudkit.Deref(found.UpgradePolicy).SupportType == ekstypes.SupportTypeStandard
	switch {
	case minorOf(running)-minorOf(wanted) > 1:
		return refuse("EKS goes back only one minor version")
	case c.File.External():
		return refuse("Terraform owns the cluster, and may replace one whose version goes down")
	case !isOffered:
		return refuse("EKS no longer supports %s", wanted)
	case target.VersionStatus == ekstypes.VersionStatusExtendedSupport && standardOnly:
		return refuse("%s is in extended support, and the cluster's upgrade policy is STANDARD", wanted)
	}
	last, err := c.lastVersionUpdate(ctx)
	until := cloudkit.Deref(last.CreatedAt).Add(rollbackWindow)
	switch {
	case err != nil:
		return none, fmt.Errorf("looking up the cluster's last upgrade: %w", err)
	case last.Id == nil:
		return refuse("EKS only undoes an upgrade, and the cluster has had none")
	case last.Type == ekstypes.UpdateTypeVersionRollback:
		return refuse("EKS only undoes the last upgrade, and that has been done")
	case time.Now().After(until):
		return refuse("EKS allows that for 7 days after an upgrade, which was on %s", last.CreatedAt.UTC().Format(time.DateOnly))
	}
	return provider.Rollback{Until: until}, nil
}

// minorOf takes a version of Kubernetes or of an add-on.
func minorOf(version string) (minor int) {
	_, rest, _ := strings.Cut(version, ".")
	_, _ = fmt.Sscanf(rest, "%d", &minor) // anything else has none
	return minor
}

// lastVersionUpdate is the last that succeeded, or zero.
func (c *Cluster) lastVersionUpdate(ctx context.Context) (last ekstypes.Update, _ error) {
	ids, err := awsapi.AllPages(ctx, eks.NewListUpdatesPaginator(c.EKS, &eks.ListUpdatesInput{Name: &c.HostedName}),
		func(page *eks.ListUpdatesOutput) []string { return page.UpdateIds })
	if err != nil {
		return last, err
	}
	updates := make([]ekstypes.Update, len(ids))
	err = cloudkit.ForEachLimit(8, ids, func(id string) error {
		out, err := c.EKS.DescribeUpdate(ctx, &eks.DescribeUpdateInput{Name: &c.HostedName, UpdateId: &id})
		updates[slices.Index(ids, id)] = cloudkit.Deref(cloudkit.Deref(out).Update)
		return err
	})
	for _, u := range updates {
		ofVersion := u.Type == ekstypes.UpdateTypeVersionUpdate || u.Type == ekstypes.UpdateTypeVersionRollback
		if ofVersion && u.Status == ekstypes.UpdateStatusSuccessful && cloudkit.Deref(u.CreatedAt).After(cloudkit.Deref(last.CreatedAt)) {
			last = u
		}
	}
	return last, err
}

// addRollback is a resource of its own because it comes after the add-ons, which need the cluster.
func (p *controlPlane) addRollback(addons cloudkit.Dependencies) {
	if !p.Inputs.RollBackControlPlane {
		return
	}
	infra.Add(p.Stack, &cloudkit.Resource[ekstypes.Cluster]{
		Description: resource.Description{Kind: "EKS version", Name: p.HostedName, Goal: p.Inputs.RollBackTo},
		Wanted:      true, Find: p.resource.Get,
		Fixes: func(c ekstypes.Cluster) []cloudkit.Fix {
			reason := fmt.Sprintf("kubernetes: %s → %s, after add-ons and pools", cloudkit.Deref(c.Version), p.Inputs.RollBackTo)
			return cloudkit.FixIf(cloudkit.Deref(c.Version) != p.Inputs.RollBackTo, reason, p.rollBack)
		},
	}, infra.Terraform[ekstypes.Cluster]{NotExported: true}, p.resource, addons)
}

func (p *controlPlane) rollBack(ctx context.Context) error {
	// An interrupted run may have started it.
	if now, err := p.waitUntilActive(ctx); err != nil || cloudkit.Deref(now.Version) == p.Inputs.RollBackTo {
		return err
	}
	if err := p.waitForNewerNodes(ctx); err != nil {
		return err
	}
	err := p.update(ctx, eks.DescribeUpdateInput{}, func(ctx context.Context) (*ekstypes.Update, error) {
		in := &eks.UpdateClusterVersionInput{Name: &p.HostedName, Version: &p.Inputs.RollBackTo, Force: p.Inputs.IgnoreAdvice}
		out, err := p.EKS.UpdateClusterVersion(ctx, in)
		return cloudkit.Deref(out).Update, err
	})
	if err != nil {
		return err
	}
	return cloudkit.Err(p.waitUntilActive(ctx))
}

// newerNodesProblem takes the number of nodes, and the name of one.
const newerNodesProblem = "%d nodes would be newer than the control plane, such as %s; replace them first, or go ahead with --ignore-advice"

// waitForNewerNodes waits because the Nodes of machines that have just been terminated may still be listed.
func (p *controlPlane) waitForNewerNodes(ctx context.Context) error {
	if p.Inputs.IgnoreAdvice {
		return nil
	}
	return awsapi.Wait(ctx, awsapi.PropagationTimeout, func() (string, error) {
		var newer []string
		err := p.retryAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (err error) {
			newer, err = nodesNewerThan(ctx, client, p.Inputs.RollBackTo, "")
			return err
		})
		if len(newer) == 0 {
			return "", err
		}
		return fmt.Sprintf(newerNodesProblem, len(newer), newer[0]), nil
	})
}

// checkOtherNodes refuses a rollback that would stop, after every pool had gone back, at nodes such as Karpenter's and Fargate's.
func (p *controlPlane) checkOtherNodes(ctx context.Context) error {
	if p.Inputs.IgnoreAdvice {
		return nil
	}
	var newer []string
	// If the API does not answer, the plan says so anyway.
	_ = p.callAPI(ctx, func(ctx context.Context, client kubernetes.Interface) (err error) {
		newer, err = nodesNewerThan(ctx, client, p.Inputs.RollBackTo, "!"+kube.PoolLabel)
		return err
	})
	if len(newer) == 0 {
		return nil
	}
	return p.File.Problem("kubernetes", "drover rolls only its own pools, and "+newerNodesProblem, len(newer), newer[0])
}

func nodesNewerThan(ctx context.Context, client kubernetes.Interface, version, selector string) (names []string, err error) {
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: selector})
	for _, node := range cloudkit.Deref(nodes).Items {
		if minorOf(node.Status.NodeInfo.KubeletVersion) > minorOf(version) {
			names = append(names, node.Name)
		}
	}
	return names, err
}
