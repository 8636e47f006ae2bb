package awsdouble

import (
	"bytes"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing/synctest"
	"time"

	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/service/eks/types"
	authentication "k8s.io/api/authentication/v1"
)

var slowEKS = Options{
	PageSize: 4, Lag: 5 * time.Second, Boot: 10 * time.Second, Shutdown: 10 * time.Second,
	EKS: EKSOptions{Cluster: 10 * time.Minute, Update: 5 * time.Minute, Addon: time.Minute, Nodegroup: time.Minute},
}

const (
	prod       = `"Name":"prod"`
	inProd     = `"ClusterName":"prod"`
	workers    = inProd + `,"NodegroupName":"workers"`
	apiMode    = `,"AccessConfig":{"AuthenticationMode":"API"}`
	badEKS     = "InvalidParameterException "
	busyEKS    = "ResourceInUseException"
	missingEKS = "ResourceNotFoundException"
)

var nodeRoleARN = iamARN("role/k/node")

// An eksNetwork is a testNetwork with a role for clusters.
type eksNetwork struct {
	testNetwork
	role string
}

func (w *fixture) roleFor(name, service string) string {
	trust := allowing(`"Principal":{"Service":"` + service + `"},"Action":["sts:AssumeRole","sts:TagSession"]`)
	return *call(w, w.iam.CreateRole, `"RoleName":%q,"AssumeRolePolicyDocument":%q`, name, trust).Role.Arn
}

func (w *fixture) eksNetwork() eksNetwork {
	return eksNetwork{w.testNetwork(), w.roleFor("cluster", eksPrincipal)}
}

func (s eksNetwork) cluster() string {
	return fmt.Sprintf(`%s,"RoleArn":%q,"ResourcesVpcConfig":{"SubnetIds":[%q,%q]}`, prod, s.role, s.subnets[0], s.subnets[1])
}

func (s eksNetwork) workers() string {
	return fmt.Sprintf(`%s,"NodeRole":%q,"Subnets":[%q,%q]`, workers, nodeRoleARN, s.subnets[0], s.subnets[1])
}

func (w *fixture) activeCluster(more string) eksNetwork {
	s := w.eksNetwork()
	time.Sleep(w.opts.Lag)
	call(w, w.eks.CreateCluster, `%s%s`, s.cluster(), more)
	time.Sleep(w.opts.EKS.Cluster)
	synctest.Wait()
	return s
}

func (w *fixture) prod() EKSCluster {
	k, _ := w.EKSCluster("prod")
	return k
}

// outcome waits, and returns an update's status with any error code.
func (w *fixture) outcome(u *types.Update, of string) string {
	time.Sleep(time.Hour)
	u = call(w, w.eks.DescribeUpdate, `%s,"UpdateId":%q%s`, prod, *u.Id, of).Update
	return string(u.Status) + strings.Join(mapSlice(u.Errors, func(e types.ErrorDetail) string { return " " + string(e.ErrorCode) }), "")
}

func (w *fixture) parameter(name string) string {
	return *call(w, w.ssm.GetParameter, `"Name":%q`, name).Parameter.Value
}

func nodeImages(w *fixture) {
	const linux, rocket = "/aws/service/eks/optimized-ami/1.34/amazon-linux-2023/x86_64/standard/recommended/", "/aws/service/bottlerocket/aws-k8s-1.34/x86_64/latest/"
	image := call(w, w.ec2.DescribeImages, `"ImageIds":[%q],"Owners":["amazon"]`, w.parameter(linux+"image_id")).Images[0]
	same(w, *image.Name+" "+*image.ImageOwnerAlias, "amazon-eks-node-al2023-x86_64-standard-1.34-v20260101 amazon")
	image = call(w, w.ec2.DescribeImages, `"ImageIds":[%q]`, w.parameter(rocket+"image_id")).Images[0]
	same(w, *image.Name+" "+*image.BlockDeviceMappings[1].DeviceName, "bottlerocket-aws-k8s-1.34-x86_64-v1.50.0-abcdef12 /dev/xvdb")
	w.PublishAL2023("20260202")
	w.PublishBottlerocket("1.51.0-01234567")
	same(w, w.parameter(linux+"release_version")+" "+w.parameter(rocket+"image_version"), "1.34.2-20260202 1.51.0-01234567")
	refused(w, "ParameterNotFound", w.ssm.GetParameter, `"Name":%q`, strings.Replace(linux, "1.34", "1.20", 1)+"image_id")
	narrow := w.as(w.User("narrow", allowing(`"Action":"ssm:GetParameter","Resource":"arn:aws:ssm:*::parameter/aws/service/eks/*"`)))
	narrow.parameter(linux + "image_id")
	refused(w, "AccessDeniedException", narrow.ssm.GetParameter, `"Name":%q`, rocket+"image_id")
}

