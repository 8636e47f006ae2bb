package infra

import (
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/service/iam"

	"github.com/drover-project/drover/internal/provider/aws/awsapi"
	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/provider/cloudkit"
	"github.com/drover-project/drover/internal/provider/resource"
	tf "github.com/drover-project/drover/internal/provider/terraform"
)

// documents are inline policies as JSON, by their names in IAM.
type documents map[string]string

// Grants are the permissions that the file gives a role.
type Grants struct {
	Attached       []string
	InlinePolicies map[string]awsconfig.Policy
}

// filePolicies have the cluster's id in their names, which tells them from those that are added by hand.
func (r role) filePolicies() documents {
	wanted := documents{}
	for name, policy := range r.InlinePolicies {
		wanted[r.roles.IAMName(name)] = policy.String()
	}
	return wanted
}

// nameInFile is empty for an inline policy that no file has named.
func (r role) nameInFile(policy string) string {
	if name, found := strings.CutPrefix(policy, r.roles.IAMName("")); found {
		return name
	}
	return ""
}

func (r role) listInline(ctx context.Context) ([]string, error) {
	return awsapi.AllPages(ctx, iam.NewListRolePoliciesPaginator(r.iam, &iam.ListRolePoliciesInput{RoleName: &r.Name}),
		func(page *iam.ListRolePoliciesOutput) []string { return page.PolicyNames })
}

// decodePolicy undoes the escaping of a document in IAM's responses.
func decodePolicy(escaped *string) string {
	text, err := url.PathUnescape(cloudkit.Deref(escaped))
	if err != nil {
		return cloudkit.Deref(escaped)
	}
	return text
}

// readInline returns "" for a policy that does not exist.
func (r role) readInline(ctx context.Context, name string) (string, error) {
	out, err := r.iam.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &r.Name, PolicyName: &name})
	return decodePolicy(cloudkit.Deref(out).PolicyDocument), awsapi.IgnoreNotFound(err)
}

func (r role) readDocuments(ctx context.Context, names []string) (documents, error) {
	var mu sync.Mutex
	found := documents{}
	err := cloudkit.ForEach(names, func(name string) error {
		text, err := r.readInline(ctx, name)
		mu.Lock()
		defer mu.Unlock()
		found[name] = text
		return err
	})
	return found, err
}

// readFilePolicies reads those that the file has, and once the role's are listed, those that it has dropped.
func (r role) readFilePolicies(ctx context.Context, state *roleState) error {
	wanted := cloudkit.SortedKeys(r.filePolicies())
	err := cloudkit.Concurrently(ctx, cloudkit.Into(&state.inlineNames, r.listInline),
		cloudkit.Into(&state.filePolicies, func(ctx context.Context) (documents, error) { return r.readDocuments(ctx, wanted) }))
	if err != nil {
		return err
	}
	dropped := cloudkit.Filter(cloudkit.Without(state.inlineNames, wanted), func(name string) bool { return r.nameInFile(name) != "" })
	more, err := r.readDocuments(ctx, dropped)
	maps.Copy(state.filePolicies, more)
	return err
}

func (r role) putInline(ctx context.Context, name, document string) error {
	return cloudkit.Err(r.iam.PutRolePolicy(ctx, &iam.PutRolePolicyInput{RoleName: &r.Name, PolicyName: &name, PolicyDocument: &document}))
}

func (r role) deleteInline(ctx context.Context, name string) error {
	return awsapi.IgnoreNotFound(cloudkit.Err(r.iam.DeleteRolePolicy(ctx, &iam.DeleteRolePolicyInput{RoleName: &r.Name, PolicyName: &name})))
}

// filePolicyFixes sets policies before it removes any, so that a rename takes no permission away.
// Only a role that is too full does it the other way.
func (r role) filePolicyFixes(state roleState) []cloudkit.Fix {
	wanted := r.filePolicies()
	dropped := cloudkit.Without(cloudkit.SortedKeys(state.filePolicies), cloudkit.SortedKeys(wanted))
	show := func(name string, fixes []cloudkit.Fix) []cloudkit.Fix {
		return cloudkit.Showing(r.inlineSettings(name, state.filePolicies), r.inlineSettings(name, wanted), fixes)
	}
	var sets, removals []cloudkit.Fix
	for _, name := range dropped {
		remove := func(ctx context.Context) error { return r.deleteInline(ctx, name) }
		removals = append(removals, show(name, cloudkit.FixIf(true, "remove the inline policy "+r.nameInFile(name), remove))...)
	}
	for _, name := range cloudkit.SortedKeys(wanted) {
		set := func(ctx context.Context) error {
			err := r.putInline(ctx, name, wanted[name])
			if !awsapi.HasCode(err, "LimitExceeded") {
				return err
			}
			if err := r.roles.Apply(ctx, removals); err != nil {
				return err
			}
			return r.putInline(ctx, name, wanted[name])
		}
		differs := !iampolicy.Equivalent(state.filePolicies[name], wanted[name])
		sets = append(sets, show(name, cloudkit.FixIf(differs, "set the inline policy "+r.nameInFile(name), set))...)
	}
	return slices.Concat(sets, removals)
}

func (r role) inlineSettings(name string, policies documents) []resource.Setting {
	return resource.Grants("inlinePolicies."+r.nameInFile(name), iampolicy.Sentences(policies[name])...)
}

func (r role) declareFilePolicies(x *Export, role *tf.Block, wanted documents, state roleState) {
	for _, name := range cloudkit.SortedKeys(wanted) {
		// Two names may differ only in characters that an address cannot have.
		title := r.Title + " " + r.nameInFile(name) + " " + cloudkit.Hash(r.nameInFile(name), 4)
		x.Resource("aws_iam_role_policy", title, ImportID(state.filePolicies[name] != "", r.Name+":"+name)).
			Set("name", tf.String(name)).Set("role", role.Ref("name")).Set("policy", tf.JSON([]byte(wanted[name]), tf.String))
	}
}
