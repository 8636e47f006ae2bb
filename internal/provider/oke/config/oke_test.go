package okeconfig_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec/spectest"
)

const head = "apiVersion: drover/v1\nkind: Cluster\nname: shop\n"

const private = "api: {private: true}\n"

const onOKE = head + "oke: {region: eu-frankfurt-1, compartment: ocid1.compartment.oc1..aaaa}\n"

func TestSettingsThatAModeDoesNotSupportAreRefusedOnTheirLine(t *testing.T) {
	const native = head + "oke: {region: eu-frankfurt-1, compartment: ocid1.compartment.oc1..aaaa, podNetwork: native}\n" + private + "pools:\n  web:\n    "
	for fields, says := range map[string]string{
		"mode: node-pool; blockVolumes: [{}]": "the mode node-pool", "mode: node-pool; agent: {management: false}": "the mode node-pool",
		"mode: instance; autoscale: {max: 2}": "the mode instance", "mode: instance-pool; preemptible: {}": "the mode instance-pool",
		"mode: virtual-node-pool; ocpus: 2": "the mode virtual-node-pool", "mode: virtual-node-pool; cloudInit: '#!/bin/sh'": "the mode virtual-node-pool",
		"machine: VM.GPU.A10.1; ocpus: 2": "not flexible", "volumeType: iscsi; transitEncryption: true; mode: instance": "iSCSI",
		"customBootstrap: true; taints: ['a:NoSchedule']": "customBootstrap", "size: 1; subnets: [ocid1.subnet.oc1..a]": "drover's own network",
		"size: 1; mode: cluster-network": "bare-metal", "mode: instance; imageType: platform": "cannot join by itself", "size: 1; maxPods: 111": "at most 110",
		"size: 1; timeZone: $(id)": "a time zone", "size: 1; zones: [4]": "1, 2 or 3", "size: 1; tags: {drover-cluster: x}": "invalid tag",
		"size: 1; metadata: {user_data: x}": "is reserved", "size: 1; repair: true": "does not apply",
	} {
		_, err := spectest.Read("c.yaml", strings.NewReader(native+strings.ReplaceAll(fields, "; ", "\n    ")))
		got := fmt.Sprint(err)
		if !strings.HasPrefix(got, "c.yaml:9:") || !strings.Contains(got, says) || strings.Contains(got, "\n") {
			t.Errorf("%s: got %v, want %q", fields, err, says)
		}
	}
	spectest.Refused(t, onOKE+private+"pools: {web: {mode: virtual-node-pool}}", "6:15: podNetwork: native")
	spectest.Refused(t, onOKE+private+"poolDefaults: {dnsRecord: true}\npools: {a: {mode: instance}, b: }", "6:16: the mode node-pool")
}