func eksClusters(w *fixture) {
	s := w.eksNetwork()
	key := *call(w, w.kms.CreateKey, ``).KeyMetadata.Arn
	before := w.Remains()
	refused(w, badEKS+"could not be assumed", w.eks.CreateCluster, `%s`, s.cluster())
	time.Sleep(w.opts.Lag)
	refused(w, badEKS+"could not be assumed", w.eks.CreateCluster, `%s,"RoleArn":%q`, s.cluster(), nodeRoleARN)
	refused(w, badEKS+"two different AZs", w.eks.CreateCluster, `%s,"ResourcesVpcConfig":{"SubnetIds":[%q]}`, s.cluster(), s.subnets[0])
	for block, reason := range map[string]string{"10.0.0.0/20": "overlaps", "100.64.0.0/16": "within", "172.20.0.0/25": "between"} {
		refused(w, badEKS+reason, w.eks.CreateCluster, `%s,"KubernetesNetworkConfig":{"ServiceIpv4Cidr":%q}`, s.cluster(), block)
	}
	request := fmt.Sprintf(`%s,"Tags":{"a.b/c":"d"},"EncryptionConfig":[{"Resources":["secrets"],"Provider":{"KeyArn":%q}}],"ClientRequestToken":%q`,
		s.cluster(), key, strings.Repeat("t", 36))
	permissions := []string{"eks:CreateCluster", "eks:TagResource", "iam:PassRole", "kms:DescribeKey", "kms:CreateGrant", "iam:CreateServiceLinkedRole"}
	for _, lacking := range permissions {
		caller := w.as(w.User("some", allowing(`"NotAction":"`+lacking+`","Resource":"*"`)))
		refused(w, "AccessDeniedException "+lacking, caller.eks.CreateCluster, `%s`, request)
	}
	same(w, call(w, w.eks.CreateCluster, `%s`, request).Cluster.Endpoint, nil)
	call(w, w.eks.CreateCluster, `%s`, request)
	refused(w, busyEKS, w.eks.CreateCluster, `%s`, s.cluster())
	refused(w, busyEKS, w.eks.DeleteCluster, prod)
	time.Sleep(w.opts.EKS.Cluster)

	k := call(w, w.eks.DescribeCluster, prod).Cluster
	same(w, fmt.Sprintln(k.Status, *k.Version, k.AccessConfig.AuthenticationMode, *k.KubernetesNetworkConfig.ServiceIpv4Cidr), "ACTIVE 1.34 CONFIG_MAP 172.20.0.0/16\n")
	caPEM, _ := base64.StdEncoding.DecodeString(*k.CertificateAuthority.Data)
	same(w, x509.NewCertPool().AppendCertsFromPEM(caPEM), true)
	refused(w, "DependencyViolation", w.ec2.DeleteSecurityGroup, `"GroupId":%q`, *k.ResourcesVpcConfig.ClusterSecurityGroupId)
	same(w, call(w, w.eks.ListClusters, ``).Clusters, []string{"prod"})
	same(w, *call(w, w.eks.DescribeClusterVersions, `"DefaultOnly":true,"ClusterVersions":["1.33","1.34"]`).ClusterVersions[0].ClusterVersion, "1.34")
	call(w, w.eks.TagResource, `"ResourceArn":%q,"Tags":{"e":"f"}`, *k.Arn)
	call(w, w.eks.UntagResource, `"ResourceArn":%q,"TagKeys":["a.b/c"]`, *k.Arn)
	same(w, call(w, w.eks.ListTagsForResource, `"ResourceArn":%q`, *k.Arn).Tags, map[string]string{"e": "f"})

	const audit = `,"Logging":{"ClusterLogging":[{"Enabled":true,"Types":["audit"]}]}`
	refused(w, "InvalidRequestException authentication mode", w.eks.ListAccessEntries, inProd)
	refused(w, badEKS+"Only one type", w.eks.UpdateClusterConfig, prod+audit+`,"DeletionProtection":true`)
	refused(w, badEKS+"Unsupported authentication mode", w.eks.UpdateClusterConfig, prod+apiMode)
	u := call(w, w.eks.UpdateClusterConfig, prod+audit).Update
	refused(w, busyEKS, w.eks.UpdateClusterVersion, prod+`,"Version":"1.35"`)
	same(w, w.outcome(u, ""), "Successful")
	refused(w, badEKS+"No changes needed", w.eks.UpdateClusterConfig, prod+audit)

	refused(w, badEKS+"minor version", w.eks.UpdateClusterVersion, prod+`,"Version":"1.36"`)
	w.AddInsight("prod", EKSInsight{"Removed APIs", "UPGRADE_READINESS", "1.35", "ERROR", "still in use"})
	same(w, len(call(w, w.eks.ListInsights, inProd+`,"Filter":{"Statuses":["ERROR"]}`).Insights), 1)
	refused(w, "InvalidRequestException Removed APIs", w.eks.UpdateClusterVersion, prod+`,"Version":"1.35"`)
	w.FailNextUpdate("prod", "IpNotAvailable", "no room")
	for _, want := range []string{"Failed IpNotAvailable 1.34", "Successful 1.35"} {
		u = call(w, w.eks.UpdateClusterVersion, prod+`,"Version":"1.35","Force":true`).Update
		same(w, w.outcome(u, "")+" "+w.prod().Version, want)
	}
	same(w, len(call(w, w.eks.ListUpdates, prod).UpdateIds), 3)

	call(w, w.eks.DeleteCluster, prod)
	time.Sleep(w.opts.EKS.Cluster)
	refused(w, missingEKS, w.eks.DescribeCluster, prod)
	same(w, w.Remains(), before)
}

