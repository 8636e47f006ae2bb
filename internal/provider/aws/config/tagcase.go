package awsconfig

import (
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec/yamlpos"
)

// checkTagCase refuses keys that differ only in case, since IAM takes them for the same.
func (k *checker) checkTagCase() {
	const reservedPrefix = "drover/"
	reported := map[yamlpos.Position]bool{}
	check := func(tags, earlier []yamlpos.Entry) {
		for _, e := range tags {
			key := yamlpos.Quote(e.Key)
			twin := slices.IndexFunc(earlier, func(other yamlpos.Entry) bool { return other.Key != e.Key && strings.EqualFold(other.Key, e.Key) })
			switch {
			case reported[e.At], strings.HasPrefix(e.Key, reservedPrefix):
				// It has been refused already.
			case strings.HasPrefix(strings.ToLower(e.Key), reservedPrefix):
				k.RefuseKey(e, "invalid tag %s: the prefix %s is reserved for drover's own, in any case", key, reservedPrefix)
				reported[e.At] = true
			case twin >= 0:
				k.RefuseKey(e, "the tags %s and %s (line %d) differ only in case, and IAM takes them for one: spell them alike, or rename one",
					key, yamlpos.Quote(earlier[twin].Key), earlier[twin].At.Line)
				reported[e.At] = true
			}
			earlier = append(earlier, e)
		}
	}
	shared := k.Root.Get("tags").Fields()
	check(shared, nil)
	for _, pool := range k.PoolsAndDefaults() {
		check(pool.Get("tags").Fields(), slices.Clone(shared))
	}
}
