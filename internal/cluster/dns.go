package cluster

import (
	"context"

	"github.com/drover-project/drover/internal/kube/system"
)

// spreadDNS leaves CoreDNS's replicas on different nodes, once the pools are as they will stay.
// DNS works without that, so a failure does not stop the run.
func (w *work) spreadDNS(ctx context.Context) error {
	if w.isHosted() || w.options.NoWait || w.paused != nil {
		return nil
	}
	client, err := w.adminClient()
	if err != nil {
		return err
	}
	w.tolerate(system.SpreadDNS(ctx, client))
	return context.Cause(ctx)
}
