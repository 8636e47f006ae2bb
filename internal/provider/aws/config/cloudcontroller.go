package awsconfig

import (
	_ "embed"

	"github.com/drover-project/drover/internal/component"
)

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
