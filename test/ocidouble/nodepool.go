package ocidouble

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
)

var nodePools = &kind{name: "NodePool", path: engineAPI + "/nodePools", states: activeStates}

func (c *Cloud) serveNodePools() {
	c.serve(nodePools, behaviour{
		create: conforms[containerengine.CreateNodePoolDetails], update: conforms[containerengine.UpdateNodePoolDetails],
		merged: []string{"nodeConfigDetails"}, admit: admitNodePool, remove: deletePool,
		created: func(r *request, pool *resource) {
			pool.members = &members{
				placements: func() []document { return pool.child("nodeConfigDetails").children("placementConfigs") },
				launch: func(placement document, serial int) *resource {
					node := r.launch(nodeDetails(pool, placement, serial))
					node.machine.labels, node.machine.kubernetes = labelsOf(pool.children("initialNodeLabels")), pool.text("kubernetesVersion")
					return node
				},
			}
			r.poolWork(pool, "CREATE", pool.child("nodeConfigDetails").number("size"))
		},
		updated: func(r *request, pool *resource) {
			r.poolWork(pool, "UPDATE", pool.child("nodeConfigDetails").number("size"))
		},
	})
	c.handle("DeleteNode", "DELETE "+nodePools.path+"/{id}/node/{part}", deleteNode)
}

func labelsOf(pairs []document) map[string]string {
	labels := map[string]string{}
	for _, pair := range pairs {
		labels[pair.text("key")] = pair.text("value")
	}
	return labels
}

func admitNodePool(r *request, pool, _ *resource) {
	if !pool.has("nodeConfigDetails") || !pool.has("nodeSourceDetails") || pool.child("nodePoolCyclingDetails").flag("isNodeCyclingEnabled") {
		refuse(http.StatusBadRequest, "NotModelled", "ocidouble models node pools only with nodeConfigDetails and nodeSourceDetails, and without cycling")
	}
	if len(pool.name()) > 32 {
		invalid("A node pool's name has at most 32 characters")
	}
	cluster, config := r.clusterOf(pool), pool.child("nodeConfigDetails")
	if cluster.state != updating {
		cluster.mustBeReady()
	}
	pool.setDefault("kubernetesVersion", cluster.text("kubernetesVersion"))
	if versionOf(cluster.document).LessThan(versionOf(pool.document)) {
		invalid("The node pool's version %s is above the cluster's", pool.text("kubernetesVersion"))
	}
	image := r.image(pool.child("nodeSourceDetails").text("imageId"))
	if image.kubernetes != "" && image.kubernetes != pool.text("kubernetesVersion") {
		refuse(http.StatusConflict, "Conflict", "Kubernetes version does not match Kubernetes version of OKE worker node image %s", image.name)
	}
	config.setDefault("nodePoolPodNetworkOptionDetails", document{"cniType": encode(flannel)})
	pods := config.child("nodePoolPodNetworkOptionDetails")
	if pods.text("cniType") != podNetworkOf(cluster) {
		invalid("The node pool's pod network %s is not the cluster's", pods.text("cniType"))
	}
	if podNetworkOf(cluster) == vcnNative {
		if len(pods.texts("podSubnetIds")) == 0 {
			missing("podSubnetIds")
		}
		r.mustBeIn(cluster.text("vcnId"), append(pods.texts("podSubnetIds"), pods.texts("podNsgIds")...)...)
		pods.setDefault("maxPodsPerNode", 31)
		config.set("nodePoolPodNetworkOptionDetails", pods)
	}
	checkSize(config.number("size"), config.children("placementConfigs"))
	var subnetIDs []string
	for _, placement := range config.children("placementConfigs") {
		subnetIDs = append(subnetIDs, placement.text("subnetId"))
		r.checkLaunch(nodeDetails(pool, placement, 0))
	}
	r.mustBeIn(cluster.text("vcnId"), subnetIDs...)
	pool.set("nodeConfigDetails", config)
	pool.set("subnetIds", subnetIDs)
	pool.set("nodeImageId", image.id)
	pool.set("nodeImageName", image.name)
	pool.set("nodeSource", containerengine.NodeSourceViaImageOption{SourceName: &image.name, ImageId: &image.id})
}

// nodeDetails returns the details of the instance that a pool would launch now.
func nodeDetails(pool *resource, placement document, serial int) document {
	config, metadata := pool.child("nodeConfigDetails"), pool.child("nodeMetadata").with(nil)
	metadata.set("oke-cluster-id", pool.text("clusterId"))
	metadata.set("oke-pool-id", pool.id)
	metadata.set("oke-k8version", pool.text("kubernetesVersion"))
	if pool.has("sshPublicKey") {
		metadata.set("ssh_authorized_keys", pool.text("sshPublicKey"))
	}
	launch := documentOf(core.InstanceConfigurationLaunchInstanceDetails{
		CompartmentId: new(pool.compartment()), Shape: new(pool.text("nodeShape")), DisplayName: new(fmt.Sprintf("oke-%s-%d", pool.name(), serial)),
		FaultDomain:       faultDomainOf(placement.texts("faultDomains"), serial),
		CreateVnicDetails: &core.InstanceConfigurationCreateVnicDetails{SubnetId: new(placement.text("subnetId")), NsgIds: config.texts("nsgIds")},
	}).with(placement.only("availabilityDomain", "capacityReservationId")).with(config.only("freeformTags", "definedTags")).with(document{
		"metadata": encode(metadata), "shapeConfig": pool.document["nodeShapeConfig"],
		"sourceDetails": encode(pool.child("nodeSourceDetails").with(document{"sourceType": encode("image")})),
	})
	return document{"launchDetails": encode(launch)}
}

// nodesOf lists deleted nodes too.
func nodesOf(pool *resource) []document {
	nodes := []document{}
	for _, res := range pool.members.machines {
		m := res.machine
		node := containerengine.Node{
			Name: new(res.name()), NodePoolId: &pool.id, SubnetId: &m.subnet.id, KubernetesVersion: &m.kubernetes,
			LifecycleState: containerengine.NodeLifecycleStateEnum(activeStates.like(res)),
		}
		if res.state != instances.creating && !res.isDeleted() {
			node.PrivateIp, node.PublicIp = new(m.address.String()), m.public
		}
		nodes = append(nodes, res.only("id", "availabilityDomain", "faultDomain", "freeformTags", "definedTags").with(documentOf(node)))
	}
	return nodes
}

func deleteNode(r *request) {
	pool := r.target(nodePools)
	node := r.member(pool, r.httpRequest.PathValue("part"))
	if pool.deletionStarted() {
		incorrectState(pool)
	}
	if node.deletionStarted() {
		incorrectState(node)
	}
	r.work(pool, job{
		operation: "NODEPOOL_UPDATE", outcome: "UPDATED", done: node.isDeleted,
		begin: func() {
			r.terminate(node, false)
			if cmp.Or(r.query.Get("isDecrementSize"), "true") == "true" {
				config := pool.child("nodeConfigDetails")
				config.set("size", max(config.number("size")-1, 0))
				pool.set("nodeConfigDetails", config)
				pool.members.size = config.number("size")
				pool.version++
			}
		},
	})
}
