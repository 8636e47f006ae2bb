package kubeadm

import (
	"fmt"

	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
)

// This file has what a plan shows of the public endpoints. None of it changes once they exist.

func (b loadBalancer) settings(loadBalancerState) (current, wanted []resource.Setting) {
	if !b.internetFacing {
		return nil, nil
	}
	ports := resource.Grants("public address", cloudkit.Map(b.listeners, func(l listener) string { return fmt.Sprint("tcp ", l.port) })...)
	return ports, ports
}

func (i issuer) settings(issuerState) (current, wanted []resource.Setting) {
	policy := resource.Grants("bucket policy", iampolicy.Sentences(i.policy().String())...)
	return policy, policy
}
