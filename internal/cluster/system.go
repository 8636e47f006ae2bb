package cluster

import (
	"context"

	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/kube/system"
)

// updateSystem brings the system's workloads in line with the file, once the control plane is. A
// new cluster's are created by its first machine.
func (w *work) updateSystem(ctx context.Context) error {
	if w.isHosted() {
		return nil
	}
	if settings := w.systemSettings(); !w.upgrading() && settings.System() != w.settings.System() {
		if err := w.save(ctx, func(r *Record) { r.SystemStale = true }); err != nil {
			return err
		}
		if err := w.writeSettings(ctx, settings); err != nil {
			return err
		}
	}
	if !w.record.SystemStale || w.options.NoWait {
		return nil
	}
	return w.step("system workloads", "update", func() error {
		if err := w.awaitAPI(ctx); err != nil {
			return err
		}
		// Nodes must have the images before they are asked to run them.
		w.tolerate(w.syncImages(ctx))
		config, err := w.adminConfig()
		if err != nil {
			return err
		}
		if err := system.Apply(ctx, config, w.settings.System()); err != nil {
			return err
		}
		client, err := kube.Connect(config)
		if err == nil && w.site.Features.CloudController && !w.File.Facts().CloudController {
			err = system.RemoveCloudController(ctx, client)
		}
		if err != nil {
			return err
		}
		w.tolerate(system.WaitForKubeProxy(ctx, client))
		return w.save(ctx, func(r *Record) { r.SystemStale = false })
	})
}

// dnsTrouble is none where there is nowhere for DNS to run, or it is someone else's.
func (s *session) dnsTrouble() string {
	if s.File.Attached() || s.isHosted() && len(s.kubernetes().Nodes) == 0 {
		return ""
	}
	return s.view.DNSProblem()
}
