// Package okeconfig is the part of the cluster file that belongs to the oke provider.
package okeconfig

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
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

var isOCIDText = yamlpos.Pattern(`ocid1\.[a-z]+\.[-a-z0-9._]{1,230}`)

// isOCID returns a matcher for the OCIDs of these kinds of resource.
func isOCID(kinds ...string) func(string) bool {
	return func(text string) bool { return isOCIDText(text) && slices.Contains(kinds, strings.Split(text, ".")[1]) }
}

var (
	isCompartment = isOCID("compartment", "tenancy")
	isDomain      = yamlpos.Pattern(`[1-3]`)
	isTimeZone    = yamlpos.Pattern(`[A-Za-z][-+\w]{0,30}(/[-+\w]{1,30}){0,2}`)
	isPublicKey   = yamlpos.Pattern(`(ssh|ecdsa|sk)-[-@.\w]+ [A-Za-z0-9+/=]+( [ -~]*)?\n?`)
	isOSName      = yamlpos.Pattern(`[A-Za-z]+( [A-Za-z]+)* \d+(\.\d+)?`)
	isTagKey      = yamlpos.Pattern(`[!-\-/-~]{1,100}(\.[!-\-/-~]{1,100})?`)
	isIDText      = yamlpos.Pattern(`[A-Za-z0-9][-A-Za-z0-9._:/]*`)
	isNamespace   = yamlpos.Pattern(`[-\w]{1,100}`)
)

const cloudIDForm = "the cloud's id for it, in letters, digits and - . _ : /"

func isCloudID(text string) bool { return len(text) <= 255 && isIDText(text) }

// OCI allows ten free-form tags on a resource, and drover needs the rest.
const maxFreeFormTags = 7

type checker struct {
	*spec.Checker
	oke *OKE
}

// Check implements spec.Section.
func (o *OKE) Check(common *spec.Checker) {
	k := checker{common, o}
	for _, e := range k.PoolsAndDefaults() {
		k.CheckForm(e.Get("machine"), isCloudID, cloudIDForm)
		k.CheckForm(e.Get("image"), isCloudID, cloudIDForm)
	}
	if !k.Given(k.Section()) {
		return
	}
	k.checkSection(k.Section())
	k.checkTags(k.Root.Get("tags"), k.Cluster.Tags)
	for _, e := range k.Pools() {
		pool := PoolOf(e.Pool)
		k.checkPoolFields(pool, e.Entry)
		k.checkApplicable(pool, e.Entry)
		k.checkConflicts(pool, e.Entry)
		if len(pool.Tags) > 0 {
			tags := maps.Clone(pool.Tags)
			maps.Copy(tags, k.Cluster.Tags)
			k.checkTags(e.Get("tags"), tags)
		}
		e.Machine = cmp.Or(e.Machine, pool.Mode.defaultShape())
		k.Cluster.Pools[e.Key] = e.Pool
	}
	k.CheckReplaces(isOCID("nodepool", "instancepool"), "the OCID of a node pool or an instance pool")
}

func (k *checker) checkSection(section yamlpos.Entry) {
	k.CheckForm(section.Get("region"), spec.IsRegion, "a region such as eu-frankfurt-1")
	k.CheckForm(section.Get("compartment"), isCompartment, "an OCID that starts with ocid1.compartment.")
	k.checkOCID(section.Get("cluster"), "cluster")
	k.checkOCID(section.Get("secretsKey"), "key")
	k.CheckForm(section.Get("tagNamespace"), isNamespace, "a tag namespace's name")
	if k.Cluster.Attached() {
		k.CheckAttached("type", "podNetwork", "secretsKey", "addons", "bastion")
		k.Cluster.Network.Pods = netip.Prefix{}
	} else if k.oke.PodNetwork == "native" {
		k.Forbid(k.Root.Get("network").Get("pods"), "pods does not apply with podNetwork: native, where pods take addresses of the VCN")
		k.Cluster.Network.Pods = netip.Prefix{}
	}
	k.RequireKey(section.Get("addons"), k.oke.Type != "basic", "addons need an enhanced cluster")
	allow := section.Get("bastion").Get("allow")
	k.Require(allow, len(allow.ItemEntries()) > 0, "allow is empty, so nobody could reach the bastion")
}

func (k *checker) checkOCID(e yamlpos.Entry, kind string) {
	k.CheckForm(e, isOCID(kind), "an OCID that starts with ocid1."+kind+".")
}

// checkTags checks the keys in a map of tags, and counts those in all.
func (k *checker) checkTags(tags yamlpos.Entry, all map[string]string) {
	for _, e := range tags.Fields() {
		k.RequireKey(e, isTagKey(e.Key) && !strings.HasPrefix(e.Key, "drover-"),
			"invalid tag %s: on oke a key has no space, does not start with drover-, and has a dot only as namespace.key for a defined tag", yamlpos.Quote(e.Key))
	}
	freeForm := slices.DeleteFunc(slices.Collect(maps.Keys(all)), func(key string) bool { return strings.Contains(key, ".") })
	if k.Given(tags) && len(freeForm) > maxFreeFormTags {
		k.Report(tags.At, "there are %d free-form tags, and OCI leaves room for %d", len(freeForm), maxFreeFormTags)
	}
}
