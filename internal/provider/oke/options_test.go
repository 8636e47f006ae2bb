package oke_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/test/ocidouble"
)

const (
	key         = "ocid1.key.oc1..aaaa"
	reservation = "ocid1.capacityreservation.oc1..aaaa"
	other       = ocidouble.OtherCompartment
)

// machineOptions are those of every mode that has machines. They are given as defaults.
func machineOptions(b existingCluster) string {
	return fmt.Sprintf(`cluster: %s
poolDefaults:
  compartment: %s
  zones: [2]
  faultDomains: [3]
  machine: VM.Standard.E4.Flex
  ocpus: 4
  memory: 48
  bootVolume: {size: 120}
  volumeKey: %s
  transitEncryption: true
  subnets: [%s]
  podSubnet: %s
  securityGroups: [%s]
  podSecurityGroups: [%s]
  maxPods: 62
  labels: {tier: web}
  taints: ["own=true:NoSchedule"]
  metadata: {color: blue}
  cloudInitParts: ["#!/bin/sh\necho first"]
  cloudInit: "#!/bin/sh\necho second"
  timeZone: Europe/Berlin
  clusterDNS: 10.96.5.5
  kubeProxyMode: ipvs
  sshKey: ssh-ed25519 AAAA operator
  tags: {team: payments, costs.center: platform}
pools:
`, b.cluster, other, key, b.subnet, b.podSubnet, b.group, b.podGroup)
}

var everyMetadata = []string{"color=blue", "oke-kubeproxy-proxy-mode=ipvs", "kubedns_svc_ip=10.96.5.5", "freeformTags.team=payments", "definedTags.costs.center=platform"}

func (r *rig) expectBootOptions(pool, bootstrap string) {
	r.Helper()
	r.expectCloudInit(pool, "echo second")
	r.expectCloudInit(pool, "echo first", `timezone: "Europe/Berlin"`, bootstrap, "--register-with-taints=own=true:NoSchedule --max-pods=62 --cluster-dns=10.96.5.5")
}

func TestEachOptionOfANodePoolReachesItsRequest(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		b := r.createExistingCluster()
		r.defineTag("costs", "center")
		r.up(machineOptions(b) + "  web: {capacityReservation: " + reservation + "}\n  cheap: {preemptible: {keepBootVolume: true}, ocpus: 1, maxPods: 31, hostsAutoscaler: true}")
		r.sent("CreateNodePool", "web", append([]string{
			"compartmentId=" + other, "clusterId=" + b.cluster, "placementConfigs.availabilityDomain=Uocm:EU-FRANKFURT-1-AD-2", "placementConfigs.faultDomains=FAULT-DOMAIN-3",
			"nodeShape=VM.Standard.E4.Flex", "nodeShapeConfig.ocpus=4", "nodeShapeConfig.memoryInGBs=48", "bootVolumeSizeInGBs=120", "nodeConfigDetails.kmsKeyId=" + key,
			"isPvEncryptionInTransitEnabled=true", "placementConfigs.capacityReservationId=" + reservation, "placementConfigs.subnetId=" + b.subnet, "nsgIds=" + b.group,
			"podSubnetIds=" + b.podSubnet, "podNsgIds=" + b.podGroup, "maxPodsPerNode=62", "initialNodeLabels.key=tier", "sshPublicKey=ssh-ed25519 AAAA operator",
			"nodeConfigDetails.freeformTags.team=payments",
		}, everyMetadata...)...)
		r.expectBootOptions("web", "oke-init.sh")
		r.sent("CreateNodePool", "cheap", "preemptionAction.isPreserveBootVolume=true", "ocpus=1", "initialNodeLabels.key=oke.oraclecloud.com/cluster_autoscaler", "initialNodeLabels.value=allowed")
	})
}

