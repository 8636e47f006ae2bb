package ocidouble_test

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/oracle/oci-go-sdk/v65/common"
	oke "github.com/oracle/oci-go-sdk/v65/containerengine"
	"github.com/oracle/oci-go-sdk/v65/core"
	authentication "k8s.io/api/authentication/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/test/ocidouble"
)

// await waits for a work request, and returns the id of its resource.
func (w *fixture) await(id *string, want oke.WorkRequestStatusEnum) *string {
	w.Helper()
	get := func() oke.WorkRequest {
		return must(w.engine.GetWorkRequest(w.ctx, oke.GetWorkRequestRequest{WorkRequestId: id})).WorkRequest
	}
	equal(w, get().Status, "ACCEPTED")
	settle()
	equal(w, get().Status, want)
	return get().Resources[0].Identifier
}

func (w *fixture) cluster(
	subnet core.Subnet, version string, kind oke.ClusterTypeEnum, pods ...oke.ClusterPodNetworkOptionDetails,
) *string {
	return w.await(must(w.engine.CreateCluster(w.ctx, oke.CreateClusterRequest{CreateClusterDetails: oke.CreateClusterDetails{
		CompartmentId: compartment, Name: new("k"), VcnId: subnet.VcnId, KubernetesVersion: &version, Type: kind, ClusterPodNetworkOptions: pods,
		EndpointConfig: &oke.CreateClusterEndpointConfigDetails{SubnetId: subnet.Id},
	}})).OpcWorkRequestId, "SUCCEEDED")
}

func (w *fixture) nodePool(cluster *string, subnet core.Subnet, version, image string) (oke.CreateNodePoolResponse, error) {
	return w.engine.CreateNodePool(w.ctx, oke.CreateNodePoolRequest{CreateNodePoolDetails: oke.CreateNodePoolDetails{
		CompartmentId: compartment, ClusterId: cluster, Name: new("p"), KubernetesVersion: &version, NodeMetadata: map[string]string{"user_data": "old"},
		NodeShape: new("VM.Standard.E4.Flex"), NodeShapeConfig: &oke.CreateNodeShapeConfigDetails{Ocpus: new(float32(2))},
		NodeSourceDetails: oke.NodeSourceViaImageDetails{ImageId: w.image(image)}, InitialNodeLabels: []oke.KeyValue{{Key: new("a"), Value: new("b")}},
		NodeConfigDetails: &oke.CreateNodePoolNodeConfigDetails{
			Size: new(2), PlacementConfigs: []oke.NodePoolPlacementConfigDetails{{AvailabilityDomain: new(zone), SubnetId: subnet.Id}},
		},
	}})
}

