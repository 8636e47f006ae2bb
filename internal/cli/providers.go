package cli

import (
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/provider/aws"
	"github.com/drover-project/drover/internal/provider/local"
	"github.com/drover-project/drover/internal/provider/metal"
	"github.com/drover-project/drover/internal/provider/oke"
	"github.com/drover-project/drover/internal/spec"
)

// factories is the one list of providers. The first is the default.
var factories = []provider.Factory{
	local.Factory,
	aws.Factory,
	aws.EKSFactory,
	oke.Factory,
	metal.Factory,
}

// Providers returns each provider's part of the cluster file.
func Providers() (all spec.Providers) {
	for _, factory := range factories {
		all = append(all, factory.Config)
	}
	return all
}

// factoryOf returns a zero Factory for an unknown name.
func factoryOf(name spec.TargetName) provider.Factory {
	for _, factory := range factories {
		if factory.Config.Name == name {
			return factory
		}
	}
	return provider.Factory{}
}

// providerNames lists the providers that match, for a message.
func providerNames(match func(provider.Factory) bool) (names []string) {
	for _, factory := range factories {
		if match(factory) {
			names = append(names, string(factory.Config.Name))
		}
	}
	return names
}
