package awsdouble

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net/netip"
	"regexp"
	"slices"
	"time"
)

type eksCluster struct {
	eksEntity
	clusterSettings
	version, roleARN, keyARN string
	endpoint, issuer         string
	caPEM                    []byte
	services                 netip.Prefix
	ownGroup                 *securityGroup
	ports                    []*networkInterface
	upgraded                 time.Time // when its last upgrade ended, unless that has been rolled back

	addons        map[string]*addon
	entries       map[string]*accessEntry // by principal; in CONFIG_MAP mode they stand for aws-auth
	podIdentities map[string]*podIdentity // by id
	nodegroups    map[string]*nodegroup
	insights      map[string]EKSInsight
}

var (
	clusterName   = regexp.MustCompile(`^[0-9A-Za-z][\w-]{0,99}$`)
	privateRanges = mapSlice([]string{"10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16"}, netip.MustParsePrefix)
	eksLinkedRole = linkedRoleARN(eksPrincipal, "AWSServiceRoleForAmazonEKS")
)

// parts returns the cluster and all that is in it.
func (k *eksCluster) parts() []*eksEntity {
	return slices.Concat([]*eksEntity{&k.eksEntity},
		mapSlice(sortedValues(k.addons), func(a *addon) *eksEntity { return &a.eksEntity }),
		mapSlice(sortedValues(k.entries), func(e *accessEntry) *eksEntity { return &e.eksEntity }),
		mapSlice(sortedValues(k.podIdentities), func(p *podIdentity) *eksEntity { return &p.eksEntity }),
		mapSlice(sortedValues(k.nodegroups), func(n *nodegroup) *eksEntity { return &n.eksEntity }))
}

func (r *request) namedCluster() *eksCluster {
	k := r.clusters[r.in.need("clusterName")]
	if k == nil {
		eksNotFound.refuse("No cluster found for name: %s.", r.in.str("clusterName"))
	}
	return k
}

// servingCluster is namedCluster for actions that need a control plane.
func (r *request) servingCluster() *eksCluster {
	k := r.namedCluster()
	if !oneOf(k.status, eksActive, eksUpdating) {
		eksBadRequest.refuse("Cluster '%s' is not in ACTIVE status: it is %s", k.name, k.status)
	}
	return k
}

// idleCluster is namedCluster for actions that cannot overlap with an update.
func (r *request) idleCluster() *eksCluster {
	k := r.servingCluster()
	k.requireIdle()
	return k
}

func createCluster(r *request) doc {
	name := r.in.matching("clusterName", clusterName)
	k := &eksCluster{
		eksEntity: r.newEKSEntity(name, "cluster/"+name, r.in.at("tags")),
		version:   r.in.text("version", defaultKubernetes),
		roleARN:   r.passRole(r.in.need("roleArn"), eksPrincipal, eksPrincipal).arn,
		keyARN:    r.encryptionKey(),
		addons:    map[string]*addon{}, entries: map[string]*accessEntry{}, podIdentities: map[string]*podIdentity{},
		nodegroups: map[string]*nodegroup{}, insights: map[string]EKSInsight{},
	}
	checkKubernetes(k.version)
	r.in.need("resourcesVpcConfig.subnetIds.1")
	k.clusterSettings = r.clusterSettings(clusterSettings{
		public: true, publicRanges: []string{"0.0.0.0/0"}, mode: configMapMode, support: "EXTENDED",
	})
	k.services = serviceRange(r.in.at("kubernetesNetworkConfig"), k.vpc())
	creatorIsAdmin := r.in.flag("accessConfig.bootstrapClusterCreatorAdminPermissions", true)
	switch {
	case !creatorIsAdmin && k.mode == configMapMode:
		eksInvalid.refuse("bootstrapClusterCreatorAdminPermissions must be true if the authentication mode is CONFIG_MAP")
	case r.clusters[name] != nil:
		eksInUse.refuse("Cluster already exists with name: %s", name)
	}
	r.requireLinkedRole(eksPrincipal, "AWSServiceRoleForAmazonEKS")

	r.clusters[name] = k
	r.addEntry(k, eksLinkedRole, standardEntry, nil).grant("AmazonEKSClusterInsightsPolicy", nil, r.now)
	if creatorIsAdmin {
		r.addEntry(k, r.principalOf(r.caller), standardEntry, nil).grant(clusterAdminPolicy, nil, r.now)
	}
	r.addClusterGroup(k)
	r.placeCluster(k)
	c := r.Cloud
	c.after(c.opts.EKS.Cluster, func() { c.startCluster(k) })
	return doc{"cluster": k.view()}
}

func (r *request) encryptionKey() string {
	configs := r.in.list("encryptionConfig")
	if len(configs) == 0 {
		return ""
	}
	if len(configs) > 1 || !slices.Equal(configs[0].strs("resources"), []string{"secrets"}) {
		eksInvalid.refuse("There is at most one encryptionConfig, and its only resource is secrets")
	}
	arn := configs[0].need("provider.keyArn")
	key := r.findKey(arn)
	if key == nil || !key.deletion.IsZero() || !glob("arn:*", arn) {
		eksInvalid.refuse("The KeyArn in encryptionConfig provider %s is not found, or is not enabled", arn)
	}
	r.require("kms:DescribeKey", r.keyResource(key))
	r.require("kms:CreateGrant", r.keyResource(key))
	return arn
}

