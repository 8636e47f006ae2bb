package eks

import (
	"maps"
	"path"
	"slices"
	"strings"

	ekstypes "github.com/aws/aws-sdk-go-v2/service/eks/types"

	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// This file has what a plan shows of the endpoint and the access entries.

func endpointSettings(public bool, ranges []string) []resource.Setting {
	if !public {
		return resource.Grants("api.endpoint", "private")
	}
	return append(resource.Grants("api.endpoint", "public and private"), resource.Grants("api.allow", ranges...)...)
}

func (p *controlPlane) settings(c ekstypes.Cluster) (current, wanted []resource.Setting) {
	if p.cluster.attached() {
		return nil, nil
	}
	if config := c.ResourcesVpcConfig; config != nil {
		current = endpointSettings(config.EndpointPublicAccess, config.PublicAccessCidrs)
	}
	access := p.endpointAccess()
	return current, endpointSettings(*access.EndpointPublicAccess, access.PublicAccessCidrs)
}

func policySettings(arn string, namespaces []string) []resource.Setting {
	scope := "every namespace"
	if len(namespaces) > 0 {
		scope = strings.Join(cloudkit.SortedSet(namespaces), ", ")
	}
	return resource.Grants("policy", path.Base(arn)+" in "+scope)
}

// settings leaves out a policy that the file cannot name, since that one stays.
func (u userAccess) settings(state userAccessState) (current, wanted []resource.Setting) {
	for _, policy := range state.policies {
		if arn := cloudkit.Deref(policy.PolicyArn); slices.Contains(slices.Collect(maps.Values(accessPolicies)), path.Base(arn)) {
			current = append(current, policySettings(arn, cloudkit.Deref(policy.AccessScope).Namespaces)...)
		}
	}
	if u.Policy != "" {
		wanted = policySettings(u.policyARN(), u.Namespaces)
	}
	return append(current, resource.Grants("groups", state.KubernetesGroups...)...), append(wanted, resource.Grants("groups", u.Groups...)...)
}
