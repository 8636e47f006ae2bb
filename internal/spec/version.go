package spec

import (
	"strconv"
	"strings"

	"golang.org/x/mod/semver"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// MaxSkew is how many minor versions a pool may be older than its control plane.
const MaxSkew = 3

var (
	isKubernetesVersion = yamlpos.Pattern(`v?(0|[1-9]\d{0,3})(\.(0|[1-9]\d{0,3})){1,2}`)
	isFullVersion       = yamlpos.Pattern(`v?(0|[1-9]\d{0,3})(\.(0|[1-9]\d{0,3})){2}`)
)

func (k *Checker) checkVersions() {
	c := k.Cluster
	k.checkKubernetes(&c.Kubernetes, k.Root.Get("kubernetes"))
	if versions := k.Root.Get("versions"); k.Given(versions) {
		for _, e := range versions.Entries {
			k.Require(e, isFullVersion(e.Text), "the version of %s cannot be %s: write all three numbers, as x.y.z", e.Key, yamlpos.Quote(e.Text))
		}
	}
	v := &c.Versions
	for _, version := range []*string{&v.Etcd, &v.Containerd, &v.Runc, &v.CNIPlugins, &v.CoreDNS} {
		*version = strings.TrimPrefix(*version, "v")
	}
}

// checkKubernetes checks the version of the cluster or of a pool, and removes its "v".
func (k *Checker) checkKubernetes(version *string, e yamlpos.Entry) {
	if !k.Given(e) {
		return
	}
	*version = strings.TrimPrefix(*version, "v")
	k.CheckForm(e, isKubernetesVersion, "a version such as 1.34 or 1.34.3")
	if !k.Given(e) {
		return
	}
	// A cloud that runs the control plane says which versions it offers.
	minor := minorOf(*version)
	supported := k.provider.Has(ManagedControlPlane) || minor >= component.OldestMinor && minor <= component.NewestMinor
	k.Require(e, supported && strings.HasPrefix(*version, "1."),
		"kubernetes %s is an unsupported version: drover supports 1.%d to 1.%d", *version, component.OldestMinor, component.NewestMinor)
}

// checkPoolVersion checks a pool's version against the cluster's, as far as the file shows it: a
// patch that is left out is only known once it is pinned.
func (k *Checker) checkPoolVersion(p *Pool, e yamlpos.Entry) {
	c := k.Cluster
	if p.Kubernetes == "" {
		return
	}
	k.checkKubernetes(&p.Kubernetes, e)
	if !k.Given(e) || !k.Given(k.Root.Get("kubernetes")) {
		return
	}
	switch behind := minorOf(c.Kubernetes) - minorOf(p.Kubernetes); {
	case behind < 0, isFullVersion(c.Kubernetes) && semver.Compare("v"+p.Kubernetes, "v"+c.Kubernetes) > 0:
		k.Refuse(e, "a pool's kubernetes (%s) cannot be newer than the cluster's (%s)", p.Kubernetes, c.Kubernetes)
	case behind > MaxSkew:
		k.Refuse(e, "a pool's kubernetes (%s) can be at most %d minor versions older than the cluster's (%s): the oldest is 1.%d",
			p.Kubernetes, MaxSkew, c.Kubernetes, minorOf(c.Kubernetes)-MaxSkew)
	}
}

// minorOf returns the second number of a well-formed version.
func minorOf(version string) int {
	minor, _ := strconv.Atoi(strings.Split(version, ".")[1])
	return minor
}