func eksAddons(w *fixture) {
	s, pods := w.activeCluster(""), w.roleFor("pods", podsPrincipal)
	const dns, proxy, cni = inProd + `,"AddonName":"coredns"`, inProd + `,"AddonName":"kube-proxy"`, inProd + `,"AddonName":"vpc-cni"`
	offers := call(w, w.eks.DescribeAddonVersions, `"AddonName":"kube-proxy","KubernetesVersion":"1.34"`).Addons[0].AddonVersions
	same(w, fmt.Sprintln(len(offers), *offers[0].AddonVersion, offers[0].Compatibilities[0].DefaultVersion), "3 v1.34.0-eksbuild.1 true\n")
	refused(w, badEKS+"not supported", w.eks.CreateAddon, proxy+`,"AddonVersion":"v1.35.0-eksbuild.1"`)
	call(w, w.eks.CreateAddon, dns)
	refused(w, busyEKS, w.eks.CreateAddon, dns)
	refused(w, busyEKS, w.eks.UpdateAddon, dns)
	time.Sleep(time.Minute)
	a := call(w, w.eks.DescribeAddon, dns).Addon
	same(w, fmt.Sprintln(a.Status, a.Health.Issues[0].Code), "DEGRADED InsufficientNumberOfReplicas\n")
	call(w, w.eks.CreateNodegroup, `%s`, s.workers())
	u := call(w, w.eks.UpdateAddon, dns+`,"AddonVersion":"v1.13.1-eksbuild.1","ConfigurationValues":"{}"`).Update
	same(w, w.outcome(u, `,"AddonName":"coredns"`), "Successful")
	same(w, w.prod().Addons["coredns"], EKSAddon{Status: "ACTIVE", Version: "v1.13.1-eksbuild.1", Configuration: "{}"})
	refused(w, missingEKS, w.eks.DescribeUpdate, prod+`,"UpdateId":%q`, *u.Id)

	call(w, w.eks.CreateAddon, cni+`,"PodIdentityAssociations":[{"ServiceAccount":"aws-node","RoleArn":%q}]`, pods)
	same(w, call(w, w.eks.ListAddons, inProd).Addons, []string{"coredns", "vpc-cni"})
	const app = inProd + `,"Namespace":"shop","ServiceAccount":"app","RoleArn":%q`
	refused(w, badEKS+"trusted entity", w.eks.CreatePodIdentityAssociation, app, nodeRoleARN)
	id := *call(w, w.eks.CreatePodIdentityAssociation, app, pods).Association.AssociationId
	refused(w, busyEKS, w.eks.CreatePodIdentityAssociation, app, pods)
	same(w, len(call(w, w.eks.ListPodIdentityAssociations, inProd).Associations), 2)
	other := w.roleFor("other", podsPrincipal)
	call(w, w.eks.DeleteAddon, cni+`,"Preserve":true`)
	time.Sleep(time.Minute)
	call(w, w.eks.UpdatePodIdentityAssociation, inProd+`,"AssociationId":%q,"RoleArn":%q`, id, other)
	same(w, w.prod().PodIdentities, map[string]string{"shop/app": other})
	call(w, w.eks.DescribePodIdentityAssociation, inProd+`,"AssociationId":%q`, id)
	call(w, w.eks.DeletePodIdentityAssociation, inProd+`,"AssociationId":%q`, id)
	refused(w, missingEKS, w.eks.DescribePodIdentityAssociation, inProd+`,"AssociationId":%q`, id)
}

