//go:build e2e && linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/addon/addontest"
	"github.com/drover-project/drover/test/testenv"
)

func (s *shared) addons(t *testing.T) {
	repository := addontest.Serve(t)
	publish := func(version string) {
		repository.PublishDir(t, filepath.Join(testenv.Root(), "examples", "addons", "web"), version)
	}
	write := func(settings string) {
		s.writePools(t, `web: {size: 2}}
addons: {limits: {manifest: %q, namespace: shop},
  shop: {chart: web, repository: %q, needs: [limits], valuesFromEnv: {token: TOKEN}, %s}`,
			filepath.Join(testenv.Root(), "examples", "addons", "limits"), repository.URL, settings)
	}
	runs := func(version string) {
		t.Helper()
		pods := s.kube.ReadyPods("shop", "app=shop")
		if len(pods) != 1 || pods[0].Labels["version"] != version || pods[0].Spec.Containers[0].Resources.Requests.Cpu().IsZero() {
			t.Fatalf("want one pod of %s, made after its limits, and got %+v", version, pods)
		}
	}
	s.Env = []string{"TOKEN=first-secret"}
	defer func() { s.Env = nil }()

	publish("1.0.0")
	write("version: 1.0.0")
	s.expectPlan(t, "create add-on limits", "create add-on shop")
	if plan := s.Plan(t, "--skip-addons"); len(plan.Changes) > 0 {
		t.Errorf("got %q", planLines(plan))
	}
	s.Run(t, "plan", "--out", "plan.json")
	s.Env = []string{"TOKEN=other-secret"}
	s.Fails(t, "up --yes --plan plan.json", "not in the plan", "add-on shop")
	s.Env = []string{"TOKEN=first-secret"}
	s.Up(t, "--plan", "plan.json")
	runs("1.0.0")

	publish("1.1.0")
	requests, stored := repository.Requests.Load(), s.kube.Ctl(t, "get", "secrets", "-A", "-l", "owner=helm", "-o", "yaml")
	s.secondUp(t)
	if repository.Requests.Load() != requests || stored != s.kube.Ctl(t, "get", "secrets", "-A", "-l", "owner=helm", "-o", "yaml") {
		t.Error("a second up asked the repository, or wrote a release")
	}
	if out := s.Run(t, "update"); !strings.Contains(out, "addons.shop.version: 1.0.0 → 1.1.0") {
		t.Errorf("got %q", out)
	}
	if reason := s.expectPlan(t, "update add-on shop").Changes[0].Reason; reason != "version: 1.0.0 → 1.1.0" {
		t.Errorf("got %q", reason)
	}
	const changedKey = "~ Deployment shop/shop: spec.template.metadata.labels.version"
	if text := s.Run(t, "plan"); !strings.Contains(text, changedKey) || strings.Contains(text, "-secret") || strings.Contains(text, "Secret") {
		t.Errorf("want %q, and nothing of the unchanged secret, in:\n%s", changedKey, text)
	}
	s.Up(t)
	runs("1.1.0")
	if got := fmt.Sprint(s.Status(t).Addons[1]); got != "{shop shop web 1.1.0 true }" {
		t.Errorf("got %s", got)
	}

	// The app prints the address that it cannot get, and then ends.
	testenv.Must(t, os.WriteFile(filepath.Join(s.Dir, "bad.yaml"), []byte("args: [get, 'http://127.0.0.1:1/private-path']"), 0o600))
	write("version: 1.1.0, valuesFiles: [bad.yaml], timeout: 20s")
	result := s.Fails(t, "up --yes", "Deployment shop/shop is not ready: pod shop-", "container web: it exited with code 1", "connection refused", "rolled back to revision 2")
	if output := result.Stdout + result.Stderr; strings.Contains(output, "private-path") || strings.Contains(output, "-secret") {
		t.Errorf("a private value is shown:\n%s", output)
	}
	runs("1.1.0")
	write("version: 1.1.0")
	s.expectPlan(t)

	s.writePools(t, "web: {size: 2}")
	s.expectPlan(t, "delete add-on shop", "delete add-on limits")
	s.Up(t)
	if left := s.kube.Ctl(t, "get", "-n", "shop", "deployments,services,secrets,limitranges", "-o", "name"); left != "" {
		t.Errorf("left behind: %s", left)
	}
}
