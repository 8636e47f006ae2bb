package oke

import (
	"context"
	"time"

	"github.com/drover-project/drover/internal/provider"
	okeconfig "github.com/drover-project/drover/internal/provider/oke/config"
	"github.com/drover-project/drover/internal/provider/oke/importrules"
	"github.com/drover-project/drover/internal/provider/oke/oci"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is the provider oke.
var Factory = provider.Factory{
	Config: okeconfig.Provider,
	Open: func(file *spec.Cluster, _ provider.Host) (provider.Provider, error) {
		config, err := oci.LoadConfig(file.Facts().Region, "")
		if err != nil {
			return nil, err
		}
		return New(file, config)
	},
	TokenPrefix: "ocid1.",
	Token: func(_ context.Context, request provider.TokenRequest) (string, time.Time, error) {
		if request.RoleARN != "" {
			return "", time.Time{}, provider.UnsupportedError("--role-arn is for EKS")
		}
		config, err := oci.LoadConfig(request.Region, request.Profile)
		if err != nil {
			return "", time.Time{}, err
		}
		return oci.Token(config, request.Cluster)
	},
	ImportRules: &importrules.Rules,
}
