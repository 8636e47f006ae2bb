// Package okeconfig is the part of the cluster file that belongs to the oke provider.
package okeconfig

import (
	"net/netip"
	"time"

	"github.com/drover-project/drover/internal/spec"
)

// Provider describes oke to package spec.
var Provider = &spec.Provider{
	Name:        "oke",
	Description: "Run the cluster on Oracle OKE.",
	Features:    []spec.Feature{spec.ManagedControlPlane, spec.Cloud, spec.MachineTypes, spec.MachineGroups, spec.PodRange, spec.Attach},
	NewSection:  func() spec.Section { return new(OKE) },

	PoolInstance: spec.FieldsFrom(Instance{Compute: Compute{Mode: NodePool}}),
	// Machines take longer to join here, and bare metal much longer.
	SetDefaults:  func(c *spec.Cluster) { c.PoolDefaults.Roll.JoinTimeout = 30 * time.Minute },
	SplitSecrets: splitSecrets,

	SmallestNodeRange: 22,

	StarterMachine: NodePool.defaultShape(),
	Starter: `oke:
  region: eu-frankfurt-1
  compartment: ocid1.compartment.oc1..example  # replace with yours
`,
}

// File is a cluster file with its OCI fields decoded.
type File struct {
	*spec.Cluster
	OKE   *OKE
	Pools map[string]Pool
}

// FileOf decodes the OCI fields of a file.
func FileOf(cluster *spec.Cluster) *File {
	return &File{Cluster: cluster, OKE: spec.SectionOf[*OKE](cluster), Pools: spec.MapPools(cluster, PoolOf)}
}

// OKE holds the settings of a cluster on Oracle OKE, or of pools that are attached to one.
type OKE struct {
	Region      string `json:"region" jsonschema:"required" jsonschema_description:"The OCI region, such as eu-frankfurt-1."`
	Compartment string `json:"compartment" jsonschema:"required" jsonschema_description:"The OCID of the compartment that holds the cluster and its store, a private bucket."`
	Cluster     string `json:"cluster,omitempty" jsonschema_description:"The OCID of an existing cluster to attach the pools to. drover never changes or deletes it."`

	Type       string              `json:"type" jsonschema:"enum=enhanced,enum=basic" jsonschema_description:"The default is enhanced. A basic cluster has no addons and only the mode node-pool. It cannot go back to basic."`
	PodNetwork string              `json:"podNetwork" jsonschema:"enum=flannel,enum=native" jsonschema_description:"The default is flannel. With native, pods take addresses of the VCN. It cannot change later. Neither enforces NetworkPolicies by itself."`
	SecretsKey string              `json:"secretsKey,omitempty" jsonschema_description:"The OCID of a KMS key for Secrets, in place of Oracle's. It cannot change later."`
	Addons     map[string]OKEAddon `json:"addons,omitempty" jsonschema_description:"Add-ons that OKE manages, by their names in OKE. If OKE installed one itself, drover only configures it."`
	Bastion    *OKEBastion         `json:"bastion,omitempty" jsonschema_description:"A bastion of OCI's Bastion service, for sessions to nodes and to a private API."`

	IAM          bool   `json:"iam" jsonschema_description:"Create the dynamic groups and policies that the pools and keys need. The default is true."`
	TagNamespace string `json:"tagNamespace,omitempty" jsonschema_description:"An existing tag namespace with a key named cluster, which dynamic groups use to match the machines. By default drover creates one."`
}

// SetDefaults implements yamlpos.Defaulter.
func (o *OKE) SetDefaults() { *o = OKE{Type: "enhanced", PodNetwork: "flannel", IAM: true} }

// Facts implements spec.Section.
func (o *OKE) Facts() spec.Facts {
	return spec.Facts{Region: o.Region, Attached: o.Cluster != "", ServiceLoadBalancers: true}
}

// OKEAddon is an add-on that OKE installs.
type OKEAddon struct {
	Version  string            `json:"version,omitempty" jsonschema_description:"Its version. With none, OKE keeps it up to date."`
	Settings map[string]string `json:"settings,omitempty" jsonschema_description:"Its configuration."`
}

// OKEBastion says who may open sessions.
type OKEBastion struct {
	Allow []netip.Prefix `json:"allow" jsonschema:"required" jsonschema_description:"The IPv4 ranges that may reach it."`
}
