package component

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/mod/semver"
)

// Every active containerd release supports every Kubernetes release, so these do not vary by minor.
const (
	containerd = "2.4.3"
	runc       = "1.4.5"
	cniPlugins = "1.10.0"
)

// pins holds, by Kubernetes minor, a late patch of the etcd series that its kubeadm uses, and
// the pause tag that it expects.
var pins = map[int]struct{ etcd, coreDNS, pause string }{
	33: {etcd: "3.5.37", coreDNS: "1.14.6", pause: "3.10"},
	34: {etcd: "3.6.18", coreDNS: "1.14.6", pause: "3.10.1"},
	35: {etcd: "3.6.18", coreDNS: "1.14.6", pause: "3.10.1"},
	36: {etcd: "3.6.18", coreDNS: "1.14.6", pause: "3.10.2"},
	37: {etcd: "3.7.5", coreDNS: "1.14.6", pause: "3.10.2"},
	38: {etcd: "3.7.5", coreDNS: "1.15.0", pause: "3.10.2"},
}

// Minor returns 34 for "1.34" or "1.34.3", and an error for anything but a supported Kubernetes release.
func Minor(kubernetes string) (int, error) {
	if !Exact(kubernetes) && !Exact(kubernetes+".0") {
		return 0, fmt.Errorf("%q is not a Kubernetes version such as 1.34 or 1.34.3", kubernetes)
	}
	minor, err := strconv.Atoi(strings.TrimPrefix(semver.MajorMinor("v"+kubernetes), "v1."))
	if err != nil || minor < OldestMinor || minor > NewestMinor {
		return 0, fmt.Errorf("drover supports Kubernetes 1.%d to 1.%d, not %s", OldestMinor, NewestMinor, kubernetes)
	}
	return minor, nil
}

// Exact reports whether version is three numbers, such as "1.34.3".
func Exact(version string) bool {
	return semver.Canonical("v"+version) == "v"+version && semver.Prerelease("v"+version) == ""
}

// Compare orders two versions by their numbers.
func Compare(a, b string) int {
	return semver.Compare("v"+a, "v"+b)
}

// Series returns "1.34" for "1.34.3".
func Series(version string) string {
	return strings.TrimPrefix(semver.MajorMinor("v"+version), "v")
}

// Pinned returns v with each empty field set to the version that goes with v.Kubernetes.
func (v Versions) Pinned() (Versions, error) {
	minor, err := Minor(v.Kubernetes)
	if err != nil {
		return Versions{}, err
	}
	v.Etcd = cmp.Or(v.Etcd, pins[minor].etcd)
	v.Containerd = cmp.Or(v.Containerd, containerd)
	v.Runc = cmp.Or(v.Runc, runc)
	v.CNIPlugins = cmp.Or(v.CNIPlugins, cniPlugins)
	v.CoreDNS = cmp.Or(v.CoreDNS, pins[minor].coreDNS)
	return v, nil
}

// Validate checks that every version is exact and that Kubernetes is supported.
func (v Versions) Validate() error {
	v.CloudController = cmp.Or(v.CloudController, v.Kubernetes) // it is optional
	for _, c := range v.List() {
		if !Exact(c.Version) {
			return fmt.Errorf("the %s version %q is not three numbers, such as 1.2.3", c.Name, c.Version)
		}
	}
	_, err := Minor(v.Kubernetes)
	return err
}

// Pause returns the tag of the pause image that this Kubernetes expects, or "" for an unsupported one.
func (v Versions) Pause() string {
	minor, _ := Minor(v.Kubernetes)
	return pins[minor].pause
}