func TestEachOptionOfSelfManagedMachinesReachesItsRequest(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		b := r.createExistingCluster()
		r.defineTag("costs", "center")
		r.up(machineOptions(b) + `  web:
    mode: instance-pool
    capacityReservation: ` + reservation + `
    bootVolume: {performance: 20}
    blockVolumes: [{size: 200, performance: 30}]
    volumeType: paravirtualized
    publicAddress: true
    dnsRecord: true
    agent: {management: false, plugins: {Bastion: true}}
    platform: {secureBoot: true, measuredBoot: true, tpm: true, memoryEncryption: false}
  cheap: {mode: instance, preemptible: {}}`)
		r.sent("CreateInstanceConfiguration", "web", append([]string{
			"launchDetails.compartmentId=" + other, "shape=VM.Standard.E4.Flex", "shapeConfig.ocpus=4", "shapeConfig.memoryInGBs=48", "bootVolumeSizeInGBs=120", "bootVolumeVpusPerGB=20",
			"sourceDetails.kmsKeyId=" + key, "launchDetails.isPvEncryptionInTransitEnabled=true", "bootVolumeType=PARAVIRTUALIZED", "capacityReservationId=" + reservation,
			"createDetails.sizeInGBs=200", "createDetails.vpusPerGB=30", "createDetails.kmsKeyId=" + key, "attachDetails.type=paravirtualized", "attachDetails.isPvEncryptionInTransitEnabled=true",
			"assignPublicIp=true", "assignPrivateDnsRecord=true", "subnetId=" + b.subnet, "nsgIds=" + b.group, "pod-subnets=" + b.podSubnet, "pod-nsgids=" + b.podGroup, "oke-max-pods=62",
			"oke-initial-node-labels=drover/pool=web,tier=web", "ssh_authorized_keys=ssh-ed25519 AAAA operator", "areLegacyImdsEndpointsDisabled=true",
			"isManagementDisabled=true", "isMonitoringDisabled=false", "pluginsConfig.name=Bastion", "pluginsConfig.desiredState=ENABLED",
			"platformConfig.type=AMD_VM", "isSecureBootEnabled=true", "isMeasuredBootEnabled=true", "isTrustedPlatformModuleEnabled=true", "isMemoryEncryptionEnabled=false",
		}, everyMetadata...)...)
		r.sent("CreateInstancePool", "web", "compartmentId="+other, "availabilityDomain=Uocm:EU-FRANKFURT-1-AD-2", "faultDomains=FAULT-DOMAIN-3", "subnetId="+b.subnet)
		r.expectBootOptions("web", "oke-install.sh --apiserver-endpoint")
		r.sent("CreateInstanceConfiguration", "cheap", "preemptionAction.preserveBootVolume=false", "assignPublicIp=false")
		r.sent("LaunchInstanceConfiguration", "cheap", "availabilityDomain=Uocm:EU-FRANKFURT-1-AD-2", "faultDomain=FAULT-DOMAIN-3")
	})
}

func TestEachOptionOfAClusterReachesItsRequest(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		file := "podNetwork: native, secretsKey: " + key + ", bastion: {allow: [198.51.100.0/24]}, addons: {CertManager: {version: v1.17.1, settings: {numOfReplicas: \"2\"}}}\n" + `
api: {private: true}
network: {nodes: 10.8.0.0/16, services: 10.97.0.0/16}
tags: {team: payments}
pools:
  virtual: {mode: virtual-node-pool, machine: Pod.Standard.A1.Flex, zones: [3], faultDomains: [2], labels: {tier: burst}, taints: ["burst=true:NoSchedule"]}
  hpc: {mode: cluster-network, machine: BM.Optimized3.36, zones: [1], blockVolumes: [{}], platform: {smt: false, iommu: true, numa: NPS2}}
  bare: {mode: instance, volumeType: iscsi, customBootstrap: true, cloudInit: "#!/bin/sh\necho mine", imageType: platform, publicAddress: true}`
		r.up(file)
		r.sent("CreateVcn", "", "cidrBlocks=10.8.0.0/16", "freeformTags.team=payments")
		r.sent("CreateCluster", "", "type=ENHANCED_CLUSTER", "cniType=OCI_VCN_IP_NATIVE", "isPublicIpEnabled=false", "kmsKeyId="+key, "servicesCidr=10.97.0.0/16", "freeformTags.team=payments")
		r.sent("InstallAddon", "CertManager", "version=v1.17.1", "configurations.key=numOfReplicas", "configurations.value=2")
		r.sent("CreateBastion", "", "clientCidrBlockAllowList=198.51.100.0/24")
		r.sent("CreateVirtualNodePool", "", "podConfiguration.shape=Pod.Standard.A1.Flex", "availabilityDomain=Uocm:EU-FRANKFURT-1-AD-3", "faultDomain=FAULT-DOMAIN-2", "initialVirtualNodeLabels.key=tier", "taints.key=burst")
		r.sent("CreateClusterNetwork", "", "placementConfiguration.availabilityDomain=Uocm:EU-FRANKFURT-1-AD-1", "instancePools.size=1")
		r.sent("CreateInstanceConfiguration", "hpc", "attachDetails.type=iscsi", "isSymmetricMultiThreadingEnabled=false", "isInputOutputMemoryManagementUnitEnabled=true", "numaNodesPerSocket=NPS2")
		r.sent("CreateInstanceConfiguration", "bare", "bootVolumeType=ISCSI")
		if text := r.cloudInit(r.instances("bare")[0]); !strings.Contains(text, "echo mine") || strings.Contains(text, "drover-join") {
			t.Errorf("got %s", text)
		}
		r.fails(r.tryUp(strings.Replace(file, "volumeType: iscsi", "platform: {numa: NPS1}", 1)), "cluster.yaml:", "does not offer")

		r.fails(r.tryUp(strings.Replace(file, "Pod.Standard.A1", "Pod.Standard.E4", 1)), "cluster.yaml:", "machine")

		// What the file no longer has is deleted.
		lean := "podNetwork: native, secretsKey: " + key + "\napi: {private: true}\nnetwork: {nodes: 10.8.0.0/16, services: 10.97.0.0/16}\npools: {web: {}}"
		r.up(lean)
		if left := strings.Join(r.Remains(), "\n"); strings.Contains(left, "Bastion") || strings.Contains(left, "Volume") || strings.Contains(left, "InstanceConfiguration") {
			t.Errorf("got %s", left)
		}
		r.request("DisableAddon", "CertManager")
		r.down(lean)

		r.up("type: basic\npools: {web: {}}")
		r.sent("CreateCluster", "", "type=BASIC_CLUSTER", "cniType=FLANNEL_OVERLAY", "isPublicIpEnabled=true", "podsCidr=10.244.0.0/16")
		r.sent("AddNetworkSecurityGroupSecurityRules", "api", "source=203.0.113.0/24")
		r.up("\npools: {web: {}}")
		r.sent("UpdateCluster", "", "type=ENHANCED_CLUSTER")
	})
}

