package remote

import (
	"context"

	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
)

// MayHaveBooted also reads the console, because a cloud's listing takes any old machine to have booted.
func MayHaveBooted(ctx context.Context, nodes nodegroup.Driver, m nodegroup.Machine) bool {
	if !m.Boot.Done || nodes.Console == nil {
		return m.Boot.Done
	}
	console, err := nodes.Console(ctx, m.ID)
	return err != nil || !boot.NeverBooted(console)
}
