// Package awsconfig is the part of the cluster file that belongs to the aws and eks providers.
package awsconfig

import (
	_ "embed"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/spec"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

const (
	defaultMachine = "m7i.large"
	// starterMachine has the same size, and is one of the few types that an account on the Free plan launches.
	starterMachine = "m7i-flex.large"
	// Each public subnet is a sixteenth of the node range, and the smallest that AWS allows is a /28.
	smallestNodeRange = 24
)

const sharedStarter = `
  region: {{or .Account.Region "eu-west-1"}}
  # Credentials for any other account are refused.
{{- if .Account.ID}}
  account: "{{.Account.ID}}"
{{- else}}
  # account: "123456789012"
{{- end}}`

// AWSProvider describes aws to package spec.
var AWSProvider = withSharedFields(&spec.Provider{
	Name:        "aws",
	Description: "Run a self-managed cluster on AWS Auto Scaling groups.",
	Features:    []spec.Feature{spec.OwnControlPlane, spec.PodRange, spec.OwnBucket, spec.S3Roles},
	NewSection:  func() spec.Section { return new(AWS) },

	PoolInstance:    spec.FieldsFrom(Instance{Hardware: Hardware{Disk: defaultDisk}}),
	PoolGroup:       spec.FieldsFrom(Group{Health: DefaultGroup.Health, HookTimeout: DefaultGroup.HookTimeout, Ingress: true}),
	SetDefaults:     func(c *spec.Cluster) { c.ControlPlane.Size = 3 },
	CloudController: CloudController,

	Starter: `# The five machines below need 10 vCPUs, and a roll adds 2 for each pool that it surges. A new account
# may have only 5, and ` + "`drover plan`" + ` then says how to ask for more.
aws:` + sharedStarter + `
  # nat: per-zone  # or single, which costs a third as much
  # ingress: {http: 30080, https: 30443}
`,
})

// EKSProvider describes eks to package spec.
var EKSProvider = withSharedFields(&spec.Provider{
	Name:        "eks",
	Description: "Run the cluster on Amazon EKS.",
	Features:    []spec.Feature{spec.ManagedControlPlane, spec.Attach},
	NewSection:  func() spec.Section { return new(EKS) },

	PoolInstance: spec.FieldsFrom(Instance{Hardware: Hardware{Disk: defaultDisk}, OS: AL2023}),
	PoolGroup:    spec.FieldsFrom(DefaultGroup),

	StarterAPI: `  # https://checkip.amazonaws.com shows your address.
  allow: [` + yamlpos.RangePlaceholder + `]
  # private: true`,
	StarterSize: 1,
	Starter: `# The one machine below, and a second during a roll, fit the 5 vCPUs that a new account may have.
# Production needs more of both.
eks:` + sharedStarter + `
  # nat: per-zone  # or single, which costs a third as much
  # To add pools to a cluster that exists, name it with ` + "`cluster`, and take out `api`" + ` below.
  # addons: {metrics-server: {}}
`,
})

func withSharedFields(p *spec.Provider) *spec.Provider {
	p.Features = append(p.Features, spec.Cloud, spec.MachineTypes, spec.MachineGroups, spec.GPUs, spec.Repair, spec.SelfRepair)
	p.ControlInstance = spec.FieldsFrom(ControlHardware{Hardware: Hardware{Disk: defaultDisk}})
	p.Autoscale = spec.FieldsFrom(Scaling{})
	p.Presets = presets
	p.DefaultMachine = defaultMachine
	p.StarterMachine = starterMachine
	p.SmallestNodeRange = smallestNodeRange
	p.Alternatives = func(instance spec.Instance) []string { return InstanceOf(instance).Alternatives }
	p.SplitSecrets = splitSecrets
	return p
}

func splitSecrets(instance spec.Instance) (spec.Instance, []string) {
	public := InstanceOf(instance)
	secrets := []string{string(public.Settings)}
	public.Settings = ""
	return spec.InstanceOf(public), secrets
}

// File is a cluster file with its AWS fields decoded. One of AWS and EKS is nil.
type File struct {
	*spec.Cluster
	AWS   *AWS
	EKS   *EKS
	Pools map[string]Pool
}

// FileOf decodes the AWS fields of a file.
func FileOf(cluster *spec.Cluster) *File {
	return &File{cluster, spec.SectionOf[*AWS](cluster), spec.SectionOf[*EKS](cluster), spec.MapPools(cluster, PoolOf)}
}

// OnAWS returns the settings of aws, or those that eks shares with it.
func (f *File) OnAWS() AWS {
	switch {
	case f.EKS != nil:
		return AWS{Amazon: f.EKS.Amazon}
	case f.AWS != nil:
		return *f.AWS
	}
	return AWS{}
}

//go:embed cloudcontroller.yaml
var cloudControllerManifest string

// CloudController is cloud-provider-aws.
var CloudController = component.CloudController{
	Name: "cloud controller",
	// None is newer than its Kubernetes minor. Many tags never get an image, and each of these has one.
	Versions:      map[int]string{33: "1.33.4", 34: "1.34.3", 35: "1.35.2", 36: "1.36.1", 37: "1.37.0", 38: "1.37.0"},
	Image:         "registry.k8s.io/provider-aws/cloud-controller-manager",
	Module:        "k8s.io/cloud-provider-aws",
	Package:       "k8s.io/cloud-provider-aws/cmd/aws-cloud-controller-manager",
	SharedModules: []string{"github.com/aws/"},
	Manifest:      cloudControllerManifest,
}