// token signs for a cluster, or for none.
func (w *fixture) token(creds Credentials, cluster string) string {
	httpRequest := httptest.NewRequest(http.MethodGet, "https://sts."+Region+".amazonaws.com/?Action=GetCallerIdentity&Version=2011-06-15&X-Amz-Expires=60", nil)
	if cluster != "" {
		httpRequest.Header.Set(clusterHeader, cluster)
	}
	signed, _, err := v4.NewSigner().PresignHTTP(w.t.Context(), sdkCredentials(creds), httpRequest, digest(nil), "sts", Region, time.Now())
	same(w, err, nil)
	return "k8s-aws-v1." + base64.RawURLEncoding.EncodeToString([]byte(signed))
}

// review returns who a token is to the cluster, which may be nobody.
func (w *fixture) review(token string) string {
	review, answer := authentication.TokenReview{Spec: authentication.TokenReviewSpec{Token: token}}, httptest.NewRecorder()
	body, _ := json.Marshal(review)
	w.TokenWebhook("prod").ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/", bytes.NewReader(body)))
	same(w, json.Unmarshal(answer.Body.Bytes(), &review), nil)
	if !review.Status.Authenticated {
		return "nobody"
	}
	return fmt.Sprint(review.Status.User.Username, review.Status.User.Groups)
}

func eksAccess(w *fixture) {
	s := w.activeCluster(apiMode)
	admin := w.User("admin")
	session := w.Session("team", "ann")
	token := w.token(admin, "prod")
	same(w, w.review(token), iamARN("user/admin")+"[system:masters]")
	forged := admin
	forged.SecretAccessKey += "x"
	for _, bad := range []string{w.token(admin, "test"), w.token(admin, ""), w.token(forged, "prod"), w.token(session, "prod"), token + "=", ""} {
		same(w, w.review(bad), "nobody")
	}
	time.Sleep(16 * time.Minute)
	same(w, w.review(token), "nobody")

	team := fmt.Sprintf(inProd+`,"PrincipalArn":%q`, iamARN("role/team"))
	policy := team + `,"PolicyArn":"` + accessPolicyPrefix + clusterAdminPolicy + `"`
	refused(w, badEKS+"invalid principal", w.eks.CreateAccessEntry, `%s`, team)
	w.roleFor("team", ec2Principal)
	refused(w, badEKS+"must not match", w.eks.CreateAccessEntry, `%s,"KubernetesGroups":["system:masters"]`, team)
	call(w, w.eks.CreateAccessEntry, `%s,"KubernetesGroups":["dev"]`, team)
	refused(w, busyEKS, w.eks.CreateAccessEntry, `%s,"Type":"EC2_LINUX"`, team)
	call(w, w.eks.AssociateAccessPolicy, `%s,"AccessScope":{"Type":"namespace","Namespaces":["shop"]}`, policy)
	same(w, w.review(w.token(session, "prod")), "arn:aws:sts::"+Account+":assumed-role/team/ann[dev]")
	call(w, w.eks.UpdateAccessEntry, `%s,"Username":"team:{{SessionName}}"`, team)
	call(w, w.eks.AssociateAccessPolicy, `%s,"AccessScope":{"Type":"cluster"}`, policy)
	same(w, w.review(w.token(session, "prod")), "team:ann[system:masters]")
	w.Expire(session)
	same(w, w.review(w.token(session, "prod")), "nobody")
	same(w, len(call(w, w.eks.ListAssociatedAccessPolicies, `%s`, team).AssociatedAccessPolicies), 1)
	call(w, w.eks.DisassociateAccessPolicy, `%s`, policy)
	same(w, len(w.prod().AccessEntries[iamARN("role/team")].Policies), 0)
	call(w, w.eks.DeleteAccessEntry, `%s`, team)
	same(w, call(w, w.eks.ListAccessEntries, inProd).AccessEntries, []string{eksLinkedRole, iamARN("user/admin")})

	call(w, w.asg.CreateAutoScalingGroup, `%s`, s.pool(1))
	node, entry := w.Instances()[0], fmt.Sprintf(inProd+`,"PrincipalArn":%q`, nodeRoleARN)
	same(w, w.HasNodeAccess("prod", node.ID), false)
	call(w, w.eks.CreateAccessEntry, `%s,"Type":"EC2_LINUX"`, entry)
	same(w, w.review(w.token(w.InstanceCredentials(node.ID), "prod")), "system:node:"+node.PrivateDNSName+"[system:nodes system:bootstrappers]")
	call(w, w.eks.CreateNodegroup, `%s`, s.workers())
	same(w, *call(w, w.eks.DescribeAccessEntry, `%s`, entry).AccessEntry.Type, nodeEntry)
	same(w, w.HasNodeAccess("prod", node.ID), true)
	call(w, w.eks.DeleteNodegroup, workers)
	same(w, w.HasNodeAccess("prod", node.ID), false)
}

