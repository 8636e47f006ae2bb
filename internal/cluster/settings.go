package cluster

import (
	"context"
	"slices"

	"github.com/drover-project/drover/internal/bundle"
	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/pki"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/store"
)

// agentSettings are the stored settings with all that may change at once.
func (w *work) agentSettings() boot.Settings {
	settings := w.settings
	settings.Name, settings.Placement, settings.DedicatedEtcd = w.record.Name, w.record.Placement, w.record.DedicatedEtcd
	settings.Pods, settings.Services, settings.AgentVersion = w.record.Pods, w.record.Services, component.DroverVersion()
	settings.NetworkPlugin = w.record.NetworkPlugin
	settings.EtcdQuota = w.File.ControlPlane.EtcdQuotaBytes()
	settings.Software = map[string]boot.Software{}
	for arch, agent := range w.agents {
		software, known := w.settings.Software[arch]
		if !known {
			software = withImages(software, w.manifests[arch])
		}
		software.Agent = agent.File
		settings.Software[arch] = software
	}
	settings.Backup = w.File.Backup
	if !w.exists() {
		settings = w.withTraits(settings)
	}
	return settings
}

// systemSettings also have the system's workloads, which must not get ahead of the control plane.
func (w *work) systemSettings() boot.Settings {
	settings := w.agentSettings()
	if w.isHosted() {
		return settings
	}
	settings.UpstreamDNS = w.site.BootAccess().UpstreamDNS
	for arch, manifest := range w.manifests {
		settings.Software[arch] = withImages(settings.Software[arch], manifest)
	}
	return settings
}

func withImages(software boot.Software, manifest bundle.Manifest) boot.Software {
	software.Proxy, _ = manifest.Find(bundle.Image, "kube-proxy")
	software.DNS, _ = manifest.Find(bundle.Image, "coredns")
	software.CloudController, _ = manifest.Find(bundle.Image, bundle.CloudController)
	return software
}

// writeRecords stores the keys, the settings and the record, each only after what it relies on.
func (w *work) writeRecords(ctx context.Context) error {
	if !w.exists() {
		if err := w.found(ctx); err != nil {
			return err
		}
	}
	pools := w.allPools()
	err := w.save(ctx, func(r *Record) {
		r.Drover, r.Versions, r.Overrides, r.Bundles = component.DroverVersion(), w.versions, w.File.Versions, map[string]string{}
		for arch := range w.agents {
			if sum := w.bundles[flavour{w.versions, arch}]; sum != "" {
				r.Bundles[arch] = sum
			}
		}
		r.Images, r.Bastion, r.TagKeys = w.catalogue.images, w.catalogue.bastion, w.tagKeys(r.TagKeys)
		// Another drover may have other manifests.
		r.SystemStale = r.SystemStale || w.agentsDiffer() && !w.isHosted()
		for _, p := range pools {
			r.editPool(p.name, func(stored *PoolRecord) {
				revision, known := stored.Revisions[p.revision]
				if !known {
					revision = Revision{Template: p.template, Versions: p.versions, Arch: p.arch, Bundle: w.bundles[p.flavour()]}
				}
				overrides := w.File.Versions
				// Versions names the bundle, and so keeps the CoreDNS and dedicated etcd that it began with.
				if p.role == nodegroup.ControlPlane && revision.Versions.CoreDNS != p.versions.CoreDNS {
					overrides.CoreDNS = revision.Overrides.CoreDNS
				}
				if p.role == nodegroup.ControlPlane && revision.Versions.Etcd != p.versions.Etcd {
					overrides.Etcd = revision.Overrides.Etcd
				}
				revision.Overrides = overrides
				stored.Revisions[p.revision] = revision
				if p.role == nodegroup.Worker {
					stored.Roll = &p.roll
				}
				if group, _ := w.fleet.Group(p.name); w.File.External() && group.Strategy == nodegroup.Delegated && group.Revision == p.revision {
					// The cloud has rolled it for Terraform, so there is no canary to try, and no way back.
					stored.History = roll.History{Good: p.revision}
				}
				if p.retry {
					stored.Failed, stored.Cause = "", ""
				}
				if (len(w.forced) > 0 || w.options.Cancel) && slices.Contains(w.options.Pools, p.name) {
					stored.Forced = w.forced
				}
			})
		}
	})
	if err != nil {
		return err
	}
	return w.writeSettings(ctx, w.agentSettings())
}

// found writes what a new cluster's record relies on. No machine has seen any earlier attempt's keys.
func (w *work) found(ctx context.Context) error {
	if w.isHosted() {
		return w.writeSettings(ctx, w.agentSettings())
	}
	if err := w.makeKeys(); err != nil {
		return err
	}
	if w.restore != nil {
		w.record.Restoring = &Restoring{Snapshot: w.restore.snapshot.Name}
	}
	if err := w.keys.Save(ctx, w.store); err != nil {
		return err
	}
	return w.writeSettings(ctx, w.systemSettings())
}

// makeKeys gives a new cluster its keys, unless it has them.
func (w *work) makeKeys() (err error) {
	switch {
	case w.record.Keys != pki.Public{}:
		return nil
	case w.restore != nil:
		w.keys = w.restore.archive.Keys
	default:
		if w.keys, err = pki.NewKeys(); err != nil {
			return err
		}
	}
	w.record.Keys, err = w.keys.Public()
	return err
}

func (w *work) writeSettings(ctx context.Context, settings boot.Settings) error {
	if len(differences(w.settings, settings)) == 0 && len(w.settings.Pools) == len(settings.Pools) {
		return nil
	}
	_, err := store.Write(ctx, w.store, store.SettingsKey, settings, store.Always)
	if err == nil {
		w.settings = settings
	}
	return err
}
