package ocidouble

import (
	"cmp"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oracle/oci-go-sdk/v65/containerengine"
	"k8s.io/apimachinery/pkg/util/version"
)

const (
	enhanced  = "ENHANCED_CLUSTER"
	flannel   = "FLANNEL_OVERLAY"
	vcnNative = "OCI_VCN_IP_NATIVE"
)

var clusters = &kind{name: "Cluster", path: engineAPI + "/clusters", states: activeStates}

type controlPlane struct {
	public, private string
	caPEM           []byte
}

// defaultCA is the CA of the clusters that have no real control plane.
var defaultCA = sync.OnceValue(func() []byte {
	key := onlyUser().key
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "K8s CA"}, NotAfter: time.Now().AddDate(100, 0, 0), IsCA: true, BasicConstraintsValid: true,
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))})
})

func (c *Cloud) serveClusters() {
	c.serve(clusters, behaviour{
		create: conforms[containerengine.CreateClusterDetails], admit: admitCluster, created: startCluster, remove: deleteCluster,
	})
	c.handle("UpdateCluster", "PUT "+clusters.path+"/{id}", updateCluster)
	c.handle("CreateKubeconfig", "POST "+clusters.path+"/{id}/kubeconfig/content", createKubeconfig)
}

// versionOf returns a resource's version of Kubernetes, which must be on offer.
func versionOf(d document) *version.Version {
	text := d.text("kubernetesVersion")
	if !slices.Contains(versions, text) {
		invalid("Invalid kubernetesVersion %q: the supported versions are %v", text, versions)
	}
	return version.MustParse(text)
}

func upgradesOf(cluster document) []string {
	from := versionOf(cluster)
	return filterSlice(versions, func(text string) bool {
		to := version.MustParse(text)
		return from.LessThan(to) && to.Minor() <= from.Minor()+1
	})
}

func podNetworkOf(cluster *resource) string {
	return cluster.children("clusterPodNetworkOptions")[0].text("cniType")
}

func mustBeEnhanced(cluster *resource, feature string) {
	if cluster.text("type") != enhanced {
		invalid("%s need an enhanced cluster", feature)
	}
}

func admitCluster(r *request, res, _ *resource) {
	res.set("availableKubernetesUpgrades", upgradesOf(res.document))
	res.setDefault("type", "BASIC_CLUSTER")
	if len(res.children("clusterPodNetworkOptions")) == 0 {
		res.set("clusterPodNetworkOptions", []document{{"cniType": encode(flannel)}})
	}
	defaults := containerengine.ClusterCreateOptions{
		KubernetesNetworkConfig: &containerengine.KubernetesNetworkConfig{PodsCidr: new("10.244.0.0/16"), ServicesCidr: new("10.96.0.0/16")},
	}
	options := documentOf(defaults).with(res.child("options"), "kubernetesNetworkConfig")
	res.set("options", options)
	res.set("metadata", containerengine.ClusterMetadata{TimeCreated: r.timestamp(), CreatedByUserId: new(userID)})
	ranges := []string{"servicesCidr"}
	if podNetworkOf(res) == flannel {
		ranges = append(ranges, "podsCidr")
	}
	vcn, endpoint := r.live(vcns, res.text("vcnId")), res.child("endpointConfig")
	for _, field := range ranges {
		for _, block := range vcn.texts("cidrBlocks") {
			if parseBlock(options.child("kubernetesNetworkConfig").text(field)).Overlaps(parseBlock(block)) {
				invalid("%s overlaps the VCN's %s", field, block)
			}
		}
	}
	r.mustBeIn(vcn.id, slices.Concat(options.texts("serviceLbSubnetIds"), endpoint.texts("nsgIds"), []string{endpoint.text("subnetId")})...)
	res.control = &controlPlane{public: r.publicAddress() + ":6443", caPEM: defaultCA()}
	if subnet := r.byID[endpoint.text("subnetId")]; subnet != nil {
		if endpoint.flag("isPublicIpEnabled") && subnet.flag("prohibitPublicIpOnVnic") {
			invalid("A public endpoint needs a public subnet, which %s is not", subnet.name())
		}
		res.control.private = r.allocate(subnet).String() + ":6443"
	} else if podNetworkOf(res) == vcnNative {
		invalid("VCN-native pod networking needs an endpoint in a subnet")
	}
}