func TestPermissionsAreLimitedToOwnMachinesAndTheirCompartments(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		const file = "\npools: {plain: {}, system: {hostsAutoscaler: true}, own: {mode: instance-pool, compartment: " + other + ", autoscale: {min: 1, max: 3}}}"
		r.up(file)
		status := r.status(file)
		tag := "drover-" + status.ID + ".cluster"
		for pool, want := range map[string]string{"plain": "", "own": status.ID, "system": status.ID + "-autoscaler"} {
			r.has(pool, 1, func(i ocidouble.Instance) bool { return i.Tags[tag] == want })
		}
		rule := func(compartment, value string) string {
			return fmt.Sprintf("ALL {instance.compartment.id = '%s', tag.%s.value = '%s'}", compartment, tag, value)
		}
		r.sent("CreateDynamicGroup", "nodes", "matchingRule=ANY {"+rule(other, status.ID)+", "+rule(other, status.ID+"-autoscaler")+"}")
		r.sent("CreateDynamicGroup", "autoscaler", "matchingRule=ANY {"+rule(ocidouble.Compartment, status.ID+"-autoscaler")+"}")
		statements := r.request("CreatePolicy", "machines")
		for text, want := range map[string]bool{
			"{CLUSTER_JOIN} in compartment id " + ocidouble.Compartment + " where target.cluster.id = '" + status.Cloud.Cluster + "'": true,
			"manage instance-family in compartment id " + other:                                                                       true, "manage instance-family in compartment id " + ocidouble.Compartment: false,
		} {
			if slices.ContainsFunc(statements, func(line string) bool { return strings.HasSuffix(line, text) }) != want {
				t.Errorf("want %s to be %v in %q", text, want, statements)
			}
		}
	})
}

func TestVirtualNodesGetTheEndorsePolicy(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.up("podNetwork: native\npools: {web: {mode: virtual-node-pool}}")
		if statements := strings.Join(r.request("CreatePolicy", "virtual"), "\n"); strings.Count(statements, "endorse any-user") != 3 || !strings.Contains(statements, "define tenancy ske") {
			t.Errorf("got %s", statements)
		}
	})
}

func (r *rig) defineTag(namespace, key string) {
	client := got(identity.NewIdentityClientWithConfigurationProvider(r.User()))(r)
	client.Host, client.HTTPClient = r.config.Endpoint, r.config.HTTP
	details := identity.CreateTagNamespaceDetails{CompartmentId: new(ocidouble.Tenancy), Name: &namespace, Description: &namespace}
	id := got(client.CreateTagNamespace(r.ctx, identity.CreateTagNamespaceRequest{CreateTagNamespaceDetails: details}))(r).Id
	got(client.CreateTag(r.ctx, identity.CreateTagRequest{
		TagNamespaceId: id, CreateTagDetails: identity.CreateTagDetails{Name: &key, Description: &key},
	}))(r)
}

func TestChangingTheFilesTagsUpdatesEveryResource(t *testing.T) {
	inVirtualTime(t, func(r *rig) {
		r.up(everything)
		r.ResetCalls()
		r.up(strings.Replace(everything, "team: payments", "team: search", 1))
		for _, kind := range []string{
			"Vcn", "InternetGateway", "NatGateway", "ServiceGateway", "RouteTable", "SecurityList", "Subnet", "NetworkSecurityGroup", "Bastion",
			"Cluster", "Policy", "DynamicGroup", "TagNamespace", "NodePool", "VirtualNodePool", "InstancePool", "Instance",
		} {
			r.sent("Update"+kind, "", "freeformTags.team=search")
		}
	})
}
