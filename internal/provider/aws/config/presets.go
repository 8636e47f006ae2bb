package awsconfig

import (
	_ "embed"
	"maps"
	"slices"

	"github.com/drover-project/drover/internal/spec"
)

// The presets that call AWS, and so need IAM roles.
const (
	EBS        = "ebs"
	Autoscaler = "cluster-autoscaler"
)

var (
	//go:embed presets/identity.tmpl
	identityTemplates string
	//go:embed presets/aws-ebs-csi-driver.yaml
	ebsValues string
	//go:embed presets/cluster-autoscaler.yaml
	autoscalerValues string
)

var presets = map[string]spec.Preset{
	EBS: {
		Instead: "it is a service of AWS", Account: "kube-system/ebs-csi-controller-sa", Namespace: "kube-system",
		Repository: "https://kubernetes-sigs.github.io/aws-ebs-csi-driver", Chart: "aws-ebs-csi-driver", Version: "2.64.0",
		Values: identityTemplates + ebsValues,
	},
	Autoscaler: {
		Instead: "it scales Auto Scaling groups", Account: "kube-system/cluster-autoscaler", Namespace: "kube-system",
		Repository: "https://kubernetes.github.io/autoscaler", Chart: "cluster-autoscaler", Version: "9.59.0",
		Values: identityTemplates + autoscalerValues,
	},
}

// checkPresets also gives each preset's service account a role.
func (k *checker) checkPresets(a *Amazon) {
	usesAutoscaler := slices.ContainsFunc(slices.Collect(maps.Values(k.file.Pools)), Pool.UsesAutoscaler)
	for _, e := range k.GivenFields(k.Root.Get("addons")) {
		preset, known := presets[e.Key]
		switch {
		case !known || e.Has("chart") || e.Has("manifest"):
		case k.file.Attached():
			k.Report(e.At, "the preset %s needs a role, which drover cannot give it in an attached cluster; name its chart, with a role of your own", e.Key)
		case e.Key == Autoscaler && !usesAutoscaler:
			k.Report(e.At, "the preset %s needs a pool with autoscale, and without autoscale.cpu", e.Key)
		default:
			accounts := map[string]ServiceAccount{preset.Account: {}}
			maps.Copy(accounts, a.ServiceAccounts)
			a.ServiceAccounts = accounts
			if k.file.AWS != nil {
				k.requireOIDC("the preset " + e.Key + " gets its permissions that way")
				a.OIDC = true
			}
		}
	}
}
