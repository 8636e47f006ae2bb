package awsconfig

import (
	_ "embed"
	"maps"
	"slices"
	"strings"

	"github.com/drover-project/drover/internal/spec"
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
	spec.EBS: {
		Instead: "it is a service of AWS", Account: "kube-system/ebs-csi-controller-sa", Namespace: "kube-system",
		Repository: "https://kubernetes-sigs.github.io/aws-ebs-csi-driver", Chart: "aws-ebs-csi-driver", Version: "2.64.0",
		Values: identityTemplates + ebsValues,
	},
	spec.Autoscaler: {
		Instead: "it scales Auto Scaling groups", Account: "kube-system/cluster-autoscaler", Namespace: "kube-system",
		Repository: "https://kubernetes.github.io/autoscaler", Chart: "cluster-autoscaler", Version: "9.59.0",
		Values: identityTemplates + autoscalerValues,
	},
}

// checkPresets checks the presets that call AWS, and gives their service accounts roles.
func (k *checker) checkPresets() {
	for _, e := range k.GivenFields(k.Root.Get("addons")) {
		preset, known := presets[e.Key]
		switch {
		case !known || e.Has("chart") || e.Has("manifest"):
		case k.file.Attached():
			k.Report(e.At, "the preset %s needs a role, which drover cannot give it in an attached cluster; name its chart, with a role of your own", e.Key)
		case e.Key == spec.Autoscaler && !slices.ContainsFunc(slices.Collect(maps.Values(k.file.Pools)), usesAutoscaler):
			k.Report(e.At, "the preset %s needs a pool with autoscale, and no cpu in that", e.Key)
		case k.file.EKS != nil:
			k.file.EKS.addServiceAccount(preset.Account)
		default:
			if oidc := k.Section().Get("oidc"); k.Given(oidc) && strings.EqualFold(oidc.Text, "false") {
				k.Refuse(oidc, "oidc cannot be false: the preset %s gets its rights that way", e.Key)
			}
			k.file.AWS.OIDC = true
			k.file.AWS.addServiceAccount(preset.Account)
		}
	}
}

// usesAutoscaler reports whether the cluster-autoscaler sizes a pool.
func usesAutoscaler(pool Pool) bool { return pool.Autoscale != nil && pool.CPU == 0 }

// addServiceAccount keeps the account's settings if the file has it already.
func (a *Amazon) addServiceAccount(name string) {
	all := map[string]ServiceAccount{name: {}}
	maps.Copy(all, a.ServiceAccounts)
	a.ServiceAccounts = all
}
