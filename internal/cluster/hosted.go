package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"

	clientcmd "k8s.io/client-go/tools/clientcmd/api"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// This file has what differs when the cloud runs the control plane.

func (s *session) hosted() (provider.ManagedControlPlane, bool) {
	return s.site.Managed, s.site.Managed != nil
}

func (s *session) isHosted() bool {
	_, is := s.hosted()
	return is
}

// checkOwnPlane refuses the commands that need drover's keys or agents.
func (c *Cluster) checkOwnPlane() error {
	if c.File.Hosted() {
		return fmt.Errorf("this command does not apply on %s, where the cloud has the control plane, its data and its keys", c.File.Target())
	}
	return nil
}

func (s *session) hostedKubeconfig(hosted provider.ManagedControlPlane, server string) (clientcmd.Config, error) {
	if s.record.Server == "" {
		return clientcmd.Config{}, fmt.Errorf("cluster %s has no API yet; `drover up` finishes creating it", s.record.Name)
	}
	// By name where that finds it, since a package manager may move the program.
	program := "drover"
	if _, err := exec.LookPath(program); err != nil {
		if program, err = os.Executable(); err != nil {
			return clientcmd.Config{}, err
		}
	}
	plugin := &clientcmd.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1", Command: program, Args: hosted.TokenCommand(), InteractiveMode: clientcmd.NeverExecInteractiveMode,
	}
	config := kube.Kubeconfig("drover-"+s.record.Name, cmp.Or(server, s.record.Server), s.record.Hosting.CACertificate, clientcmd.AuthInfo{Exec: plugin})
	if own, err := url.Parse(s.record.Server); err == nil && server != "" {
		config.Clusters[config.CurrentContext].TLSServerName = own.Hostname()
	}
	return config, nil
}

// hostedVersion is the one that a pool should run, or with "" the cluster.
func (s *session) hostedVersion(pool string) string {
	own := s.File.Pools[pool].Kubernetes
	asked := cmp.Or(own, s.File.Kubernetes)
	if !s.plane.HasPatches {
		asked = component.Series(asked)
	}
	// A minor version is pinned to the patch that is there, or else to the newest.
	var candidates []string
	if own != "" {
		for _, known := range s.knownRevisions(pool) {
			candidates = append(candidates, known.Versions.Kubernetes)
		}
		candidates = append(candidates, s.hostedVersion(""))
	}
	if component.Compare(s.plane.Running, s.record.Versions.Kubernetes) < 0 {
		// An upgrade that was only asked for can be taken back.
		candidates = append(candidates, s.plane.Running)
	}
	candidates = append(candidates, s.record.Versions.Kubernetes, s.plane.Running, s.plane.Default)
	for _, offered := range slices.Backward(s.plane.Offered) {
		candidates = append(candidates, offered)
	}
	for _, version := range candidates {
		if satisfies(version, asked) {
			return version
		}
	}
	return asked
}

// consultHost finds each pool's line of images, and pins one of any line that is new.
func (s *session) consultHost(ctx context.Context, hosted provider.ManagedControlPlane) (err error) {
	if s.plane, err = hosted.Versions(ctx); err != nil {
		return err
	}
	c := &s.catalogue
	c.lines, c.images = map[string]provider.ImageFamily{}, map[string]string{}
	maps.Copy(c.images, s.record.Images)
	for _, name := range slices.Sorted(maps.Keys(s.File.Pools)) {
		pool := s.File.Pools[name]
		line, err := hosted.ImageFamily(ctx, pool, s.hostedVersion(name))
		if c.lines[name] = line; err == nil && pool.Image == "" && line.Name != "" && c.images[line.Name] == "" {
			c.images[line.Name], err = s.site.Catalog.NewestImage(ctx, line.Name, "")
		}
		if err != nil {
			// There are no images for a version that the cloud does not offer, and that is the better message.
			return cmp.Or(s.checkOffered(), s.blame("pools."+name, err))
		}
	}
	return nil
}

func (s *session) checkOffered() error {
	want := s.hostedVersion("")
	if s.File.Attached() && s.plane.Running != "" && component.Compare(want, s.plane.Running) > 0 {
		return s.File.Problem("kubernetes", "the cluster runs Kubernetes %s, and drover does not upgrade one that it is attached to; its pools cannot run %s", s.plane.Running, want)
	}
	if slices.Contains(s.plane.Offered, want) || s.plane.Running != "" && component.Compare(want, s.plane.Running) <= 0 {
		return nil
	}
	return s.File.Problem("kubernetes", "%s does not offer Kubernetes %s; it has %s", s.File.Target(), want, strings.Join(s.plane.Offered, ", "))
}

