package oke

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/oracle/oci-go-sdk/v65/identity"

	"github.com/drover-project/drover/internal/provider/oke/calls"
)

// atHome is IAM in the tenancy's home region, the only one that takes writes.
func (s *site) atHome(ctx context.Context) (*calls.Identity, error) {
	return s.iam.Get(ctx)
}

func (s *site) homeRegion(ctx context.Context) (string, error) {
	out, err := s.identity.ListRegionSubscriptions(ctx, identity.ListRegionSubscriptionsRequest{TenancyId: &s.tenancy})
	for _, region := range out.Items {
		if value(region.IsHomeRegion) {
			return value(region.RegionName), nil
		}
	}
	return s.Region, explain(err)
}

func (s *site) inIAM(ctx context.Context, call func(*calls.Identity) error) error {
	client, err := s.atHome(ctx)
	if err == nil {
		err = call(client)
	}
	if unseen(err) {
		return fmt.Errorf("%w; with `iam: false`, someone else can grant the rights", err)
	}
	return err
}

// listing is IAM's, which `down` may lack the right to if the cluster never used it.
func listing[S any](l *layout, list func(context.Context, *calls.Identity, *string) ([]S, *string, error)) func(context.Context, *string) ([]S, *string, error) {
	return func(ctx context.Context, page *string) (items []S, next *string, err error) {
		err = l.inIAM(ctx, func(client *calls.Identity) (err error) {
			items, next, err = list(ctx, client, page)
			return explain(err)
		})
		if unseen(err) && l.needs.Destroy && !l.usesIAM {
			return nil, nil, nil
		}
		return items, next, err
	}
}

// gist is a statement without its case and spacing, which OCI may not keep.
func gist(statement string) string {
	return strings.ToLower(strings.Join(strings.Fields(statement), ""))
}

