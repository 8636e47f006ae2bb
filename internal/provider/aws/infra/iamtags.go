package infra

import (
	"context"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/provider/cloudkit"
)

// IAM takes keys that differ only in case for the same, unlike the other services.

// hasTwin reports whether some tags have a key in another case.
func hasTwin(tags cloudkit.Tags, key string) bool {
	return slices.ContainsFunc(cloudkit.SortedKeys(tags), func(other string) bool { return other != key && strings.EqualFold(other, key) })
}

// iamTagsFor is TagsFor, in which the file's own tag name replaces drover's Name.
func (c *Cluster) iamTagsFor(name string) cloudkit.Tags {
	tags := c.TagsFor(name)
	if hasTwin(tags, "Name") {
		delete(tags, "Name")
	}
	return tags
}

// iamTagFixes is TagFixes, and also removes a tag that a wanted one replaces, so that the key gets its new spelling.
func (s *Stack) iamTagFixes(wanted, current cloudkit.Tags,
	set func(context.Context, cloudkit.Tags) error, remove func(context.Context, []string) error,
) []cloudkit.Fix {
	removable := func(key string) bool { return s.IsFileTag(key) || hasTwin(wanted, key) }
	return cloudkit.TagFixes(wanted, current, removable, set, remove)
}
