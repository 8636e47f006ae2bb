package aws

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/nodegroup"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// declaredRole is a role's resources. profile may be nil.
type declaredRole struct {
	role, profile *tf.Block
	attachments   []*tf.Block
}

func (d roleDesign) declare(title string, t tags) func(*export, roleState) {
	return func(x *export, had roleState) {
		digests := strings.Join(each(d.attached, func(arn string) string { return digest(arn, 7) }), " ")
		exists := slices.Contains(x.identities.Peek().roles, d.name)
		r := declaredRole{role: x.resource("aws_iam_role", title, idIf(exists, "", d.name))}
		r.role.Set("name", tf.String(d.name)).Set("path", tf.String(x.iamPath())).Set("assume_role_policy", x.policy(policyOf(d.trust()))).
			Set("tags", tf.Map(t.with(either(digests != "", tags{attachedTag: digests}, nil))))
		if d.inline != nil {
			x.resource("aws_iam_role_policy", title, idIf(had.inline != "", ":", d.name, inlinePolicy)).
				Set("name", tf.String(inlinePolicy)).Set("role", r.role.Ref("name")).Set("policy", x.policy(*d.inline))
		}
		for _, arn := range slices.Compact(slices.Sorted(slices.Values(d.attached))) {
			r.attachments = append(r.attachments, x.resource("aws_iam_role_policy_attachment", title+" "+path.Base(arn)+" "+digest(arn, 4), idIf(slices.Contains(had.attached, arn), "/", d.name, arn)).
				Set("role", r.role.Ref("name")).Set("policy_arn", tf.String(arn)))
		}
		if d.hasProfile() {
			r.profile = x.resource("aws_iam_instance_profile", title, idIf(had.profile != nil, "", d.name)).
				Set("name", tf.String(d.name)).Set("path", tf.String(x.iamPath())).Set("role", r.role.Ref("name")).Set("tags", tf.Map(t))
		}
		x.roles[d.name], x.references[x.roleARN(d.name)] = r, r.role.Ref("arn")
	}
}

// rolesOfMachines names those that a machine has, or that a roll could give one.
func (x *export) rolesOfMachines() []string {
	used := slices.Concat(each(x.groups.Peek(), func(g group) string { return g.tags[iamRoleTag] }), each(x.machines.Peek(), func(i instance) string { return i.tags[iamRoleTag] }))
	for _, g := range x.blueprint.Groups {
		for _, other := range g.OtherTemplates {
			used = append(used, either(other.Role == nodegroup.Worker && awsconfig.InstanceOf(other.Template.Instance).InstanceProfile == "", x.nodeRole(other.Name, other.Template), ""))
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(used)))
}

// keepRolesInUse declares those that the file has dropped, until a roll has ended their machines.
func (x *export) keepRolesInUse() {
	all := x.identities.Peek()
	for _, name := range x.rolesOfMachines() {
		if _, wanted := x.roles[name]; wanted || !slices.Contains(all.roles, name) {
			continue
		}
		d := roleDesign{name: name, trust: x.trustMachines}
		profile, hasProfile := all.profiles[name]
		if hasProfile {
			d.inline = new(either(x.HostedName != "", x.nodePolicy(), x.machinePolicy(nodegroup.Worker, false)))
		}
		had, err := x.readRole(x.ctx, d)
		had.profile = either(hasProfile, &profile, nil)
		d.attached = keep(had.attached, func(arn string) bool { return strings.Contains(had.tags[attachedTag], digest(arn, 7)) })
		x.fail(err)
		title := strings.TrimPrefix(name, x.iamName(""))
		d.declare(title, x.tagsFor(title))(x, had)
	}
	if x.HostedName != "" {
		x.declareNodeEntries()
	}
}

func (l *layout) issuerHandover() handover[issuerState] {
	return handover[issuerState]{declare: declareIssuer, lag: func(state issuerState) []fix {
		// The key comes with the store.
		return either(l.unborn, nil, l.issuerFixes(state))
	}}
}

func declareIssuer(x *export, had issuerState) {
	name, published := x.issuerBucket(), had.keys != nil
	bucket := x.resource("aws_s3_bucket", "oidc", idIf(x.documents.found.Peek().exists, "", name)).Set("bucket", tf.String(name)).Set("tags", tf.Map(x.tagsFor("oidc")))
	access := x.resource("aws_s3_bucket_public_access_block", "oidc", idIf(published, "", name)).Set("bucket", bucket.Ref("id")).
		Set("block_public_acls", tf.Bool(true)).Set("ignore_public_acls", tf.Bool(true)).Set("block_public_policy", tf.Bool(false)).Set("restrict_public_buckets", tf.Bool(false))
	open := x.resource("aws_s3_bucket_policy", "oidc", idIf(published, "", name)).Set("bucket", bucket.Ref("id")).Set("policy", x.policy(x.issuerPolicy())).DependsOn(access)
	keys, err := keySet(x.needs.Keys.ServiceAccount)
	current := published && bytes.Equal(keys, had.keys)
	object := func(title, key string, content []byte) *tf.Block {
		b := x.resource("aws_s3_object", title, idIf(published, "/", name, key)).Set("bucket", bucket.Ref("id")).Set("key", tf.String(key)).
			Set("content_type", tf.String("application/json")).Set("content", tf.String(string(content)))
		if current {
			b.Ignore("content", "force_destroy").Comment("An import cannot read these.")
		}
		return b
	}
	x.blocks[[2]string{"bucket", "oidc"}] = object("oidc_discovery", discoveryKey, x.discovery()).DependsOn(open)
	if !x.unborn {
		object("oidc_keys", keySetKey, keys).Comment("The public half of the key that signs service account tokens.")
		x.fail(err)
	}
}

func declareProvider(x *export, had tags) {
	issuer := x.issuer()
	if x.HostedName != "" {
		issuer = x.eksIssuer()
	}
	if had[clusterTag] != x.ID && x.provider.found.Peek().exists {
		return
	}
	b := x.resource("aws_iam_openid_connect_provider", "cluster", idIf(had[clusterTag] == x.ID, "", x.providerARN(issuer))).
		Set("url", x.link(issuer)).Set("client_id_list", tf.Strings([]string{audience})).Set("tags", tf.Map(x.tagsFor("oidc")))
	if discovery := x.blocks[[2]string{"bucket", "oidc"}]; discovery != nil {
		b.DependsOn(discovery)
	}
	x.references[x.providerARN(issuer)] = b.Ref("arn")
	for _, claim := range []string{":sub", ":aud"} {
		host := strings.TrimPrefix(issuer, "https://")
		x.references[host+claim] = tf.Join(tf.Call("trimprefix", b.Ref("url"), tf.String("https://")), tf.String(claim))
	}
}