func (l *layout) addPolicy(name, purpose string, wanted func(had []string) []string, needs ...needed) *thing[identity.Policy] {
	title := "drover-" + l.id + "-" + name
	var policy *thing[identity.Policy]
	statements := func() []string {
		all := wanted(slices.Clone(policy.known().state.Statements))
		slices.SortStableFunc(all, func(a, b string) int { return strings.Compare(gist(a), gist(b)) })
		return slices.CompactFunc(all, func(a, b string) bool { return gist(a) == gist(b) })
	}
	policy = add(l, true, name, purpose, &thing[identity.Policy]{
		kind: kind[identity.Policy]{
			name: "policy",
			list: listing(l, func(ctx context.Context, c *calls.Identity, page *string) ([]identity.Policy, *string, error) {
				out, err := c.ListPolicies(ctx, identity.ListPoliciesRequest{CompartmentId: &l.tenancy, Name: &title, Page: page})
				return out.Items, out.OpcNextPage, err
			}),
			update: func(ctx context.Context, id *string, t tags) error {
				details := identity.UpdatePolicyDetails{Statements: statements(), FreeformTags: t.free(), DefinedTags: t.defined()}
				return l.inIAM(ctx, func(c *calls.Identity) error {
					return done(c.UpdatePolicy(ctx, identity.UpdatePolicyRequest{PolicyId: id, UpdatePolicyDetails: details}))
				})
			},
			remove: func(ctx context.Context, id *string) error {
				return l.inIAM(ctx, func(c *calls.Identity) error {
					return done(c.DeletePolicy(ctx, identity.DeletePolicyRequest{PolicyId: id}))
				})
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			details := identity.CreatePolicyDetails{CompartmentId: &l.tenancy, Name: &title, Description: &purpose, Statements: statements(), FreeformTags: t.free(), DefinedTags: t.defined()}
			return l.inIAM(ctx, func(c *calls.Identity) error {
				return done(c.CreatePolicy(ctx, identity.CreatePolicyRequest{OpcRetryToken: token, CreatePolicyDetails: details}))
			})
		},
		differs: func(p identity.Policy) []string {
			return unless(sameSet(each(p.Statements, gist), each(statements(), gist)), "its statements")
		},
	}, needs...)
	return policy
}

// addDynamicGroup matches the machines of some compartments that have one of the values.
func (l *layout) addDynamicGroup(name string, compartments []string, needs []needed, values ...string) *thing[identity.DynamicGroup] {
	if len(compartments) == 0 {
		compartments = []string{*l.home}
	}
	var rules []string
	for _, compartment := range compartments {
		for _, text := range values {
			rules = append(rules, fmt.Sprintf("ALL {instance.compartment.id = '%s', tag.%s.%s.value = '%s'}", compartment, l.namespace(), memberKey, text))
		}
	}
	title, matching := "drover-"+l.id+"-"+name, "ANY {"+strings.Join(rules, ", ")+"}"
	// Listings may leave the rule out, so the description stands for it.
	description := new("Machines of " + l.file.Name + ", by rule " + digest(matching, 8))
	return add(l, true, name, "those of the cluster's machines", &thing[identity.DynamicGroup]{
		kind: kind[identity.DynamicGroup]{
			name: "dynamic group",
			list: listing(l, func(ctx context.Context, c *calls.Identity, page *string) ([]identity.DynamicGroup, *string, error) {
				out, err := c.ListDynamicGroups(ctx, identity.ListDynamicGroupsRequest{CompartmentId: &l.tenancy, Name: &title, Page: page})
				return out.Items, out.OpcNextPage, err
			}),
			update: func(ctx context.Context, id *string, t tags) error {
				details := identity.UpdateDynamicGroupDetails{Description: description, MatchingRule: &matching, FreeformTags: t.free(), DefinedTags: t.defined()}
				return l.inIAM(ctx, func(c *calls.Identity) error {
					return done(c.UpdateDynamicGroup(ctx, identity.UpdateDynamicGroupRequest{DynamicGroupId: id, UpdateDynamicGroupDetails: details}))
				})
			},
			remove: func(ctx context.Context, id *string) error {
				return l.inIAM(ctx, func(c *calls.Identity) error {
					return done(c.DeleteDynamicGroup(ctx, identity.DeleteDynamicGroupRequest{DynamicGroupId: id}))
				})
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			details := identity.CreateDynamicGroupDetails{CompartmentId: &l.tenancy, Name: &title, Description: description, MatchingRule: &matching, FreeformTags: t.free(), DefinedTags: t.defined()}
			return l.inIAM(ctx, func(c *calls.Identity) error {
				return done(c.CreateDynamicGroup(ctx, identity.CreateDynamicGroupRequest{OpcRetryToken: token, CreateDynamicGroupDetails: details}))
			})
		},
		differs: func(g identity.DynamicGroup) []string {
			return unless(value(g.Description) == *description, "which machines it has")
		},
	}, needs...)
}

func (l *layout) addNamespace() []needed {
	update := func(ctx context.Context, id *string, details identity.UpdateTagNamespaceDetails) error {
		return l.inIAM(ctx, func(c *calls.Identity) error {
			return done(c.UpdateTagNamespace(ctx, identity.UpdateTagNamespaceRequest{TagNamespaceId: id, UpdateTagNamespaceDetails: details}))
		})
	}
	namespace := add(l, true, "machines", "for the tag by which dynamic groups know them", &thing[identity.TagNamespaceSummary]{
		lingers: true,
		kind: kind[identity.TagNamespaceSummary]{
			name: "tag namespace",
			list: listing(l, func(ctx context.Context, c *calls.Identity, page *string) ([]identity.TagNamespaceSummary, *string, error) {
				out, err := c.ListTagNamespaces(ctx, identity.ListTagNamespacesRequest{CompartmentId: l.home, Page: page})
				return out.Items, out.OpcNextPage, err
			}),
			update: func(ctx context.Context, id *string, t tags) error {
				return update(ctx, id, identity.UpdateTagNamespaceDetails{FreeformTags: t.free(), DefinedTags: t.defined()})
			},
			remove: func(ctx context.Context, id *string) error {
				if err := update(ctx, id, identity.UpdateTagNamespaceDetails{IsRetired: new(true)}); err != nil {
					return err
				}
				return l.inIAM(ctx, func(c *calls.Identity) error {
					return done(c.CascadeDeleteTagNamespace(ctx, identity.CascadeDeleteTagNamespaceRequest{TagNamespaceId: id}))
				})
			},
		},
		create: func(ctx context.Context, token *string, t tags) error {
			details := identity.CreateTagNamespaceDetails{CompartmentId: l.home, Name: new(l.namespace()), Description: new("Machines of " + l.file.Name), FreeformTags: t.free(), DefinedTags: t.defined()}
			return l.inIAM(ctx, func(c *calls.Identity) error {
				return done(c.CreateTagNamespace(ctx, identity.CreateTagNamespaceRequest{OpcRetryToken: token, CreateTagNamespaceDetails: details}))
			})
		},
	})
	return []needed{l.addChore("tag", memberKey, func(ctx context.Context) (tasks []task, err error) {
		own, err := namespace.get(ctx)
		if err != nil || l.needs.Destroy {
			return nil, err
		}
		if has, err := l.hasMemberKey(ctx, own.ID); has || err != nil {
			return nil, err
		}
		return []task{{"define it", func(ctx context.Context) error {
			return l.inIAM(ctx, func(c *calls.Identity) error {
				return done(c.CreateTag(ctx, identity.CreateTagRequest{TagNamespaceId: &own.ID, OpcRetryToken: new(digest(own.ID, 40)), CreateTagDetails: memberKeyDetails()}))
			})
		}}}, nil
	}, namespace)}
}

func (s *site) hasMemberKey(ctx context.Context, namespace string) (has bool, err error) {
	if namespace == "" {
		return false, nil
	}
	err = s.inIAM(ctx, func(c *calls.Identity) error {
		keys, err := c.ListTags(ctx, identity.ListTagsRequest{TagNamespaceId: &namespace})
		has = len(keys.Items) > 0 || keys.OpcNextPage != nil
		return explain(err)
	})
	return has, err
}

func (s *site) connectHomeRegion(ctx context.Context) (*calls.Identity, error) {
	region, err := s.homeRegion(ctx)
	if err != nil {
		return nil, err
	}
	return s.identityIn(region)
}
