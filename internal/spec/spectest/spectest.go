// Package spectest reads cluster files for tests that cannot import package cli, which has the list of providers.
package spectest

import (
	"io"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	localconfig "github.com/drover-project/drover/internal/provider/local/config"
	metalconfig "github.com/drover-project/drover/internal/provider/metal/config"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/spec"
)

// Providers are the built-in providers' parts of the file.
var Providers = spec.Providers{localconfig.Provider, awsconfig.AWSProvider, awsconfig.EKSProvider, okeconfig.Provider, metalconfig.Provider}

// Read reads a file for any of them.
func Read(name string, r io.Reader) (*spec.Cluster, error) { return Providers.Read(name, r) }
