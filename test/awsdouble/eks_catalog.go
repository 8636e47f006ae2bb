package awsdouble

import (
	"slices"
	"strings"
	"time"
)

// What EKS offers. The add-ons' versions are shaped like AWS's, but are not a copy of its list.

var kubernetesVersions = []string{"1.32", "1.33", "1.34", "1.35", "1.36"}

const defaultKubernetes = "1.34"

// checkKubernetes returns a version's place among those on offer.
func checkKubernetes(version string) int {
	place := slices.Index(kubernetesVersions, version)
	if place < 0 {
		eksInvalid.refuse("unsupported Kubernetes version %s", version)
	}
	return place
}

func patchVersion(version string) string { return version + ".2" }

// EndStandardSupport sets when a version's extended support starts.
func (c *Cloud) EndStandardSupport(version string, at time.Time) {
	c.read(func() { c.supportEnds[version] = at })
}

// initialSupportEnds has the versions before the default in extended support, and the others far from it.
func initialSupportEnds(now time.Time) map[string]time.Time {
	ends := map[string]time.Time{}
	for place, version := range kubernetesVersions {
		months := 4 * (place - checkKubernetes(defaultKubernetes))
		if months >= 0 {
			months += 24
		}
		ends[version] = now.AddDate(0, months, 0)
	}
	return ends
}

func (c *Cloud) supportOf(version string) string {
	if !c.now.Before(c.supportEnds[version]) {
		return "EXTENDED_SUPPORT"
	}
	return "STANDARD_SUPPORT"
}

func describeClusterVersions(r *request) doc {
	onlyDefault := r.in.flag("defaultOnly", false)
	versions := filterSlice(kubernetesVersions, func(v string) bool {
		return selects(r.in.strs("clusterVersions"), v) && (!onlyDefault || v == defaultKubernetes) &&
			r.in.text("versionStatus", r.supportOf(v)) == r.supportOf(v)
	})
	return eksPage(r, "clusterVersions", versions, func(v string) string { return newestFirst(checkKubernetes(v)) }, func(v string) doc {
		return doc{
			"clusterVersion": v, "clusterType": "eks", "defaultVersion": v == defaultKubernetes, "defaultPlatformVersion": "eks.1",
			"kubernetesPatchVersion": patchVersion(v), "versionStatus": r.supportOf(v),
			"endOfStandardSupportDate": r.supportEnds[v].Unix(), "endOfExtendedSupportDate": r.supportEnds[v].AddDate(1, 0, 0).Unix(),
		}
	})
}

// An addonOffer has the default version for each of kubernetesVersions, and then a newer one.
type addonOffer struct {
	versions   string
	account    string // the service account that takes a role, if any
	deployment bool   // as opposed to a DaemonSet, which is healthy on no nodes
}

var addonOffers = map[string]addonOffer{
	"vpc-cni":                {"1.19.2 1.19.5 1.20.4 1.21.1 1.21.2 1.22.0", "aws-node", false},
	"kube-proxy":             {"1.32.6 1.33.3 1.34.0 1.35.0 1.36.0 1.36.1", "", false},
	"coredns":                {"1.11.4 1.12.1 1.12.3 1.13.1 1.13.2 1.14.0", "", true},
	"eks-pod-identity-agent": {"1.3.4 1.3.7 1.3.9 1.3.10 1.3.11 1.3.12", "", false},
	"aws-ebs-csi-driver":     {"1.48.0 1.50.1 1.52.1 1.54.0 1.56.0 1.57.0", "ebs-csi-controller-sa", true},
	"metrics-server":         {"0.7.1 0.7.2 0.8.0 0.8.1 0.8.2 0.9.0", "", true},
}

func addonVersions(name string) []string {
	return mapSlice(strings.Fields(addonOffers[name].versions), func(v string) string { return "v" + v + "-eksbuild.1" })
}

func defaultAddonVersion(name, kubernetes string) string {
	return addonVersions(name)[checkKubernetes(kubernetes)]
}

// compatibleKubernetes returns the versions of Kubernetes that a version of an add-on runs on.
func compatibleKubernetes(name, version string) []string {
	place := slices.Index(addonVersions(name), version)
	return filterSlice(kubernetesVersions, func(kubernetes string) bool {
		ahead := checkKubernetes(kubernetes) - place
		if name == "kube-proxy" {
			return place >= 0 && version[1:len("v1.00")] <= kubernetes
		}
		return place >= 0 && ahead >= -1 && ahead <= 2
	})
}

func describeAddonVersions(r *request) doc {
	wanted := r.in.at("kubernetesVersion").leaves()
	names := filterSlice(sortedKeys(addonOffers), func(name string) bool {
		return r.in.text("addonName", name) == name && len(without(wanted, kubernetesVersions...)) == 0
	})
	return eksPage(r, "addons", names, itself, func(name string) doc {
		var versions []doc
		for _, version := range slices.Backward(addonVersions(name)) {
			fits := filterSlice(compatibleKubernetes(name, version), func(v string) bool { return selects(wanted, v) })
			if len(fits) == 0 {
				continue
			}
			versions = append(versions, doc{
				"addonVersion": version, "architecture": []string{"amd64", arm}, "requiresIamPermissions": addonOffers[name].account != "",
				"compatibilities": mapSlice(fits, func(v string) doc {
					return doc{"clusterVersion": v, "platformVersions": []string{"*"}, "defaultVersion": defaultAddonVersion(name, v) == version}
				}),
			})
		}
		return doc{"addonName": name, "owner": "aws", "publisher": "eks", "defaultNamespace": addonNamespace, "addonVersions": versions}
	})
}
