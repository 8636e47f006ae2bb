package aws_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/cluster/review/reviewtest"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/test/awsdouble"
)

func (r *rig) checkEveryField(provider *spec.Provider, fewest int) {
	type document = reviewtest.Document
	ofNew, ofExisting := reviewtest.Target{
		Provider: provider,
		Header:   document{"apiVersion": "drover/v1", "kind": "Cluster", "name": "shop", r.kind: document{"region": r.region}},
		Base:     document{"api": document{"allow": []string{"203.0.113.0/24"}}, "pools": document{"web": document{}}, r.kind: document{"nat": "single"}},
		Plan: func(d document) (*report.Plan, error) {
			return r.cluster(d.RigText(r.kind)).Plan(r.ctx, cluster.Options{SkipAddons: true})
		},
		Up: func(d document) { r.up(d.RigText(r.kind)) },
	}.Check(r)
	r.Logf("%d fields of a new cluster, and %d of an existing one", ofNew, ofExisting)
	if ofExisting < fewest {
		r.Errorf("want at least %d", fewest)
	}
}

func TestAPlanShowsEveryFieldOnAWS(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) { r.checkEveryField(awsconfig.AWSProvider, 60) })
}

func TestAPlanShowsEveryFieldOnEKS(t *testing.T) {
	onEKS(t, func(e *eksRig) { e.checkEveryField(awsconfig.EKSProvider, 45) })
}

// shows checks the lines of a part of a plan.
func (r *rig) shows(entries []outline.Entry, want ...string) {
	r.Helper()
	text := outline.Outline{Access: entries}.String()
	for _, part := range want {
		if !strings.Contains(text, part) {
			r.Errorf("want %q in:\n%s", part, text)
		}
	}
}

// showsWhatIsExported takes the export as a second opinion on what the file grants.
func (r *rig) showsWhatIsExported(file string) {
	r.Helper()
	access := outline.Outline{Access: outline.New(r.plan(file), true).Access}.String()
	exported := string(got(r.cluster(file).Export(r.ctx))(r))
	granted := regexp.MustCompile(`cidr_ipv4 += "(.*)"|policy_arn += ".*/(.*)"|"([a-z\d]+:[A-Z][a-z]+[A-Z]\w+)"[,\]]`).FindAllStringSubmatch(exported, -1)
	if len(granted) < 10 {
		r.Fatalf("the export grants only %q", granted)
	}
	for _, match := range granted {
		if grant := strings.Join(match[1:], ""); grant != "sts:AssumeRole" && !strings.Contains(access, grant) {
			r.Errorf("the export has %s, and the plan's access does not", grant)
		}
	}
}

const openToAll = `
api: {allow: [0.0.0.0/0]}
tags: {team: shop}
pools: {web: {disk: {size: 16000}, policies: ["arn:aws:iam::aws:policy/AdministratorAccess"],
  inlinePolicies: {all: {Statement: [{Effect: Allow, Action: "*", Resource: "*"}]}}}}`

func TestAPlanOnAWSPutsAccessFirstAndFoldsTags(t *testing.T) {
	inVirtualTime(t, awsdouble.Options{}, func(r *rig) {
		r.showsWhatIsExported("oidc: true, ingress: {}, bastion: {allow: [192.0.2.0/24]}" + openToAll)
		created := outline.New(r.plan(openToAll), false)
		r.shows(created.Access, "+ allow: tcp 6443 from 0.0.0.0/0 (! open to the whole internet)", "+ trusts: ec2.amazonaws.com",
			"AdministratorAccess (! administrator)", "+ inlinePolicies.all: allow * on * (! administrator)", "+ public address: tcp 6443")
		r.shows(created.Other, "disk.size: 16000")

		r.up("\npools: {web: {}}")
		changed := outline.New(r.plan(openToAll), false)
		r.shows(changed.Access, "update rules api-lb: \n  - allow: tcp 6443 from 203.0.113.0/24\n  + allow: tcp 6443 from 0.0.0.0/0 (!")
		r.shows(changed.Other, "- disk.size: 50\n  + disk.size: 16000", " resources: \n  vpc main, subnet ×6, ")
		if text := changed.String(); strings.Count(text, "tags.team: shop") > 3 {
			r.Errorf("the tag is not folded:\n%s", text)
		}

		r.up(openToAll)
		reverted := outline.New(r.plan("\npools: {web: {}}"), false)
		r.shows(reverted.Access, "- allow: tcp 6443 from 0.0.0.0/0\n", "- policies: arn:aws:iam::aws:policy/AdministratorAccess\n")
		if reverted.Warnings() > 0 {
			r.Errorf("taking access away has warnings:\n%s", reverted)
		}
	})
}

func TestAPlanOnEKSShowsTheEndpointAndAccessEntries(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		people := e.role("people", "ec2.amazonaws.com")
		access := func(settings string) string { return `access: {"` + people + `": {` + settings + "}}" }
		e.showsWhatIsExported(access("policy: cluster-admin") + ", serviceAccounts: {shop/cart: {}}" + openToAll)
		e.up(access("policy: view, namespaces: [shop]") + "\napi: {allow: [203.0.113.0/24]}")
		e.shows(outline.New(e.plan(access("policy: cluster-admin, groups: [ops]")+openToAll), false).Access,
			"update EKS cluster shop: \n  - api.allow: 203.0.113.0/24\n  + api.allow: 0.0.0.0/0 (!",
			"- policy: AmazonEKSViewPolicy in shop\n  + policy: AmazonEKSClusterAdminPolicy in every namespace (! administrator)\n  + groups: ops")
		e.shows(outline.New(e.plan("\napi: {private: true, allow: [10.0.0.0/8]}"), false).Access, "+ api.endpoint: private", "- access: "+people)
	})
}