func eksNodegroups(w *fixture) {
	s := w.activeCluster(apiMode)
	const of, template = `,"NodegroupName":"workers"`, `,"LaunchTemplate":{"Name":"managed"}`
	call(w, w.ec2.CreateLaunchTemplate, `"LaunchTemplateName":"managed","LaunchTemplateData":{"InstanceType":"m5.large",%s}`, tagged("instance", "one"))
	time.Sleep(w.opts.Lag)
	before := w.Remains()
	refused(w, badEKS+"IamInstanceProfile", w.eks.CreateNodegroup, `%s,"LaunchTemplate":{"Name":"node"}`, s.workers())
	refused(w, badEKS+"not in both", w.eks.CreateNodegroup, `%s,"InstanceTypes":["m5.large"]`+template, s.workers())
	refused(w, badEKS+"architecture", w.eks.CreateNodegroup, `%s,"AmiType":"BOTTLEROCKET_ARM_64"`+template, s.workers())
	call(w, w.eks.CreateNodegroup, `%s,"Labels":{"a.b/c":"d"},"Taints":[{"Key":"k","Effect":"NO_SCHEDULE"}]`+template, s.workers())
	refused(w, busyEKS, w.eks.UpdateNodegroupVersion, workers)
	refused(w, busyEKS, w.eks.DeleteCluster, prod)
	time.Sleep(2 * time.Minute)
	n := call(w, w.eks.DescribeNodegroup, workers).Nodegroup
	same(w, fmt.Sprintln(n.Status, *n.ReleaseVersion), "ACTIVE 1.34.2-20260101\n")
	same(w, call(w, w.eks.ListNodegroups, inProd).Nodegroups, []string{"workers"})
	fleet := func() []string {
		return mapSlice(w.Instances(), func(i Instance) string { return i.Tags["eks:nodegroup-name"] + " " + i.Tags["Name"] })
	}
	same(w, fleet(), []string{"workers one", "workers one"})
	same(w, w.Instances()[0].SecurityGroups, []string{w.prod().SecurityGroup})

	refused(w, badEKS+"greater than desired", w.eks.UpdateNodegroupConfig, workers+`,"ScalingConfig":{"MinSize":3,"MaxSize":4}`)
	u := call(w, w.eks.UpdateNodegroupConfig, workers+`,"ScalingConfig":{"MaxSize":3},"NodeRepairConfig":{"Enabled":true},
		"Labels":{"RemoveLabels":["a.b/c"],"AddOrUpdateLabels":{"e":"f"}},"Taints":{"AddOrUpdateTaints":[{"Key":"k","Value":"v","Effect":"NO_SCHEDULE"}]}`).Update
	same(w, w.outcome(u, of), "Successful")
	call(w, w.asg.SetDesiredCapacity, `"AutoScalingGroupName":%q,"DesiredCapacity":3`, *n.Resources.AutoScalingGroups[0].Name)
	time.Sleep(time.Minute)
	group, ids := w.prod().Nodegroups["workers"], mapSlice(w.Instances(), func(i Instance) string { return i.ID })
	same(w, fmt.Sprint(group.Desired, group.Labels, group.Taints), "3 map[e:f] [{k v NO_SCHEDULE}]")

	call(w, w.ec2.CreateLaunchTemplateVersion, `"LaunchTemplateName":"managed","SourceVersion":"1","LaunchTemplateData":{%s}`, tagged("instance", "two"))
	const second = workers + `,"LaunchTemplate":{"Name":"managed","Version":"2"}`
	refused(w, badEKS+"created with", w.eks.UpdateNodegroupVersion, workers+`,"LaunchTemplate":{"Name":"node"}`)
	w.FailNextUpdate("workers", "PodEvictionFailure", "a budget")
	same(w, w.outcome(call(w, w.eks.UpdateNodegroupVersion, second).Update, of), "Failed PodEvictionFailure")
	w.RefuseLaunches(func(string, string, string, bool) string { return "no capacity" })
	same(w, w.outcome(call(w, w.eks.UpdateNodegroupVersion, second).Update, of), "Failed NodeCreationFailure")
	w.RefuseLaunches(nil)
	same(w, w.prod().Nodegroups["workers"], group)
	same(w, mapSlice(w.Instances(), func(i Instance) string { return i.ID }), ids)

	w.PublishAL2023("20260202")
	u = call(w, w.eks.UpdateNodegroupVersion, second).Update
	time.Sleep(time.Minute + 25*time.Second)
	same(w, fleet(), []string{"workers one", "workers one", "workers two", "workers two"})
	same(w, w.outcome(u, of), "Successful")
	same(w, fleet(), []string{"workers two", "workers two", "workers two"})
	refused(w, badEKS+"roll back", w.eks.UpdateNodegroupVersion, workers+`,"ReleaseVersion":"1.34.2-20260101"`)
	same(w, w.outcome(call(w, w.eks.UpdateClusterVersion, prod+`,"Version":"1.35"`).Update, ""), "Successful")
	refused(w, "InvalidRequestException must be updated", w.eks.UpdateClusterVersion, prod+`,"Version":"1.36"`)
	same(w, w.outcome(call(w, w.eks.UpdateNodegroupVersion, workers).Update, of), "Successful")
	same(w, w.prod().Nodegroups["workers"].Release, "1.35.2-20260202")

	call(w, w.eks.DeleteNodegroup, workers)
	time.Sleep(2 * time.Minute)
	same(w, w.Remains(), before)
	w.FailNextNodegroup("NodeCreationFailure", "Instances failed to join the kubernetes cluster")
	call(w, w.eks.CreateNodegroup, `%s,"AmiType":"BOTTLEROCKET_x86_64","CapacityType":"SPOT"`, s.workers())
	time.Sleep(2 * time.Minute)
	n = call(w, w.eks.DescribeNodegroup, workers).Nodegroup
	same(w, fmt.Sprintln(n.Status, n.Health.Issues[0].Code, w.Instances()[0].Spot), "CREATE_FAILED NodeCreationFailure true\n")
}

