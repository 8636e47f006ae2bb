package awsdouble

import (
	"regexp"
	"strings"
)

// A podIdentity gives a service account a role. Its name is its id.
type podIdentity struct {
	eksEntity
	namespace, account, roleARN string
	owner                       string // the ARN of an add-on
}

const podsPrincipal = "pods.eks.amazonaws.com"

var kubernetesName = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$`)

func (k *eksCluster) podIdentityOf(namespace, account string) *podIdentity {
	return first(sortedValues(k.podIdentities), func(p *podIdentity) bool { return p.namespace == namespace && p.account == account })
}

func (k *eksCluster) podIdentityOwnedBy(a *addon) *podIdentity {
	return first(sortedValues(k.podIdentities), func(p *podIdentity) bool { return p.owner == a.arn })
}

func (r *request) podRole(arn string) string {
	passed := r.passRole(arn, podsPrincipal, podsPrincipal)
	r.require("iam:GetRole", resource{arn: arn, tags: passed.tags}.with("aws:RequestedRegion", globalRegion))
	if !passed.trust.lets(podsPrincipal, "sts:TagSession") {
		eksInvalid.refuse("Trust policy of the role provided is invalid: it must allow sts:TagSession too")
	}
	return arn
}

func (c *Cloud) addPodIdentity(k *eksCluster, namespace, account, roleARN string, with *params) *podIdentity {
	id := strings.ToLower(c.newUpperID("a-", namespace+"/"+account, 19))
	p := &podIdentity{c.newEKSEntity(id, "podidentityassociation/"+k.name+"/"+id, with), namespace, account, roleARN, ""}
	k.podIdentities[id] = p
	return p
}

func (p *podIdentity) summary(k *eksCluster) doc {
	return doc{
		"associationId": p.name, "associationArn": p.arn, "clusterName": k.name,
		"namespace": p.namespace, "serviceAccount": p.account, "ownerArn": opt(p.owner),
	}
}

func (p *podIdentity) answer(k *eksCluster) doc {
	return doc{"association": p.summary(k).with(p.stamps()).with(doc{"roleArn": p.roleARN})}
}

func (r *request) namedPodIdentity() (*eksCluster, *podIdentity) {
	k := r.namedCluster()
	p := k.podIdentities[r.in.need("associationId")]
	switch {
	case p == nil:
		eksNotFound.refuse("Association %s was not found", r.in.str("associationId"))
	case p.owner != "" && mutating(r.action):
		unmodelled("changing an association that belongs to an add-on, other than through the add-on")
	}
	return k, p
}

func createPodIdentity(r *request) doc {
	k := r.servingCluster()
	namespace := r.in.matching("namespace", kubernetesName)
	account := r.in.matching("serviceAccount", kubernetesName)
	roleARN := r.podRole(r.in.need("roleArn"))
	if p := k.podIdentityOf(namespace, account); p != nil {
		eksInUse.refuse("Association already exists: %s", p.name)
	}
	return r.addPodIdentity(k, namespace, account, roleARN, r.in.at("tags")).answer(k)
}

func describePodIdentity(r *request) doc {
	k, p := r.namedPodIdentity()
	return p.answer(k)
}

func listPodIdentities(r *request) doc {
	k := r.namedCluster()
	found := filterSlice(sortedValues(k.podIdentities), func(p *podIdentity) bool {
		return r.in.text("namespace", p.namespace) == p.namespace && r.in.text("serviceAccount", p.account) == p.account
	})
	return eksPage(r, "associations", found, func(p *podIdentity) string { return p.name }, func(p *podIdentity) doc { return p.summary(k) })
}

func updatePodIdentity(r *request) doc {
	k, p := r.namedPodIdentity()
	p.roleARN, p.modified = r.podRole(r.in.need("roleArn")), r.now
	return p.answer(k)
}

func deletePodIdentity(r *request) doc {
	k, p := r.namedPodIdentity()
	delete(k.podIdentities, p.name)
	return p.answer(k)
}
