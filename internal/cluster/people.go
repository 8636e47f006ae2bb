package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/people"
)

// Grant certifies a person's key for life. It needs only the store, so it works while the API is down.
func (c *Cluster) Grant(ctx context.Context, request people.Request, life time.Duration) (people.Grant, error) {
	if err := c.checkOwnPlane(); err != nil {
		return people.Grant{}, err
	}
	s, err := c.open(ctx)
	if err != nil {
		return people.Grant{}, err
	}
	// A person asks for the administrators' group by its first name, whatever has been revoked since.
	request.Groups = slices.Clone(request.Groups)
	i := slices.Index(request.Groups, kube.AdminGroup)
	if i >= 0 {
		request.Groups[i] = people.AdminGroup(s.keys)
	}
	return request.Sign(s.record.Name, s.publicServer(), s.keys.Kubernetes, life)
}