func serviceRange(in *params, v *vpc) netip.Prefix {
	in.only("serviceIpv4Cidr ipFamily")
	if in.choice("ipFamily", "ipv4", "ipv4", "ipv6") == "ipv6" {
		unmodelled("IPv6 clusters")
	}
	fallback := "10.100.0.0/16"
	if privateRanges[0].Overlaps(v.cidr) {
		fallback = "172.20.0.0/16"
	}
	services, err := netip.ParsePrefix(in.text("serviceIpv4Cidr", fallback))
	isBlock := err == nil && services == services.Masked()
	switch {
	case !isBlock || services.Bits() < 12 || services.Bits() > 24:
		eksInvalid.refuse("serviceIpv4Cidr must be a CIDR block between /24 and /12")
	case !slices.ContainsFunc(privateRanges, func(private netip.Prefix) bool { return covers(private, services) }):
		eksInvalid.refuse("serviceIpv4Cidr must be within one of %v", privateRanges)
	case services.Overlaps(v.cidr):
		eksInvalid.refuse("serviceIpv4Cidr overlaps with the VPC's block %s", v.cidr)
	}
	return services
}

func (c *Cloud) addClusterGroup(k *eksCluster) {
	const description = "EKS created security group applied to ENI that is attached to EKS Control Plane master nodes, as well as any managed workloads."
	name := "eks-cluster-sg-" + k.name + "-" + c.newID("cluster group " + k.name)[:9]
	g := c.addSecurityGroup(k.vpc(), name, description, tags{
		"Name": name, "aws:eks:cluster-name": k.name, "kubernetes.io/cluster/" + k.name: "owned",
	})
	self := c.addRule(g, permission{protocol: anyProtocol, from: -1, to: -1, peer: g.id}, "", nil)
	// The group's id is not returned until the cluster is active, and by then it is visible.
	k.ownGroup = g
	g.createdAt = time.Time{}
	self.createdAt = time.Time{}
}

// placeCluster puts the control plane's interfaces where its settings say.
func (c *Cloud) placeCluster(k *eksCluster) {
	groups := union(k.extraGroups, k.ownGroup)
	k.ports = c.ensureInterfaces(k.ports, k.subnets, groups, func(s *subnet) *networkInterface {
		return c.addManagedInterface(s, "interface", "Amazon EKS "+k.name, groups)
	})
}

func (c *Cloud) startCluster(k *eksCluster) {
	k.issuer = "https://oidc.eks." + Region + ".amazonaws.com/id/" + c.newUpperID("", "issuer "+k.name, 32)
	start, snapshot := c.opts.EKS.Start, c.clusterSnapshot(k)
	endpoint, caPEM := "https://127.0.0.1:1", selfSignedCA(c.now)
	c.callUnlocked(start != nil, func() (err error) {
		endpoint, caPEM, err = start(snapshot)
		return err
	}, func(err error) {
		k.status = "FAILED"
		if err == nil {
			k.status = eksActive
			k.endpoint = endpoint
			k.caPEM = caPEM
		}
	})
}

