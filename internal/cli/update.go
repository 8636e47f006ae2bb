package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster/controlplane"
	"github.com/drover-project/drover/internal/spec/yamlpos"
)

func (a *app) updateCommand() *cobra.Command {
	return &cobra.Command{
		Use: "update", Short: "Write the newest patch, charts and images into the file", Args: cobra.NoArgs,
		Long: "Write the newest patch of the cluster's Kubernetes release, each chart's newest\nrelease, even a new major one, and on a cloud the newest machine images, into\nthe file. The cluster changes at the next `drover up`.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			before, err := a.readSource()
			if err != nil {
				return err
			}
			file, err := a.parse(before)
			if err != nil {
				return err
			}
			c, err := a.clusterOf(file)
			if err != nil {
				return err
			}
			newest, err := c.NewestPatch(cmd.Context())
			if err != nil {
				return err
			}
			// Images may be for one patch.
			asked := file.Kubernetes
			file.Kubernetes = newest
			updates, err := c.NewerImages(cmd.Context())
			file.Kubernetes = asked
			if err != nil {
				return err
			}
			charts, err := c.NewerCharts(cmd.Context())
			if err != nil {
				return err
			}
			updates = append(updates, charts...)
			report := []string{fmt.Sprintf("Kubernetes %s is the newest patch that the source has.", newest)}
			if file.Hosted() {
				report = []string{"The file has the newest patch of Kubernetes that can be asked for."}
			}
			if newest != file.Kubernetes {
				report, updates = nil, append([]controlplane.Update{{Path: "kubernetes", From: file.Kubernetes, To: newest}}, updates...)
			}
			var edits []yamlpos.Edit
			for _, update := range updates {
				edits = append(edits, yamlpos.Edit{Path: update.Path, Value: update.To})
				report = append(report, fmt.Sprintf("%s: %s → %s", update.Path, cmp.Or(update.From, "unset"), update.To))
			}
			after := before
			if len(edits) > 0 {
				if after, err = yamlpos.Set(before, edits); err != nil {
					return err
				}
			}
			if a.path == "-" {
				_, err := os.Stdout.Write(after)
				return err
			}
			if !bytes.Equal(before, after) {
				if err := overwrite(a.filePath(), after); err != nil {
					return err
				}
			}
			fmt.Println(strings.Join(report, "\n"))
			return nil
		},
	}
}

// overwrite keeps a file's owner, its mode and any link to it, and never leaves it empty.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
		err = file.Truncate(int64(len(content)))
	}
	return errors.Join(err, file.Close())
}
