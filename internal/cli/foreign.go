package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/cluster/report"
	"github.com/drover-project/drover/internal/cluster/unmanaged"
	"github.com/drover-project/drover/internal/kube"
	"github.com/drover-project/drover/internal/roll"
	"github.com/drover-project/drover/internal/spec"
)

// foreignFlags are what `roll` takes in place of a cluster file.
type foreignFlags struct {
	set                         *pflag.FlagSet
	names, tags                 []string
	region, kubeconfig, context string
	settings                    spec.Roll
}

func addForeignFlags(cmd *cobra.Command) *foreignFlags {
	f := &foreignFlags{set: pflag.NewFlagSet("", pflag.ContinueOnError)}
	defaults := spec.DefaultRoll
	f.set.StringArrayVar(&f.names, "asg", nil, "roll the Auto Scaling group of this `name`")
	f.set.StringArrayVar(&f.tags, "asg-tag", nil, "roll the groups that have every such `KEY=VALUE`")
	f.set.StringVar(&f.region, "region", "", "the groups' `region`")
	f.set.StringVar(&f.kubeconfig, "kubeconfig", "", "the `file` that reaches their cluster")
	f.set.StringVar(&f.context, "context", "", "the `name` of its context")
	f.set.TextVar(&f.settings.Surge, "surge", defaults.Surge, "`count` or percentage of extra machines")
	f.set.TextVar(&f.settings.Unavailable, "unavailable", defaults.Unavailable, "`count` or percentage that may be missing")
	f.set.DurationVar(&f.settings.Soak, "soak", defaults.Soak, "how long the canary must be healthy")
	f.set.DurationVar(&f.settings.JoinTimeout, "join-timeout", defaults.JoinTimeout, "how long a join may take")
	f.set.DurationVar(&f.settings.DrainTimeout, "drain-timeout", defaults.DrainTimeout, "how long a drain may take")
	cmd.Flags().AddFlagSet(f.set)
	cmd.MarkFlagsMutuallyExclusive("node", "asg")
	cmd.MarkFlagsMutuallyExclusive("node", "asg-tag")
	return f
}

func (f *foreignFlags) chosen() bool { return len(f.names)+len(f.tags) > 0 }

func (f *foreignFlags) checkUnused() (err error) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			err = fmt.Errorf("--%s goes with --asg or --asg-tag; a pool's settings are in the file", flag.Name)
		}
	})
	return err
}

func (f *foreignFlags) check(args []string) (tags map[string]string, err error) {
	switch s := f.settings; {
	case len(args) > 0 && len(f.names) == 0:
		return nil, fmt.Errorf("--asg-tag takes no pool, but %q was given", args[0])
	case s.Surge.Up(100) <= 0:
		return nil, errors.New("--surge cannot be 0: a canary that fails needs an old machine to go back to")
	case s.Soak < 0 || s.JoinTimeout <= 0 || s.DrainTimeout <= 0:
		return nil, errors.New("--soak cannot be negative, and the timeouts must be more than 0")
	}
	tags = map[string]string{}
	for _, tag := range f.tags {
		key, value, paired := strings.Cut(tag, "=")
		if _, repeated := tags[key]; !paired || key == "" || repeated {
			return nil, fmt.Errorf("--asg-tag needs KEY=VALUE, with each key once, and not %q", tag)
		}
		tags[key] = value
	}
	return tags, nil
}

// restConfig reads the user's kubeconfig as kubectl does.
func (f *foreignFlags) restConfig() (config *rest.Config, name string, err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: f.context})
	if config, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return nil, "", errors.New("there is no kubeconfig: set KUBECONFIG, or add --kubeconfig")
	} else if err != nil {
		return nil, "", fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent, config.QPS, config.WarningHandler = "drover", -1, rest.NoWarnings{}
	raw, err := loader.RawConfig()
	return config, cmp.Or(f.context, raw.CurrentContext, config.Host), err
}

func (a *app) rollForeign(ctx context.Context, f *foreignFlags, moreNames []string, options cluster.Options, output *format) error {
	tags, err := f.check(moreNames)
	if err != nil {
		return err
	}
	config, name, err := f.restConfig()
	if err != nil {
		return err
	}
	run := unmanaged.Roll{Cluster: name, Holder: unmanaged.LeaseHolder("roll"), Settings: f.settings, Options: roll.Options{Allow: options.Allow, Force: options.Force}, Progress: a.progress}
	if run.Client, err = kube.Connect(config); err != nil {
		return err
	}
	if run.Groups, err = openForeign(ctx, f.region, append(f.names, moreNames...), tags); err != nil {
		return err
	}
	took, err := a.apply(ctx, output, nil, func(agree func(*report.Plan) error) error { return run.Run(ctx, agree) })
	if took > 0 {
		fmt.Printf("Every instance has its group's template, after %s.\n", took.Round(time.Second))
	}
	return err
}
