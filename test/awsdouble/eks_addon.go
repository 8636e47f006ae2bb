package awsdouble

import (
	"encoding/json"
	"strconv"
	"strings"
)

type addon struct {
	eksEntity
	addonSettings
}

type addonSettings struct {
	version, configuration string
	roleARN                string // assumed through the cluster's OIDC issuer
	podRoleARN             string // assumed through Pod Identity
}

const addonNamespace = "kube-system"

func (r *request) namedAddon(k *eksCluster) *addon {
	a := k.addons[r.in.need("addonName")]
	if a == nil {
		eksNotFound.refuse("No addon: %s found in cluster: %s", r.in.str("addonName"), k.name)
	}
	return a
}

// addonSettings returns an add-on's as the request changes them. No configuration schema is modelled.
func (r *request) addonSettings(k *eksCluster, a *addon) addonSettings {
	s, account := a.addonSettings, addonOffers[a.name].account
	r.in.choice("resolveConflicts", "NONE", "NONE", "OVERWRITE", "PRESERVE")
	s.version, s.configuration = r.in.text("addonVersion", s.version), r.in.text("configurationValues", s.configuration)
	if !oneOf(k.version, compatibleKubernetes(a.name, s.version)...) {
		eksInvalid.refuse("Addon version specified is not supported: %s %s on Kubernetes %s", a.name, s.version, k.version)
	}
	if strings.HasPrefix(s.configuration, "{") && !json.Valid([]byte(s.configuration)) {
		eksInvalid.refuse("ConfigurationValue provided in request is not supported: it is neither JSON nor YAML")
	}
	s.roleARN = r.in.text("serviceAccountRoleArn", s.roleARN)
	if r.in.str("serviceAccountRoleArn") != "" {
		r.require("iam:PassRole", resource{arn: s.roleARN}.with("iam:PassedToService", eksPrincipal))
	}
	if r.in.has("podIdentityAssociations") {
		s.podRoleARN = ""
	}
	for n, in := range r.in.list("podIdentityAssociations") {
		if n > 0 || in.need("serviceAccount") != account {
			eksInvalid.refuse("The add-on %s takes no role for the service account %s", a.name, in.str("serviceAccount"))
		}
		if p := k.podIdentityOf(addonNamespace, account); p != nil && p.owner != a.arn {
			eksInUse.refuse("Association already exists: %s", p.name)
		}
		s.podRoleARN = r.podRole(in.need("roleArn"))
	}
	return s
}

// associate makes the association that an add-on owns agree with its settings.
func (c *Cloud) associate(k *eksCluster, a *addon) {
	switch p := k.podIdentityOwnedBy(a); {
	case p == nil && a.podRoleARN != "":
		c.addPodIdentity(k, addonNamespace, addonOffers[a.name].account, a.podRoleARN, nil).owner = a.arn
	case p == nil:
	case a.podRoleARN == "":
		delete(k.podIdentities, p.name)
	default:
		p.roleARN = a.podRoleARN
	}
}

func createAddon(r *request) doc {
	k, name := r.servingCluster(), r.in.need("addonName")
	switch _, offered := addonOffers[name]; {
	case !offered:
		eksInvalid.refuse("Addon %s specified is not supported in %s kubernetes version, or awsdouble does not model it", name, k.version)
	case k.addons[name] != nil:
		eksInUse.refuse("Addon already exists.")
	}
	a := &addon{eksEntity: r.newEKSEntity(name, "addon/"+k.name+"/"+name+"/"+r.newUUID("addon "+name), r.in.at("tags"))}
	a.version = defaultAddonVersion(name, k.version)
	a.addonSettings = r.addonSettings(k, a)
	k.addons[name] = a
	r.associate(k, a)
	r.after(r.opts.EKS.Addon, func() {
		if a.status == eksCreating {
			a.status = eksActive
		}
	})
	return doc{"addon": r.addonView(k, a)}
}

func (c *Cloud) addonStatus(k *eksCluster, a *addon) string {
	isNode := func(i *instance) bool {
		return i.state == running && (k.admitsNode(i) || i.tags["kubernetes.io/cluster/"+k.name] != "")
	}
	if a.status == eksActive && addonOffers[a.name].deployment && !c.instances.has(isNode) {
		return eksDegraded
	}
	return a.status
}

func (c *Cloud) addonView(k *eksCluster, a *addon) doc {
	var issue *eksIssue
	status := c.addonStatus(k, a)
	switch status {
	case eksDegraded:
		issue = &eksIssue{"InsufficientNumberOfReplicas", "The add-on is unhealthy because no nodes are available to schedule its pods"}
	case "UPDATE_FAILED":
		issue = a.updates[len(a.updates)-1].issue
	}
	view := a.stamps().with(doc{
		"addonName": a.name, "addonArn": a.arn, "clusterName": k.name, "status": status, "addonVersion": a.version,
		"configurationValues": opt(a.configuration), "serviceAccountRoleArn": opt(a.roleARN), "health": healthView(issue),
	})
	if p := k.podIdentityOwnedBy(a); p != nil {
		view["podIdentityAssociations"] = []string{p.arn}
	}
	return view
}

func describeAddon(r *request) doc {
	k := r.namedCluster()
	return doc{"addon": r.addonView(k, r.namedAddon(k))}
}

func listAddons(r *request) doc {
	return eksPage(r, "addons", sortedKeys(r.namedCluster().addons), itself, itself)
}

func updateAddon(r *request) doc {
	c, k := r.Cloud, r.servingCluster()
	a := r.namedAddon(k)
	if a.status != "UPDATE_FAILED" {
		a.requireIdle()
	}
	s := r.addonSettings(k, a)
	if steps := minorVersion(s.version) - minorVersion(a.version); a.name == "vpc-cni" && max(steps, -steps) > 1 {
		eksInvalid.refuse("Updating VPC-CNI can only go up or down 1 minor version at a time")
	}
	u := c.beginUpdate(&a.eksEntity, "AddonUpdate", tags{"AddonVersion": s.version})
	c.after(c.opts.EKS.Addon, func() {
		c.endUpdate(u, func() {
			a.addonSettings = s
			c.associate(k, a)
		})
		if u.status == "Failed" {
			a.status = "UPDATE_FAILED"
		}
	})
	return doc{"update": u.view()}
}

func minorVersion(version string) int {
	minor, _ := strconv.Atoi(strings.Split(version, ".")[1]) // it is one of addonOffers
	return minor
}

func deleteAddon(r *request) doc {
	c, k := r.Cloud, r.servingCluster()
	a := r.namedAddon(k)
	if a.beginDeletion() {
		c.after(c.opts.EKS.Addon, func() {
			a.podRoleARN = ""
			c.associate(k, a)
			delete(k.addons, a.name)
		})
	}
	return doc{"addon": c.addonView(k, a)}
}
