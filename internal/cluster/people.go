package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/pki/usercert"
)

// Grant certifies a person's key for life. It needs only the store, so it works while the API is down.
func (c *Cluster) Grant(ctx context.Context, request usercert.Request, life time.Duration) (usercert.Grant, error) {
	if err := c.checkOwnPlane(); err != nil {
		return usercert.Grant{}, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return usercert.Grant{}, err
	}
	// A person asks for the administrators' group by its first name, whatever has been revoked since.
	request.Groups = slices.Clone(request.Groups)
	i := slices.Index(request.Groups, kube.AdminGroup)
	if i >= 0 {
		request.Groups[i] = usercert.AdminGroup(s.keys)
	}
	return request.Sign(s.record.Name, s.publicServer(), s.keys.Kubernetes, life)
}
