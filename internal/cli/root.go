// Package cli is drover's command line: flags, prompts and rendering. Results go to standard
// output, and progress and questions to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/component"
	"github.com/drover-project/drover/internal/provider"
	"github.com/drover-project/drover/internal/spec"
)

var errInterrupted = errors.New("interrupted; run the same command again to carry on")

// Main runs the command in os.Args, and returns its exit status.
func Main() int {
	ctx, interrupt := context.WithCancelCause(context.Background())
	defer interrupt(nil)
	// A reader that has left, such as `head`, must not end a roll.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals) // a second one ends the process at once
		interrupt(errInterrupted)
	}()

	a := &app{progress: newProgress(os.Stderr)}
	err := a.command().ExecuteContext(ctx)
	a.progress.stop()
	for _, connections := range a.open {
		_ = connections.Close() // they end with this process anyway
	}
	if errors.Is(err, context.Canceled) && ctx.Err() != nil {
		err = errInterrupted
	}
	if exit, quiet := errors.AsType[*provider.ExitError](err); quiet && err == error(exit) { //nolint:errorlint // a wrapped one has more to say
		return exit.Status
	}
	if err == nil {
		return 0
	}
	_, many := errors.AsType[spec.Problems](err)
	if _, one := errors.AsType[spec.Problem](err); many || one {
		// Editors read these as they are.
		fmt.Fprintln(os.Stderr, err)
	} else {
		fmt.Fprintln(os.Stderr, "drover:", withAdvice(err))
	}
	return 1
}

// Commands returns the command line, for its manual.
func Commands() *cobra.Command { return new(app).command() }

func (a *app) command() *cobra.Command {
	root := &cobra.Command{
		Use:           "drover",
		Short:         "Create, resize, roll and destroy Kubernetes clusters from one file",
		Version:       component.DroverVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	cobra.EnableCommandSorting = false
	root.SetVersionTemplate("drover {{.Version}}\n")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	flags := root.PersistentFlags()
	flags.StringVarP(&a.path, "file", "f", "", "the cluster `file`, or - for standard input (default "+defaultPath+")")
	flags.BoolVarP(&a.yes, "yes", "y", false, "do not ask before changing anything")
	flags.StringVar(&a.source, "source", os.Getenv("DROVER_SOURCE"), "where node software comes from: release, conda, go or a bundle's path")
	flags.StringVar(&a.mirror, "mirror", os.Getenv("DROVER_MIRROR"), "a `URL` that stands in for the release source's hosts")

	fileCommands := []*cobra.Command{a.initCommand(), importCommand(), a.exportCommand(), a.validateCommand(), a.updateCommand()}
	for _, factory := range factories {
		if factory.Commands != nil {
			fileCommands = append(fileCommands, factory.Commands(a.readFile)...)
		}
	}
	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"The file:", append(fileCommands, schemaCommand())},
		{"Changing a cluster:", []*cobra.Command{a.planCommand(), a.upCommand(), a.rollCommand(), a.pauseCommand(), a.resumeCommand(), a.downCommand()}},
		{"Using a cluster:", []*cobra.Command{a.statusCommand(), a.kubeconfigCommand(), tokenCommand(), a.userCommand(), a.sshCommand(), a.tunnelCommand(), a.loadCommand()}},
		{"Looking after a cluster:", []*cobra.Command{a.backupCommand(), a.restoreCommand(), a.certsCommand(), a.secretsCommand(), a.diagnoseCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range group.commands {
			cmd.GroupID = group.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(a.bundleCommand(), versionCommand(), agentCommand(), credentialsCommand(), networkCommand())
	completeHelp(root)
	return root
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print drover's version", Args: cobra.NoArgs,
		Run: func(*cobra.Command, []string) { fmt.Println("drover", component.DroverVersion()) },
	}
}
