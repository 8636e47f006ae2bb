package cluster

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

// catalogue is what a cloud has said of machine types and images. What the record knows is not
// asked again, so a newly published image changes nothing.
type catalogue struct {
	file *spec.Cluster
	// usual is the architecture of a target that offers no choice.
	usual string
	// byGroup has the architectures of servers, which are not chosen but found.
	byGroup map[string]string
	// architectures are by choiceOf. images are by architecture, or on a hosted cluster by line.
	architectures, images map[string]string
	bastion               Revision
	// lines are by pool, on a hosted cluster.
	lines map[string]provider.ImageFamily
}

// choiceOf names what an architecture follows from.
func (c catalogue) choiceOf(instance spec.Instance) string {
	return strings.Join(append(c.file.MachineTypes(instance), instance.Image), " ")
}

// resolve fills in the image, and returns the architecture.
func (c catalogue) resolve(instance spec.Instance) (spec.Instance, string) {
	arch, chosen := c.architectures[c.choiceOf(instance)]
	if !chosen {
		return instance, c.usual
	}
	if instance.Image == "" {
		instance.Image = c.images[arch]
	}
	return instance, arch
}

// instances lists the file's machines, by their path in it.
func instances(file *spec.Cluster, bastion *provider.Bastion) map[string]spec.Instance {
	all := map[string]spec.Instance{"controlPlane": file.ControlPlane.Instance}
	if file.Etcd != nil {
		all["etcd"] = file.Etcd.Instance
	}
	if bastion != nil {
		all[bastion.Path] = bastion.Instance
	}
	for name, pool := range file.Pools {
		all["pools."+name] = pool.Instance
	}
	return all
}

func (s *session) consultCatalogue(ctx context.Context) error {
	c := &s.catalogue
	*c = catalogue{file: s.File, usual: s.record.Arch}
	if hosted, is := s.hosted(); is {
		return s.consultHost(ctx, hosted)
	}
	if s.site.Architectures != nil {
		var err error
		c.byGroup, err = s.site.Architectures(ctx)
		return err
	}
	if s.site.Catalog == nil {
		return nil
	}
	c.architectures, c.images = map[string]string{}, map[string]string{}
	maps.Copy(c.images, s.record.Images)
	known := []Revision{s.record.Bastion}
	for _, pool := range s.record.Pools {
		known = slices.AppendSeq(known, maps.Values(pool.Revisions))
	}
	for _, revision := range known {
		instance := revision.Template.Instance
		c.architectures[c.choiceOf(instance)] = revision.Arch
		instance.Image = ""
		c.architectures[c.choiceOf(instance)] = revision.Arch
	}

	wanted := instances(s.File, s.site.Bastion)
	unknown := map[string]string{}
	for _, path := range slices.Sorted(maps.Keys(wanted)) {
		if choice := c.choiceOf(wanted[path]); c.architectures[choice] == "" && unknown[choice] == "" {
			unknown[choice] = path
		}
	}
	var mu sync.Mutex
	var asking errgroup.Group
	asking.SetLimit(parallel)
	for choice, path := range unknown {
		asking.Go(func() error {
			arch, err := s.site.Catalog.Architecture(ctx, wanted[path])
			mu.Lock()
			defer mu.Unlock()
			c.architectures[choice] = arch
			return s.blame(path, err)
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	for path, instance := range wanted {
		if arch := c.architectures[c.choiceOf(instance)]; instance.Image == "" && c.images[arch] == "" {
			image, err := s.site.Catalog.NewestImage(ctx, arch, "")
			if c.images[arch] = image; err != nil {
				return s.blame(path, err)
			}
		}
	}
	if s.site.Bastion != nil {
		c.bastion.Template.Instance, c.bastion.Arch = c.resolve(wanted[s.site.Bastion.Path])
	}
	if !s.exists() {
		_, s.record.Arch = c.resolve(wanted["controlPlane"])
	}
	return nil
}

// blame places a cloud's refusal of something in the file.
func (s *session) blame(path string, err error) error {
	return provider.Positioned(s.File, path, err)
}
