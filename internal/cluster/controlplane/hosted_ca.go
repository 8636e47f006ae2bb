package controlplane

import (
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/util/cert"

	"github.com/drover-project/drover/internal/cluster/state"
	"github.com/drover-project/drover/internal/nodegroup"
)

// parseCAs returns the certificates of a bundle, oldest first. One that is damaged fails when it is used.
func parseCAs(bundle string) []*x509.Certificate {
	all, _ := cert.ParseCertsPEM([]byte(bundle))
	slices.SortStableFunc(all, func(a, b *x509.Certificate) int { return a.NotBefore.Compare(b.NotBefore) })
	return all
}

// rotatedCA is state.Template's ClusterCA. It changes when the cloud adds a CA, and not when it activates or drops one.
func rotatedCA(observed state.Observed) string {
	live, recorded := parseCAs(observed.Catalog.Managed.CACertificate), parseCAs(observed.Record.Hosting.CACertificate)
	if len(recorded) == 0 {
		return observed.Record.ClusterCA
	}
	for i, ca := range slices.Backward(live) {
		// An older drover recorded a new bundle, and replaced no machine.
		missed := i > 0 && slices.ContainsFunc(observed.Inventory.Machines, func(m nodegroup.Machine) bool {
			return !m.Started.IsZero() && m.Started.Before(ca.NotBefore)
		})
		if missed || !slices.ContainsFunc(recorded, ca.Equal) {
			return fmt.Sprintf("%.6x", sha256.Sum256(ca.Raw))
		}
	}
	return observed.Record.ClusterCA
}

// rotationWarnings names the pools that have machines from before the cloud added a CA.
func rotationWarnings(observed state.Observed, wanted string) []string {
	behind := map[string]bool{}
	for _, m := range observed.Inventory.Machines {
		revision, known := observed.Record.Pools[m.Group].Revisions[m.Revision]
		if known && revision.Template.ClusterCA != wanted && m.State != nodegroup.Terminating {
			behind[m.Group] = true
		}
	}
	live := parseCAs(observed.Catalog.Managed.CACertificate)
	if len(behind) == 0 || len(live) == 0 {
		return nil
	}
	when := ""
	if len(live) > 1 {
		when = " once it is activated, which the cloud does by itself well before the old one expires on " + live[0].NotAfter.Format(time.DateOnly)
	}
	return []string{fmt.Sprintf("the cluster has a new CA, and machines that lack it cannot reach the API%s. `drover up` or `drover maintain` "+
		"replaces those of %s, and `drover kubeconfig --merge` renews a kubeconfig", when, strings.Join(slices.Sorted(maps.Keys(behind)), ", "))}
}
