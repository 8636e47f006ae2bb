package provider

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/importer"
	"github.com/drover-project/drover/internal/node/boot"
	"github.com/drover-project/drover/internal/node/platform"
	"github.com/drover-project/drover/internal/nodegroup"
	"github.com/drover-project/drover/internal/spec"
)

// Factory is all that the command line needs of a provider. Only Config and Open are required.
type Factory struct {
	// Config has the provider's name, and its part of the cluster file.
	Config *spec.Provider
	Open   func(file *spec.Cluster, host Host) (Provider, error)

	// OpenPlatform runs on a node whose boot configuration names Platform.
	Platform     string
	OpenPlatform func(ctx context.Context, node boot.Config) (platform.Platform, error)

	// Token makes a credential for a managed cluster whose name or id starts with TokenPrefix. The
	// longest prefix wins.
	TokenPrefix string
	Token       func(ctx context.Context, request TokenRequest) (token string, expires time.Time, err error)

	// Account returns the account that `drover init` writes into a new file, as far as it is known.
	Account func(ctx context.Context) spec.Account
	// CreateKey is `drover init --key`. It writes a key pair to path, and returns the file with the key named in it.
	CreateKey func(starter []byte, cluster, path string) ([]byte, error)
	// Commands returns the provider's own commands.
	Commands func(readFile func() (*spec.Cluster, error)) []*cobra.Command

	Unmanaged   *UnmanagedGroups
	ImportRules *importer.Rules
}

// Host describes the operator's machine.
type Host struct {
	// Home and Cache are drover's directories.
	Home, Cache string
	// Interactive is set if a person can answer a prompt.
	Interactive bool
}

// UnmanagedGroups lets `drover roll` work on groups that another tool created.
type UnmanagedGroups struct {
	// Flag selects groups by name, and Flag + "-tag" by their tags. Kind names a group in the help.
	Flag, Kind string
	Open       func(ctx context.Context, region string, names []string, tags map[string]string) (nodegroup.Driver, error)
}

// TokenRequest has the flags of `drover token`. Only Cluster is required.
type TokenRequest struct {
	Cluster, Region, Profile string
	// RoleARN is a role to assume first, on AWS.
	RoleARN, ExternalID, SessionName string
}
