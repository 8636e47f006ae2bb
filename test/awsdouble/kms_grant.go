package awsdouble

import (
	"slices"
)

type keyGrant struct {
	id, name, grantee, retirer string
	operations                 []string
}

// volumeOperations are what EBS needs of whoever creates and attaches an encrypted volume.
var volumeOperations = []string{"CreateGrant", "Decrypt", "GenerateDataKeyWithoutPlaintext"}

func createLinkedRole(r *request) doc {
	service := r.in.choice("AWSServiceName", "", scalingPrincipal)
	if r.linkedRoles[service] {
		refuse("InvalidInput", "Service role name %s has been taken in this account, please try a different suffix.", scalingRoleName)
	}
	r.requireLinkedRole(service, scalingRoleName)
	return doc{"Role": doc{"RoleName": scalingRoleName, "Arn": linkedRoleARN(service, scalingRoleName)}}
}

func createGrant(r *request) doc {
	k := r.usableKey()
	grant := keyGrant{name: r.in.str("Name"), grantee: r.in.need("GranteePrincipal"), retirer: r.in.str("RetiringPrincipal"), operations: r.in.strs("Operations")}
	isLinked := grant.grantee == linkedRoleARN(scalingPrincipal, scalingRoleName) && r.linkedRoles[scalingPrincipal]
	if !isLinked && !slices.ContainsFunc(sortedValues(r.roles), func(one *role) bool { return one.arn == grant.grantee }) {
		refuse("InvalidArnException", "ARN does not refer to a valid principal: %s", grant.grantee)
	}
	same := first(k.grants, func(g *keyGrant) bool { return g.name != "" && g.name == grant.name && g.grantee == grant.grantee })
	if same != nil {
		return doc{"GrantId": same.id}
	}
	grant.id = r.newID("grant " + k.id)
	k.grants = append(k.grants, &grant)
	return doc{"GrantId": grant.id}
}

func listGrants(r *request) doc {
	k := r.namedKey()
	matching := filterSlice(k.grants, func(g *keyGrant) bool {
		return r.in.text("GranteePrincipal", g.grantee) == g.grantee && r.in.text("GrantId", g.id) == g.id
	})
	return r.kmsPage("Grants", 100, slices.Sorted(slices.Values(mapSlice(matching, func(g *keyGrant) string { return g.id }))), func(id string) doc {
		g := k.grant(id)
		return doc{"KeyId": k.arn, "GrantId": id, "Name": opt(g.name), "GranteePrincipal": g.grantee, "RetiringPrincipal": opt(g.retirer), "Operations": g.operations}
	})
}

func (k *kmsKey) grant(id string) *keyGrant {
	return first(k.grants, func(g *keyGrant) bool { return g.id == id })
}

// retireGrant is for the retiring principal, or for whomever IAM allows if that is the account.
func retireGrant(r *request) doc {
	k := r.namedKey()
	g := k.grant(r.in.need("GrantId"))
	switch {
	case g == nil:
		refuse("NotFoundException", "The grant %s is not found", r.in.str("GrantId"))
	case g.retirer == iamARN("root"):
		r.requireOn(resource{arn: k.arn})
	case g.retirer != r.principalARN():
		denied.refuse("%s is not the retiring principal", r.caller.arn)
	}
	k.grants = without(k.grants, g)
	return doc{}
}

// scalingMayUse is true of a key whose policy or grants admit Auto Scaling's role, which has no access of its own.
func (k *kmsKey) scalingMayUse() bool {
	linked := linkedRoleARN(scalingPrincipal, scalingRoleName)
	return !slices.ContainsFunc(volumeOperations, func(operation string) bool {
		granted := slices.ContainsFunc(k.grants, func(g *keyGrant) bool { return g.grantee == linked && oneOf(operation, g.operations...) })
		admitted := k.policy != nil && slices.ContainsFunc(k.policy.Statement, func(s statement) bool {
			return s.Effect == "Allow" && oneOf(linked, s.Principal["AWS"]...) && s.coversAction("kms:"+operation)
		})
		return !granted && !admitted
	})
}

// diskKeyRefusal returns why Auto Scaling cannot launch with a template's keys, if it cannot.
func (c *Cloud) diskKeyRefusal(b launchSpec) string {
	for _, d := range b.disks {
		k := c.findKey(d.key)
		usable := k != nil && k.deletion.IsZero() && k.scalingMayUse()
		if d.key != "" && !usable {
			return "Client.InvalidKMSKey.InvalidState: The KMS key provided is in an incorrect state"
		}
	}
	return ""
}

// requireVolumeKey refuses at once what AWS would let fail in the background.
func (r *request) requireVolumeKey(name string) {
	if name == "" {
		return
	}
	k := r.findKey(name)
	if k == nil || !k.deletion.IsZero() {
		refuse("InvalidKMSKey.InvalidState", "The KMS key %s is missing or in an incorrect state", name)
	}
	for _, operation := range volumeOperations {
		r.require("kms:"+operation, r.keyResource(k).with("kms:ViaService", "ec2."+Region+".amazonaws.com"))
	}
}
