//go:build e2e && linux

package oke

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/drover-project/drover/internal/cluster"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
	"github.com/drover-project/drover/test/ocidouble"
	"github.com/drover-project/drover/test/testenv"
)

const external = "infrastructure: external\n"

// exported is a cluster with every mode and option, and a directory for its export.
func exported(t *testing.T) (*hosted, testenv.Workspace) {
	if !*long {
		t.Skip("it needs OpenTofu's provider; `make soak` runs it")
	}
	h := host(t, map[string]string{"virtual": "burst", "managed": "own", "pooled": "own"})
	h.Target = fmt.Sprintf("protect: false\noke: {region: %s, compartment: %s, %s}", ocidouble.Region, ocidouble.Compartment, ocidouble.EverySetting)
	h.Env = providerEnv(t, h.cloud, os.Getenv("OCI_CLI_ENDPOINT"))
	t.Cleanup(func() {
		for _, call := range h.cloud.Calls() {
			if t.Failed() && call.Error != "" && !strings.HasSuffix(call.Action, "Object") {
				t.Logf("%s %s: %s %.300s", call.Action, call.Subject, call.Error, call.Body)
			}
		}
	})
	return h, openTofu.Workspace(t, h.Cluster, "config_file_profile = \"DEFAULT\"")
}

func TestTheExportOfAClusterThatExistsOnlyImports(t *testing.T) {
	h, tofu := exported(t)
	h.Write(t, "%s", ocidouble.EveryPool)
	h.Run(t, "up", "--yes", "--wait=false")
	tofu.Export(t)
	tofu.Do(t, "validate")
	// These say how the provider is to install and delete an add-on, so there is nothing to import for them.
	changes := slices.DeleteFunc(tofu.Changes(t), func(change string) bool {
		return strings.HasSuffix(change, " remove_addon_resources_on_delete") || strings.HasSuffix(change, " override_existing")
	})
	if len(changes) > 0 {
		t.Errorf("beyond importing, it would %s", strings.Join(changes, "\n"))
	}

	// Importing the provider's plan gives the same pools as importing the source.
	imported := func(name, content string) map[string]spec.Pool {
		testenv.Must(t, os.WriteFile(filepath.Join(h.Dir, name), []byte(content), 0o600))
		text := h.Run(t, "import", name)
		file, err := spectest.Read(name, strings.NewReader(text))
		if err != nil || len(file.Pools) != 6 {
			t.Fatalf("%v\n%s", err, text)
		}
		return file.Pools
	}
	want, got := imported("drover.tf", h.Run(t, "export", "terraform")), imported("plan.json", tofu.Do(t, "show", "-json", "plan"))
	// A plan cannot tell these from what was never set, and the import says so.
	pooled, rdma := okeconfig.PoolOf(want["pooled"]), okeconfig.PoolOf(want["rdma"])
	pooled.Platform.MemoryEncryption, rdma.Platform.SMT = nil, nil
	pooled.Pool.Instance = spec.InstanceOf(pooled.Instance)
	rdma.Pool.Instance = spec.InstanceOf(rdma.Instance)
	want["pooled"], want["rdma"] = pooled.Pool, rdma.Pool
	if diff := cmp.Diff(want, got, cmpopts.EquateComparable(spec.Amount{})); diff != "" {
		t.Errorf("the pools differ (-source +plan):\n%s", diff)
	}
}

func TestOpenTofuOwnsAClusterThatDroverRolls(t *testing.T) {
	h, tofu := exported(t)
	apply := func() {
		t.Helper()
		h.Fails(t, "up --yes", "drover export terraform")
		tofu.Export(t)
		tofu.Do(t, "apply", "-auto-approve")
	}
	settled := func() []cluster.MachineStatus {
		t.Helper()
		h.Up(t)
		if changes := tofu.Changes(t); len(changes) > 0 {
			t.Fatalf("after drover, it would %s", strings.Join(changes, "\n"))
		}
		return h.Status(t).Machines
	}
	file := external + ocidouble.EveryPool
	h.Write(t, "%s", file)
	apply()
	apply()
	before := settled()

	h.Write(t, "%s", strings.NewReplacer("color: blue", "color: red", "size: 50}", "size: 55}", "tier: web", "tier: api").Replace(file))
	apply()
	after := settled()
	for _, m := range after {
		kept := slices.ContainsFunc(before, func(old cluster.MachineStatus) bool { return old.ID == m.ID })
		if len(after) != 7 || kept != (m.Pool == "virtual" || m.Pool == "cheap") {
			t.Errorf("after the roll there is %+v, of %d", m, len(after))
		}
	}
	tofu.Export(t)
	tofu.Do(t, "apply", "-auto-approve")
	if warnings := h.Plan(t).Warnings; strings.Contains(strings.Join(warnings, ""), "Terraform") {
		t.Errorf("got %q", warnings)
	}
	h.Run(t, "down", "--yes")
	tofu.Do(t, "destroy", "-auto-approve")
	if len(h.cloud.Remains()) > 0 {
		t.Errorf("there is still %q", h.cloud.Remains())
	}
}