// onHost completes a pool with its line.
func (s *session) onHost(p pool) pool {
	given, line := s.File.Pools[p.name], s.catalogue.lines[p.name]
	p.arch, p.traits.SetByKubelet, p.traits.RepairAfter = line.Arch, true, 0
	p.template.Image, p.template.MaxPods, p.template.PodsByType = cmp.Or(given.Image, s.catalogue.images[line.Name]), line.MaxPods, line.PodsByType
	if line.FixedTags {
		p.template.FixedTags, p.tags = p.tags, nil
	}
	return p.running(component.Versions{Kubernetes: s.hostedVersion(p.name)})
}

// hostedUserData has the pool's present labels and taints, since nothing in the cluster would apply them later.
func (w *work) hostedUserData(hosted provider.ManagedControlPlane, pool string, traits boot.PoolSettings, stored Revision) (string, error) {
	t := stored.Template
	node := provider.ManagedNode{
		Pool: pool, MachineTemplate: t.MachineTemplate, Labels: traits.Labels, MaxPods: t.MaxPods, PodsByType: t.PodsByType,
		Kubelet: t.Kubelet, CloudInit: t.CloudInit, Agent: w.agents[stored.Arch].File,
	}
	for _, taint := range traits.Taints {
		node.Taints = append(node.Taints, spec.Taint(taint))
	}
	return hosted.UserData(node)
}

// attendedArchitectures are those that need an agent: of pools that run one, or could go back to one.
func (w *work) attendedArchitectures() (architectures []string) {
	for _, line := range w.catalogue.lines {
		if line.RunsAgent {
			architectures = append(architectures, line.Arch)
		}
	}
	for _, pool := range w.record.Pools {
		for _, revision := range pool.Revisions {
			if _, had := w.settings.Software[revision.Arch]; had {
				architectures = append(architectures, revision.Arch)
			}
		}
	}
	return architectures
}

func (w *work) upgradingHosted() bool {
	return w.plane.Running != "" && component.Compare(w.plane.Running, w.versions.Kubernetes) < 0
}

// planeVersion is what the control plane should run after this run. The cloud may have moved it on by itself.
func (w *work) planeVersion() string {
	if w.plane.Running == "" || w.upgradingHosted() && w.scope.Scope == roll.Everything {
		return w.versions.Kubernetes
	}
	return w.plane.Running
}

func (w *work) checkHosted(refuse refusal) {
	want, running := w.versions.Kubernetes, w.plane.Running
	switch ahead := minorOf(want) - minorOf(running); {
	case running == "":
	case ahead > 1:
		refuse("kubernetes", "the cluster runs Kubernetes %s, and cannot skip a minor version: run `drover up` with 1.%d first", running, minorOf(running)+1)
	case ahead < -spec.MaxSkew:
		refuse("kubernetes", "the control plane runs Kubernetes %s, and pools of %s are too far behind it", running, want)
	case component.Compare(want, running) < 0 && !satisfies(running, w.File.Kubernetes) && !w.File.Attached():
		refuse("kubernetes", "the cluster runs Kubernetes %s, which only goes forward, and not to %s: set it to %[1]s or later", running, want)
	}
}

func (w *work) warnOfHost() {
	if asked := w.File.Kubernetes; !w.plane.HasPatches && asked != component.Series(asked) {
		w.Warnings = append(w.Warnings, fmt.Sprintf("the cloud chooses the patch release, so kubernetes %s means %s", asked, component.Series(asked)))
	}
	if running := w.plane.Running; component.Compare(running, w.versions.Kubernetes) > 0 {
		w.Warnings = append(w.Warnings, fmt.Sprintf("the control plane runs Kubernetes %s; the pools stay at %s until the file says `kubernetes: %[1]s`", running, w.versions.Kubernetes))
	}
	for _, p := range w.pools {
		if warning := w.catalogue.lines[p.name].Warning; warning != "" {
			w.Warnings = append(w.Warnings, "pool "+p.name+": "+warning)
		}
	}
}

// drainAttached empties the pools before `down` destroys them, since their cluster lives on.
func (s *session) drainAttached(ctx context.Context) (err error) {
	hosted, _ := s.hosted()
	w := &work{session: s}
	if s.plane, err = hosted.Versions(ctx); err != nil || s.plane.Running == "" {
		return err
	}
	if w.fleet, err = s.site.Nodes.List(ctx); err != nil || len(liveMachines(w.fleet)) == 0 {
		return err
	}
	if err := s.watch(ctx); err != nil {
		return err
	}
	if err := s.kubernetes().APIError; err != nil {
		return fmt.Errorf("the API does not answer: %w", err)
	}
	for _, group := range w.fleet.Groups {
		w.pools = append(w.pools, w.deletedPool(group.Name, group))
	}
	return w.runEngine(ctx, w.pools)
}
