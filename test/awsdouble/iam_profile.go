package awsdouble

import "strings"

type profile struct {
	iamEntity
	role *role
}

func (c *Cloud) profileNamed(name string) *profile { return c.profiles[strings.ToLower(name)] }

func (r *request) namedProfile() *profile {
	p := r.profileNamed(r.in.matching("InstanceProfileName", longIAMName))
	if p == nil {
		noSuchEntity.refuse("Instance Profile %s cannot be found.", r.in.str("InstanceProfileName"))
	}
	return p
}

// summary is how a profile appears in lists, which leave out its tags.
func (p *profile) summary() doc {
	return doc{
		"InstanceProfileName": p.name, "InstanceProfileId": p.id, "Arn": p.arn, "Path": p.path, "CreateDate": p.created,
		"Roles": mapSlice(without([]*role{p.role}, nil), (*role).summary),
	}
}

func (p *profile) view() doc { return p.summary().with(doc{"Tags": p.tags.view()}) }

func createProfile(r *request) doc {
	p := &profile{iamEntity: r.newIAMEntity("instance-profile", "AIPA", r.in.matching("InstanceProfileName", longIAMName))}
	if r.profileNamed(p.name) != nil {
		entityExists.refuse("Instance Profile %s already exists.", p.name)
	}
	r.profiles[strings.ToLower(p.name)] = p
	return doc{"InstanceProfile": p.view()}
}

func getProfile(r *request) doc { return doc{"InstanceProfile": r.namedProfile().view()} }

func deleteProfile(r *request) doc {
	p := r.namedProfile()
	if p.role != nil {
		deleteConflict.refuse("The instance profile %s still has a role", p.name)
	}
	delete(r.profiles, strings.ToLower(p.name))
	return nil
}

func listProfiles(r *request) doc {
	profiles := filterSlice(sortedValues(r.profiles), func(p *profile) bool { return r.underPath(p.iamEntity) })
	if r.in.has("RoleName") {
		wanted := r.namedRole()
		profiles = filterSlice(profiles, func(p *profile) bool { return p.role == wanted })
	}
	return iamPage(r, "InstanceProfiles", profiles, func(p *profile) string { return p.name }, func(p *profile) any { return p.summary() })
}

func addRoleToProfile(r *request) doc {
	p, added := r.namedProfile(), r.namedRole()
	r.require("iam:PassRole", added.passable())
	if p.role != nil { // even if it is the same role
		iamLimit.refuse("Cannot exceed quota for InstanceSessionsPerInstanceProfile: 1")
	}
	p.role = added
	return nil
}

func removeRoleFromProfile(r *request) doc {
	p := r.namedProfile()
	if p.role != r.namedRole() {
		noSuchEntity.refuse("The role %s is not in the instance profile %s", r.in.str("RoleName"), p.name)
	}
	p.role = nil
	return nil
}
