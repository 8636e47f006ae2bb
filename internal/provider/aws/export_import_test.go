package aws_test

import (
	"bytes"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/drover-project/drover/internal/importer"
	importsource "github.com/drover-project/drover/internal/importer/source"
	"github.com/drover-project/drover/internal/provider/aws/importrules"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/spectest"
)

const variedPools = `nat: single
tags: {team: payments}
pools:
  web: {size: 2, machine: m6i.large, disk: {size: 80, iops: 4000, throughput: 200}, labels: {tier: web, empty: ""}, tags: {team: web}, taints: ["own:NoExecute"]}
  master-2: {size: 0, volumes: [{device: /dev/sdf, size: 100, type: io2, iops: 1000}]}
  batch: {autoscale: {min: 1, max: 4}, machine: m7i.large, alternatives: [m6i.large], spot: {onDemandBase: 1, onDemandPercent: 20}, taints: ["batch=true:NoSchedule"]}
`

// checkImportRoundTrip checks the exports of a file from before and after its cluster exists.
func (r *rig) checkImportRoundTrip(text string) {
	r.Helper()
	want, unborn := r.file(text), r.export(text).text
	r.up(text)
	for _, export := range []string{unborn, r.export(text).text} {
		result := got(importer.Import(importsource.Input{
			Files: []importsource.File{{Name: "drover.tf", Content: []byte(export)}},
		}, importrules.Kubeadm, importrules.EKS))(r)
		have := got(spectest.Read("imported.yaml", bytes.NewReader(result.File)))(r)
		// An export has the image that was pinned.
		options := cmp.Options{cmpopts.EquateEmpty(), cmpopts.EquateComparable(spec.Amount{}), cmpopts.IgnoreFields(spec.TypeAndImage{}, "Image")}
		if difference := cmp.Diff(want.Pools, have.Pools, options) + cmp.Diff(want.Tags, have.Tags); difference != "" ||
			have.Name != want.Name || have.Target() != want.Target() {
			r.Errorf("%s in\n%s", difference, result.File)
		}
		if have.ControlPlane.Size != want.ControlPlane.Size || have.ControlPlane.Machine != want.ControlPlane.Machine {
			r.Errorf("the control plane is %+v", have.ControlPlane)
		}
	}
}

func TestImportingAnExportOfAWSGivesTheSamePools(t *testing.T) {
	inVirtualTime(t, slowCloud, func(r *rig) { r.checkImportRoundTrip(variedPools + "controlPlane: {size: 1, machine: m6i.large}") })
}

func TestImportingAnExportOfEKSGivesTheSamePools(t *testing.T) {
	onEKS(t, func(e *eksRig) {
		e.checkImportRoundTrip(variedPools + `  rocket: {size: 1, os: bottlerocket, disk: {size: 50}}
  kept: {managed: true, autoscale: {min: 1, max: 3}, alternatives: [m6i.large], spot: {}, disk: {size: 60}, labels: {tier: kept}, taints: ["kept=1:PreferNoSchedule"]}`)
	})
}
