package awsconfig_test

import (
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec/spectest"
)

func TestTagKeysThatDifferOnlyInCaseAreRefused(t *testing.T) {
	file := withAWS("", "")
	spectest.Refused(t, file+"tags: {team: a, Team: b}", `6:17: "Team" and "team" (line 6) differ only in case`)
	spectest.Refused(t, file+"tags: {équipe: a}\npools: {web: {tags: {ÉQUIPE: b}}}", "7:22: differ only in case")
	spectest.Refused(t, file+"poolDefaults: {tags: {team: a}}\npools: {web: {tags: {TEAM: b}}}", "7:22: differ only in case")
	spectest.Refused(t, file+"tags: {team: a}\npoolDefaults: {tags: {Team: a}}\npools: {a: {}, b: {}}", "7:23: differ only in case")
	spectest.Refused(t, file+"tags: {Drover/Cluster: a}", "6:8: reserved")
	const valid = "tags: {name: shop, team: a}\npools: {a: {tags: {team: b, tier: c}}, b: {tags: {Tier: d}}}"
	if _, err := spectest.Read("cluster.yaml", strings.NewReader(file+valid)); err != nil {
		t.Error(err)
	}
}