func startCluster(r *request, res *resource) {
	started := r.opts.Start == nil
	if !started {
		r.unlocked = func() {
			address, caPEM := r.opts.Start(res.id)
			r.change(func() { res.control, started = &controlPlane{address, address, caPEM}, true })
		}
	}
	r.work(res, job{
		operation: "CLUSTER_CREATE", outcome: "CREATED",
		done: func() bool { return started },
		fail: func() { res.enter("FAILED") },
		succeed: func() {
			if res.deletionStarted() {
				return
			}
			var endpoints containerengine.ClusterEndpoints
			config := res.child("endpointConfig")
			if config.has("subnetId") {
				endpoints.PrivateEndpoint = &res.control.private
			} else {
				endpoints.Kubernetes = &res.control.public
			}
			if config.flag("isPublicIpEnabled") {
				endpoints.PublicEndpoint = &res.control.public
			}
			res.set("endpoints", endpoints)
			res.enter(clusters.ready)
			r.installEssentials(res)
		},
	})
}

// updateCluster shows its changes only when its work request succeeds.
func updateCluster(r *request) {
	res := r.target(clusters)
	res.mustBeReady()
	r.input(conforms[containerengine.UpdateClusterDetails])
	changed := res.with(r.in, "options")
	if from, to := res.text("kubernetesVersion"), changed.text("kubernetesVersion"); from != to && !slices.Contains(upgradesOf(res.document), to) {
		invalid("The cluster cannot go from %s to %s: its upgrades are %v", from, to, upgradesOf(res.document))
	}
	if res.text("type") == enhanced && changed.text("type") != enhanced {
		invalid("An enhanced cluster cannot become a basic one")
	}
	changed.set("availableKubernetesUpgrades", upgradesOf(changed))
	res.enter(updating)
	r.work(res, job{
		operation: "CLUSTER_UPDATE", outcome: "UPDATED",
		fail: func() { res.enter(clusters.ready) },
		succeed: func() {
			res.document = changed
			res.enter(clusters.ready)
			for _, pool := range r.having(virtualPools, "clusterId", res.id) {
				pool.set("kubernetesVersion", res.text("kubernetesVersion"))
			}
		},
	})
}

// deleteCluster takes the managed pools with it, but not self-managed nodes.
func deleteCluster(r *request, res *resource) {
	if res.deletionStarted() {
		incorrectState(res)
	}
	pools := slices.Concat(r.having(nodePools, "clusterId", res.id), r.having(virtualPools, "clusterId", res.id))
	res.enter(clusters.deleting)
	r.work(res, job{
		operation: "CLUSTER_DELETE", outcome: "DELETED",
		begin: func() {
			for _, pool := range pools {
				pool.members.size = 0
				pool.enter(pool.kind.deleting)
			}
		},
		done: func() bool {
			return !slices.ContainsFunc(pools, func(pool *resource) bool { return !pool.members.steady() })
		},
		fail: func() { res.state = "FAILED" },
		succeed: func() {
			for _, pool := range pools {
				r.erase(pool)
			}
			r.erase(res)
		},
	})
}

const kubeconfig = `apiVersion: v1
kind: ""
clusters:
- name: cluster-%[1]s
  cluster:
    server: https://%[2]s
    certificate-authority-data: %[3]s
users:
- name: user-%[1]s
  user:
    exec:
      apiVersion: client.authentication.k8s.io/v1beta1
      command: oci
      args: [ce, cluster, generate-token, --cluster-id, %[4]s, --region, %[5]s]
contexts:
- name: context-%[1]s
  context: {cluster: cluster-%[1]s, user: user-%[1]s}
current-context: context-%[1]s
`

func createKubeconfig(r *request) {
	res := r.parentOf(clusters)
	if !res.has("endpoints") {
		incorrectState(res)
	}
	if cmp.Or(r.in.text("tokenVersion"), "2.0.0") != "2.0.0" {
		invalid("The only token version is 2.0.0")
	}
	endpoints := res.child("endpoints")
	public := endpoints.text("publicEndpoint")
	private := endpoints.text("privateEndpoint")
	legacy := endpoints.text("kubernetes")
	server := map[string]string{"": cmp.Or(public, legacy, private), "PUBLIC_ENDPOINT": public, "PRIVATE_ENDPOINT": private, "LEGACY_KUBERNETES": legacy}[r.in.text("endpoint")]
	if server == "" {
		invalid("The cluster has no %s", r.in.text("endpoint"))
	}
	r.header.Set("Content-Type", "application/x-yaml")
	r.payload = fmt.Appendf(nil, kubeconfig, res.id[len(res.id)-11:], server,
		base64.StdEncoding.EncodeToString(res.control.caPEM), res.id, Region)
}
