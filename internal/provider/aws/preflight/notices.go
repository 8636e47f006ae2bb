package preflight

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/eks"
	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// supportNotice is how long before the end of standard support the warnings start.
const supportNotice = 60 * 24 * time.Hour

// WithNotices adds the warnings that come with time, and not with a change, to a cluster's resources.
func (c Cluster) WithNotices(resources func(provider.InfraInputs) *resource.Graph) func(provider.InfraInputs) *resource.Graph {
	return func(inputs provider.InfraInputs) *resource.Graph {
		graph := resources(inputs)
		graph.Warn(func(ctx context.Context) []string { return c.notices(ctx, inputs) })
		return graph
	}
}

func (c Cluster) notices(ctx context.Context, inputs provider.InfraInputs) []string {
	inUse := map[string]string{string(nodegroup.Bastion): inputs.BastionImage}
	maps.Copy(inUse, inputs.Images)
	ctx, cancel := context.WithTimeout(ctx, noticeTimeout)
	defer cancel()
	var images, support []string
	var running sync.WaitGroup
	start := func(subject string, warnings *[]string, find func() ([]string, error)) {
		running.Go(func() {
			found, err := find()
			if err != nil {
				found = []string{couldNotCheck(subject, err)}
			}
			*warnings = found
		})
	}
	start("that the images still exist", &images, func() ([]string, error) { return c.goneImages(ctx, inUse) })
	start("EKS's support of the version", &support, func() ([]string, error) { return c.endingSupport(ctx, inputs.Kubernetes) })
	running.Wait()
	return slices.Concat(images, support)
}

// describeVersion returns the zero value for a version that is empty, or that EKS does not list.
func describeVersion(ctx context.Context, clients *awsapi.Clients, version string) (info ekstypes.ClusterVersionInformation, _ error) {
	if version == "" {
		return info, nil
	}
	out, err := clients.EKS.DescribeClusterVersions(ctx, &eks.DescribeClusterVersionsInput{ClusterVersions: []string{version}})
	info, _ = cloudkit.First(cloudkit.Deref(out).ClusterVersions, func(v ekstypes.ClusterVersionInformation) bool {
		return cloudkit.Deref(v.ClusterVersion) == version
	})
	return info, err
}

func inExtendedSupport(info ekstypes.ClusterVersionInformation) bool {
	return info.VersionStatus == ekstypes.VersionStatusExtendedSupport
}

func (c Cluster) endingSupport(ctx context.Context, version string) ([]string, error) {
	info, err := describeVersion(ctx, c.Clients, version)
	end := cloudkit.Deref(info.EndOfStandardSupportDate)
	endsSoon := !end.IsZero() && time.Until(end) <= supportNotice
	if !endsSoon && !inExtendedSupport(info) {
		return nil, err
	}
	remedy := "set a newer `kubernetes`"
	if c.File.Attached() {
		remedy = "have its owner upgrade " + c.HostedName
	}
	if !inExtendedSupport(info) {
		return []string{fmt.Sprintf("EKS's standard support of Kubernetes %s ends on %s. Extended support then costs six times as much, "+
			"or EKS upgrades the control plane if its upgrade policy says so: %s", version, end.UTC().Format(time.DateOnly), remedy)}, nil
	}
	until := ""
	if last := info.EndOfExtendedSupportDate; last != nil {
		until = ", until EKS upgrades it after " + last.UTC().Format(time.DateOnly)
	}
	return []string{fmt.Sprintf("Kubernetes %s is in EKS's extended support, in which the control plane costs six times as much%s: %s",
		version, until, remedy)}, nil
}