func TestANodePoolChangesOnlyItsNewNodes(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		cluster := w.cluster(subnet, "v1.33.1", "")
		w.refused(400, "not compatible", errOf(w.nodePool(cluster, subnet, "v1.33.1", "aarch64-2026.08.31-0-OKE-1.33.1")))
		w.refused(400, "above the cluster", errOf(w.nodePool(cluster, subnet, "v1.33.10", "2026.08.31-0-OKE-1.33.10")))
		w.refused(409, "does not match", errOf(w.nodePool(cluster, subnet, "v1.33.1", "2026.08.31-0-OKE-1.33.10")))
		id := w.await(must(w.nodePool(cluster, subnet, "v1.33.1", "2026.08.31-0-OKE-1.33.1")).OpcWorkRequestId, "SUCCEEDED")
		w.await(must(w.engine.UpdateNodePool(w.ctx, oke.UpdateNodePoolRequest{NodePoolId: id, UpdateNodePoolDetails: oke.UpdateNodePoolDetails{
			NodeMetadata: map[string]string{"user_data": "new"}, NodeConfigDetails: &oke.UpdateNodePoolNodeConfigDetails{Size: new(3)},
		}})).OpcWorkRequestId, "SUCCEEDED")
		for _, step := range []struct {
			decrement bool
			want      string
		}{{false, "old b,new b,new b,"}, {true, "new b,new b,"}} {
			w.await(must(w.engine.DeleteNode(w.ctx, oke.DeleteNodeRequest{
				NodePoolId: id, NodeId: &w.running()[0].ID, IsDecrementSize: &step.decrement,
			})).OpcWorkRequestId, "SUCCEEDED")
			got := ""
			for _, node := range w.running() {
				got += node.Metadata["user_data"] + " " + node.Labels["a"] + ","
			}
			equal(w, got, step.want)
		}
		pool := must(w.engine.GetNodePool(w.ctx, oke.GetNodePoolRequest{NodePoolId: id}))
		equal(w, *pool.NodeConfigDetails.Size, 2)
		equal(w, pool.Nodes[0].LifecycleState, "DELETED")
		equal(w, *pool.Nodes[2].PrivateIp, w.running()[0].Address.String())
		equal(w, must(w.compute.GetInstance(w.ctx, core.GetInstanceRequest{InstanceId: pool.Nodes[2].Id})).Metadata["user_data"], "new")
		w.await(must(w.engine.DeleteCluster(w.ctx, oke.DeleteClusterRequest{ClusterId: cluster})).OpcWorkRequestId, "SUCCEEDED")
		w.remains("Subnet nodes, Vcn net")
		must(w.network.DeleteSubnet(w.ctx, core.DeleteSubnetRequest{SubnetId: subnet.Id}))
	})
}

func TestFailedPoolReportsItsErrorAndRecoversOnUpdate(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		w.FailNextWorkRequest("CreateNodePool", "LimitExceeded", "no cores")
		id := w.await(must(w.nodePool(w.cluster(subnet, "v1.33.1", ""), subnet, "v1.33.1", "2026.08.31-0-OKE-1.33.1")).OpcWorkRequestId, "FAILED")
		work := must(w.engine.ListWorkRequests(w.ctx, oke.ListWorkRequestsRequest{
			CompartmentId: compartment, ResourceId: id, Page: new("from-0"),
		})).Items[0].Id
		equal(w, *must(w.engine.ListWorkRequestErrors(w.ctx, oke.ListWorkRequestErrorsRequest{
			CompartmentId: compartment, WorkRequestId: work,
		})).Items[0].Message, "no cores")
		equal(w, must(w.engine.GetNodePool(w.ctx, oke.GetNodePoolRequest{NodePoolId: id})).LifecycleState, "NEEDS_ATTENTION")
		equal(w, len(w.Instances()), 0)
		w.await(must(w.engine.UpdateNodePool(w.ctx, oke.UpdateNodePoolRequest{NodePoolId: id})).OpcWorkRequestId, "SUCCEEDED")
		equal(w, len(w.running()), 2)
	})
}

