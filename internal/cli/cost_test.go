package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/report/outline"
	"github.com/drover-project/drover/internal/provider"
)

func TestCostIsShownInEveryFormat(t *testing.T) {
	plan := &report.Plan{Cluster: "shop", Cost: &provider.Cost{
		Currency: "USD", Monthly: -137.2, NotCounted: []string{"traffic", "tax"},
		Items: []provider.CostItem{
			{Name: "web: m7i.large", Quantity: -2, Price: 73, Monthly: -146},
			{Name: "web: gp3 disks", Quantity: 100, Unit: "GiB", Price: 0.088, Monthly: 8.8},
		},
	}}
	out, err := os.Create(filepath.Join(t.TempDir(), "out"))
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	writePlan(out, plan)
	writeMarkdownPlan(out, plan, outline.New(plan, false))
	if err := writeJSON(out, plan, true); err != nil {
		t.Fatal(err)
	}
	written, _ := os.ReadFile(out.Name())
	for _, want := range []string{
		"cost: -$137.20 a month, at list price\n  -$146.00  web: m7i.large  -2\n    +$8.80  web: gp3 disks  +100 GiB\n  not counted: traffic; tax\n",
		`**Cost: -\$137.20 a month, at list price**`, `| web: gp3 disks | +100 GiB | +\$8.80 |`, "Not counted: traffic; tax.",
		`"cost":{"currency":"USD","monthly":-137.2,"items":[{"name":"web: m7i.large","quantity":-2,"price":73,"monthly":-146}`,
	} {
		if !strings.Contains(string(written), want) {
			t.Errorf("want %q in\n%s", want, written)
		}
	}
}