func selfSignedCA(now time.Time) []byte {
	public, private, _ := ed25519.GenerateKey(nil) // the system's source does not fail
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "kubernetes"}, NotBefore: now.Add(-time.Hour), NotAfter: now.AddDate(10, 0, 0),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		panic(err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func (k *eksCluster) view() doc {
	network := doc{
		"vpcId": k.vpc().id, "subnetIds": mapSlice(k.subnets, idOf), "securityGroupIds": mapSlice(k.extraGroups, idOf),
		"endpointPublicAccess": k.public, "endpointPrivateAccess": k.private, "publicAccessCidrs": k.publicRanges,
	}
	view := doc{
		"name": k.name, "arn": k.arn, "createdAt": epoch(k.created), "tags": k.tags, "status": k.status, "version": k.version,
		"platformVersion": "eks.1", "roleArn": k.roleARN, "resourcesVpcConfig": network, "logging": k.loggingView(),
		"kubernetesNetworkConfig": doc{"ipFamily": "ipv4", "serviceIpv4Cidr": k.services}, "certificateAuthority": doc{},
		"accessConfig": doc{"authenticationMode": k.mode}, "upgradePolicy": doc{"supportType": k.support},
		"deletionProtection": k.protected, "zonalShiftConfig": doc{"enabled": k.zonalShift},
	}
	if k.keyARN != "" {
		view["encryptionConfig"] = []doc{{"resources": []string{"secrets"}, "provider": doc{"keyArn": k.keyARN}}}
	}
	if k.endpoint == "" {
		return view
	}
	network["clusterSecurityGroupId"] = k.ownGroup.id
	return view.with(doc{"endpoint": k.endpoint, "certificateAuthority": doc{"data": k.caPEM}, "identity": doc{"oidc": doc{"issuer": k.issuer}}})
}

func describeCluster(r *request) doc { return doc{"cluster": r.namedCluster().view()} }

func listClusters(r *request) doc {
	return eksPage(r, "clusters", sortedKeys(r.clusters), itself, itself)
}

func deleteCluster(r *request) doc {
	k := r.namedCluster()
	switch {
	case k.status == eksDeleting:
		return doc{"cluster": k.view()}
	case oneOf(k.status, eksCreating, eksUpdating):
		eksInUse.refuse("Cannot delete because cluster %s is %s", k.name, k.status)
	case k.protected:
		eksBadRequest.refuse("The cluster %s has deletion protection enabled", k.name)
	case len(k.nodegroups) > 0:
		eksInUse.refuse("Cluster has nodegroups attached")
	}
	k.status = eksDeleting
	c, stop := r.Cloud, r.opts.EKS.Stop
	c.after(c.opts.EKS.Cluster, func() {
		c.callUnlocked(stop != nil, func() error {
			stop(k.name)
			return nil
		}, func(error) { c.removeCluster(k) })
	})
	return doc{"cluster": k.view()}
}

// removeCluster leaves the cluster's security group behind if anything else still depends on it.
func (c *Cloud) removeCluster(k *eksCluster) {
	for _, port := range k.ports {
		c.removeInterface(port)
	}
	if !c.dependedOn(k.ownGroup) {
		c.removeSecurityGroup(k.ownGroup)
	}
	delete(c.clusters, k.name)
}

func updateClusterVersion(r *request) doc {
	k, version := r.idleCluster(), r.in.need("version")
	class, category := "VersionUpdate", "UPGRADE_READINESS"
	nodeVersion := k.version
	switch checkKubernetes(version) - checkKubernetes(k.version) {
	case 1:
	case -1:
		class, category = "VersionRollback", "ROLLBACK_READINESS"
		nodeVersion = version
		r.checkRollback(k, version)
	default:
		eksInvalid.refuse("Unsupported Kubernetes minor version update from %s to %s", k.version, version)
	}
	for _, n := range sortedValues(k.nodegroups) {
		if n.version != nodeVersion {
			eksBadRequest.refuse("Nodegroup %s must be updated to match the cluster version %s before the cluster is updated", n.name, nodeVersion)
		}
	}
	for _, i := range sortedValues(k.insights) {
		blocks := i.Category == category && i.Status == "ERROR" && cmp.Or(i.KubernetesVersion, version) == version
		if blocks && !r.in.flag("force", false) {
			eksBadRequest.refuse("The upgrade is blocked by the insight '%s'. Resolve it, or use force.", i.Name)
		}
	}
	c, upgrade := r.Cloud, r.opts.EKS.Upgrade
	u := c.beginUpdate(&k.eksEntity, class, tags{"Version": version, "PlatformVersion": "eks.1"})
	c.after(c.opts.EKS.Update, func() {
		c.callUnlocked(upgrade != nil && u.issue == nil, func() error { return upgrade(k.name, version) }, func(err error) {
			if err != nil {
				u.issue = &eksIssue{"Unknown", err.Error()}
			}
			c.endUpdate(u, func() {
				k.version, k.upgraded = version, time.Time{}
				if class == "VersionUpdate" {
					k.upgraded = c.now
				}
			})
		})
	})
	return doc{"update": u.view()}
}

// mayRollBackTo follows the user guide's page on rolling a cluster back.
func (k *eksCluster) mayRollBackTo(version string, now time.Time) bool {
	return checkKubernetes(version) == checkKubernetes(k.version)-1 && now.Before(k.upgraded.AddDate(0, 0, 7))
}

func (r *request) checkRollback(k *eksCluster, version string) {
	if !k.mayRollBackTo(version, r.now) {
		eksInvalid.refuse("The cluster was not upgraded from %s within the last 7 days", version)
	}
	if r.supportOf(version) == "EXTENDED_SUPPORT" && k.support != "EXTENDED" {
		eksInvalid.refuse("Version %s needs the upgrade policy EXTENDED", version)
	}
	for _, a := range sortedValues(k.addons) {
		if !oneOf(version, compatibleKubernetes(a.name, a.version)...) && !r.in.flag("force", false) {
			eksBadRequest.refuse("The rollback is blocked: the add-on %s %s does not suit Kubernetes %s", a.name, a.version, version)
		}
	}
}

func listInsights(r *request) doc {
	k, filter := r.namedCluster(), r.in.at("filter")
	insights := filterSlice(sortedValues(k.insights), func(i EKSInsight) bool {
		return selects(filter.strs("categories"), i.Category) && selects(filter.strs("statuses"), i.Status) &&
			selects(filter.strs("kubernetesVersions"), i.KubernetesVersion)
	})
	return eksPage(r, "insights", insights, func(i EKSInsight) string { return i.Name }, func(i EKSInsight) doc {
		return doc{
			"id": digest([]byte(i.Name))[:32], "name": i.Name, "category": i.Category, "kubernetesVersion": opt(i.KubernetesVersion),
			"insightStatus": doc{"status": i.Status, "reason": opt(i.Reason)}, "lastRefreshTime": epoch(r.now),
		}
	})
}