func TestClusterUpgradesOneMinorVersionAndOnlyEnhancedHasAddonsAndVirtualNodes(t *testing.T) {
	run(t, func(w *fixture) {
		subnet := w.subnet()
		id := w.cluster(subnet, "v1.32.1", "", oke.OciVcnIpNativeClusterPodNetworkOptionDetails{})
		update := func(details oke.UpdateClusterDetails) (oke.UpdateClusterResponse, error) {
			return w.engine.UpdateCluster(w.ctx, oke.UpdateClusterRequest{ClusterId: id, UpdateClusterDetails: details})
		}
		install := oke.InstallAddonRequest{ClusterId: id, InstallAddonDetails: oke.InstallAddonDetails{AddonName: new("CertManager")}}
		virtual := oke.CreateVirtualNodePoolRequest{CreateVirtualNodePoolDetails: oke.CreateVirtualNodePoolDetails{
			CompartmentId: compartment, ClusterId: id, DisplayName: new("v"), Size: new(2),
			PodConfiguration:        &oke.PodConfiguration{SubnetId: subnet.Id, Shape: new("Pod.Standard.E4.Flex")},
			PlacementConfigurations: []oke.PlacementConfiguration{{AvailabilityDomain: new(zone), SubnetId: subnet.Id}},
		}}
		w.refused(400, "enhanced", errOf(w.engine.InstallAddon(w.ctx, install)))
		w.refused(400, "enhanced", errOf(w.engine.CreateVirtualNodePool(w.ctx, virtual)))
		w.refused(400, "cannot go from", errOf(update(oke.UpdateClusterDetails{KubernetesVersion: new("v1.34.1")})))
		w.await(must(update(oke.UpdateClusterDetails{KubernetesVersion: new("v1.33.10"), Type: "ENHANCED_CLUSTER"})).OpcWorkRequestId, "SUCCEEDED")
		w.refused(400, "basic", errOf(update(oke.UpdateClusterDetails{Type: "BASIC_CLUSTER"})))

		w.await(must(w.engine.InstallAddon(w.ctx, install)).OpcWorkRequestId, "SUCCEEDED")
		w.refused(409, "already installed", errOf(w.engine.InstallAddon(w.ctx, install)))
		w.await(must(w.engine.DisableAddon(w.ctx, oke.DisableAddonRequest{
			ClusterId: id, AddonName: install.AddonName, IsRemoveExistingAddOn: new(true),
		})).OpcWorkRequestId, "SUCCEEDED")
		w.refused(404, "NotFound", errOf(w.engine.GetAddon(w.ctx, oke.GetAddonRequest{ClusterId: id, AddonName: install.AddonName})))

		pool := w.await(must(w.engine.CreateVirtualNodePool(w.ctx, virtual)).OpcWorkRequestId, "SUCCEEDED")
		equal(w, *must(w.engine.ListVirtualNodes(w.ctx, oke.ListVirtualNodesRequest{VirtualNodePoolId: pool})).Items[1].KubernetesVersion, "v1.33.10")
		equal(w, w.running()[1].Virtual, true)
		w.await(must(w.engine.DeleteVirtualNodePool(w.ctx, oke.DeleteVirtualNodePoolRequest{VirtualNodePoolId: pool})).OpcWorkRequestId, "SUCCEEDED")
		w.remains("Cluster k, Subnet nodes, Vcn net")
		virtual.ClusterId = w.cluster(subnet, "v1.33.1", "ENHANCED_CLUSTER")
		w.refused(400, "VCN-native", errOf(w.engine.CreateVirtualNodePool(w.ctx, virtual)))
	})
}

func TestAKubeTokenNamesAClusterAndExpires(t *testing.T) {
	run(t, func(w *fixture) {
		id := w.cluster(w.subnet(), "v1.33.1", "")
		config := must(clientcmd.Load(must(io.ReadAll(must(w.engine.CreateKubeconfig(w.ctx, oke.CreateKubeconfigRequest{
			ClusterId: id,
		})).Content))))
		equal(w, config.Clusters[config.Contexts[config.CurrentContext].Cluster].Server, "https://10.0.4.2:6443")
		accepted := func(cluster string, age time.Duration) bool {
			request := must(http.NewRequest(http.MethodGet, "https://containerengine."+ocidouble.Region+".oraclecloud.com/cluster_request/"+cluster, nil))
			request.Header.Set("Date", time.Now().Add(-age).UTC().Format(http.TimeFormat))
			equal(w, common.DefaultRequestSigner(w.User()).Sign(request), nil)
			request.URL.RawQuery = url.Values{"authorization": request.Header["Authorization"], "date": request.Header["Date"]}.Encode()
			review := authentication.TokenReview{
				Spec: authentication.TokenReviewSpec{Token: base64.URLEncoding.EncodeToString([]byte(request.URL.String()))},
			}
			answer := httptest.NewRecorder()
			w.TokenWebhook().ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(must(json.Marshal(review)))))
			equal(w, json.Unmarshal(answer.Body.Bytes(), &review), nil)
			return review.Status.Authenticated
		}
		equal(w, accepted(*id, 8*time.Minute), true)
		equal(w, accepted(*id, 10*time.Minute), false)
		equal(w, accepted(*id+"x", 0), false)
	})
}