func eksHooks(w *fixture) {
	heard := make(chan string, 100)
	w.opts.EKS = EKSOptions{
		Start: func(k EKSCluster) (string, []byte, error) {
			return "https://127.0.0.1:2/" + k.Version, []byte("ca"), nil
		},
		Upgrade: func(_, version string) error {
			heard <- version
			return nil
		},
		Stop: func(cluster string) { heard <- "stop " + cluster },
		Drain: func(_ string, _ Instance, force bool) error {
			heard <- fmt.Sprint("drain ", force, " of ", len(w.Instances()))
			return errors.New("a budget")
		},
	}
	s := w.activeCluster("")
	same(w, w.prod().Endpoint, "https://127.0.0.1:2/1.34")
	call(w, w.eks.CreateNodegroup, `%s,"ScalingConfig":{"MinSize":1,"MaxSize":1,"DesiredSize":1}`, s.workers())
	same(w, w.outcome(call(w, w.eks.UpdateClusterVersion, prod+`,"Version":"1.35"`).Update, ""), "Successful")
	const of = `,"NodegroupName":"workers"`
	same(w, w.outcome(call(w, w.eks.UpdateNodegroupVersion, workers).Update, of), "Failed PodEvictionFailure")
	same(w, w.outcome(call(w, w.eks.UpdateNodegroupVersion, workers+`,"Force":true`).Update, of), "Successful")
	call(w, w.eks.DeleteNodegroup, workers)
	synctest.Wait()
	call(w, w.eks.DeleteCluster, prod)
	for _, want := range []string{"1.35", "drain false of 2", "drain true of 2", "drain true of 2", "drain true of 1", "stop prod"} {
		same(w, <-heard, want)
	}
}
