package awsconfig_test

import (
	"testing"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec/spectest"
)

// withEKS is a file whose line 5 has those settings of eks, and whose line 6 starts the rest.
func withEKS(settings, rest string) string {
	return head + private + "eks: {region: eu-west-1, " + settings + "}\n" + rest
}

func TestInvalidEKSSettingsAreRefusedAtTheirPosition(t *testing.T) {
	const role = "arn:aws:iam::123456789012:role/a"
	for settings, want := range map[string]string{
		"zones: [eu-west-1a]":                        "5:26: two zones",
		"logs: [kubelet]":                            "5:33: authenticator",
		"secretsKey: alias/a":                        "5:38: a KMS key's ARN",
		"addons: {coredns: {version: latest}}":       "5:54: a version such as",
		"addons: {coredns: {values: [a]}}":           "5:45: must be a map",
		"access: {ann: {policy: view}}":              "5:35: an IAM role or user",
		`access: {"` + role + `": {}}`:               "5:35: grants nothing",
		`access: {"` + role + `": {policy: reader}}`: "5:80: cluster-admin, admin, edit or view",
	} {
		spectest.Refused(t, withEKS(settings, ""), want)
	}
	for pool, want := range map[string]string{
		"labels: {node-role.kubernetes.io/worker: a}":                            "6:22: cannot register with the label",
		"labels: {a.k8s.io/b: c}":                                                "6:22: cannot register with the label",
		"managed: true, labels: {node.kubernetes.io/a: b}":                       "6:37: cannot register with the label",
		`cloudInit: "#cloud-config\npackages: [git]"`:                            "6:24: ignore packages",
		`cloudInit: "#cloud-config\npackage_upgrade: yes"`:                       "6:24: ignore package_upgrade",
		`os: bottlerocket, cloudInit: "#!/bin/sh"`:                               "6:31: runs no scripts",
		"os: bottlerocket, kubelet: {featureGates: {A: true}}":                   "6:41: no such setting",
		"os: bottlerocket, kubelet: {evictionHard: {containerfs.available: 5%}}": "6:56: no such signal",
		"settings: {motd: a}":                                                    "6:13: for os: bottlerocket",
		"managed: true, image: ami-0123abcd":                                     "6:35: one of EKS's releases",
		"image: 1.34.2-20260101":                                                 "6:20: an image's id",
		"managed: true, hookTimeout: 5m":                                         "6:28: a managed pool",
		"managed: true, spot: {onDemandBase: 1}":                                 "6:35: a managed pool",
		"os: bottlerocket, repair: false":                                        "6:31: runs no agent",
		"managed: true, repairAfter: 1m":                                         "6:28: a managed pool",
		"replaces: old":                                                          "6:13: for an attached cluster",
	} {
		spectest.Refused(t, withEKS("", "pools: {a: {"+pool+"}}"), want)
	}
	spectest.Refused(t, withEKS("", "network: {services: 100.64.0.0/16}"), "6:21: within 10.0.0.0/8")
	spectest.Refused(t, withEKS("cluster: prod", ""), "4:1: never changes")
	const attached = head + "eks: {region: eu-west-1, cluster: prod}\n"
	spectest.Refused(t, attached+"pools: {a: {replaces: old}, b: {replaces: old}}", "5:33: already replaces")
	if c := spectest.MustRead(t, attached+"kubernetes: 1.30\npools: {a: {subnets: [subnet-0123abcd], labels: {node.kubernetes.io/a: b}}}"); !c.Attached() || awsconfig.PoolOf(c.Pools["a"]).OS != awsconfig.AL2023 {
		t.Errorf("got %+v", c)
	}
}

func TestEKSTakesOnlyPublicRanges(t *testing.T) {
	spectest.Refused(t, head+"eks: {region: eu-west-1}\n"+"api: {allow: [0.0.0.0/0, 10.8.0.0/16]}", "5:26: a public range")
}
