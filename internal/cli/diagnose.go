package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
)

func (a *app) diagnoseCommand() *cobra.Command {
	var options cluster.DiagnoseOptions
	var out string
	cmd := &cobra.Command{
		Use: "diagnose", Short: "Gather logs and state into one archive", Args: cobra.NoArgs,
		Long: `Gather the status, the record, nodes, system pods, PodDisruptionBudgets, events
and every machine's system logs into one archive, and print its name. It changes
nothing. A source that does not answer in 45 seconds is listed as missing. For a
machine with no shell, it gathers the console log instead.

No key, Secret, configuration file, user data or log of your own pods is read
into it. In the rest, the cluster's keys, add-ons' private values, cloudInit and
whatever looks like a credential are hidden. A secret that a script of yours
fetches and prints may be missed, and names and addresses stay.`,
		Example: "  drover diagnose\n  drover diagnose --node web-x2k4ab --out web.tar.gz",
	}
	cmd.Flags().StringVar(&out, "out", "", "the archive's `file` (default NAME-diagnosis-TIME.tar.gz)")
	cmd.Flags().StringSliceVar(&options.Nodes, "node", nil, "gather logs only from the machine of this `name`; may be repeated")
	cmd.Flags().DurationVar(&options.Timeout, "timeout", 5*time.Minute, "stop gathering after this long")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if options.Timeout <= 0 {
			return errors.New("--timeout must be more than 0")
		}
		c, err := a.cluster()
		if err != nil {
			return err
		}
		options.Dir = c.File.Name + "-diagnosis-" + time.Now().UTC().Format("20060102-150405")
		out = cmp.Or(out, options.Dir+".tar.gz")
		if info, err := os.Stat(out); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a file: give --out the name of one", out)
		}
		// Only its owner can read this, whatever the mode of a file that it replaces.
		file, err := os.CreateTemp(filepath.Dir(out), ".diagnosis-*")
		if err != nil {
			return fmt.Errorf("%s cannot be written, so name another with --out: %w", out, err)
		}
		defer os.Remove(file.Name())
		missing, err := c.Diagnose(cmd.Context(), file, options)
		a.progress.stop()
		if err := errors.Join(err, file.Close()); err != nil {
			return err
		}
		if err := os.Rename(file.Name(), out); err != nil {
			return err
		}
		const shown = 10
		for _, line := range missing[:min(len(missing), shown)] {
			fmt.Fprintln(os.Stderr, "Missing:", line)
		}
		if len(missing) > shown {
			fmt.Fprintf(os.Stderr, "The archive's missing.txt has %d more.\n", len(missing)-shown)
		}
		fmt.Println(out)
		return nil
	}
	return cmd
}
