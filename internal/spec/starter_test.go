package spec_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func starter(t testing.TB, target spec.TargetName, name string) string {
	t.Helper()
	file, err := spectest.Providers.Starter(target, name, spec.Account{})
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(file), yamlpos.RangePlaceholder, "203.0.113.7/32")
}

func TestStartersAreValidWithOrWithoutTheirCommentedSettings(t *testing.T) {
	setting := regexp.MustCompile(`(?m)^( *)# ([a-z]\w*: |addons:|  )`)
	for _, target := range spectest.Providers.Names() {
		file := starter(t, target, "shop")
		same(t, mustRead(t, file).Target(), target)
		same(t, mustRead(t, setting.ReplaceAllString(file, "$1$2")).Pools["workers"].CloudInit, "#!/bin/sh\necho hello\n")
	}
}

func TestTheLocalStarterHasOneControlPlaneMachineAndTwoWorkers(t *testing.T) {
	c := mustRead(t, starter(t, "local", "shop"))
	same(t, []int{c.ControlPlane.Size, len(c.Pools), c.Pools["workers"].Size}, []int{1, 1, 2})
	same(t, c.Kubernetes, "")
}

func TestStarterNames(t *testing.T) {
	for _, name := range []string{"null", "007", "my-shop"} {
		same(t, mustRead(t, starter(t, "local", name)).Name, name)
	}
	if _, err := spectest.Providers.Starter("local", "a\nprotect: false", spec.Account{}); err == nil {
		t.Error("a bad name was accepted")
	}
	if _, err := spectest.Providers.Starter("gke", "shop", spec.Account{}); err == nil {
		t.Error("an unknown target was accepted")
	}
}
