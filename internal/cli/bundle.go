package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/drover-project/drover/internal/cluster"
	"github.com/drover-project/drover/internal/component"
)

func (a *app) loadCommand() *cobra.Command {
	return &cobra.Command{
		Use: "load IMAGE.tar", Short: "Put an image on every node, present and future", Args: cobra.ExactArgs(1),
		Long: "Put the images of an archive, as from `docker save`, on every node of the\ncluster. Nodes that join later get them before they take pods.",
		RunE: a.withCluster(func(ctx context.Context, c *cluster.Cluster, args []string) error {
			names, err := c.Load(ctx, args[0])
			return a.finish(err, "Loaded %s.\n", strings.Join(names, ", "))
		}),
	}
}

func (a *app) bundleCommand() *cobra.Command {
	var kubernetes, arch string
	cmd := &cobra.Command{
		Use: "bundle [FILE]", Short: "Save node software for offline use", Args: cobra.MaximumNArgs(1),
		Long: "Save the node software for the file's versions as one archive, which --source\ncan then name. It works without a cluster file too.",
	}
	cmd.Flags().StringVar(&kubernetes, "kubernetes", "", "this `version`, whatever the file says")
	cmd.Flags().StringVar(&arch, "arch", runtime.GOARCH, "the machines' architecture: amd64 or arm64")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var want component.Versions
		var controller component.CloudController
		if file, err := a.readFile(); err == nil {
			given := file.Versions
			if file.Facts().CloudController {
				controller = file.Provider().CloudController
			}
			want = component.Versions{
				Kubernetes: file.Kubernetes, Etcd: given.Etcd, Containerd: given.Containerd,
				Runc: given.Runc, CNIPlugins: given.CNIPlugins, CoreDNS: given.CoreDNS,
			}
		} else if !errors.Is(err, errNoFile) {
			return err
		}
		want.Kubernetes = strings.TrimPrefix(cmp.Or(kubernetes, want.Kubernetes), "v")
		source, err := a.openSource(controller)
		if err != nil {
			return err
		}
		versions, err := source.Resolve(cmd.Context(), want)
		if err != nil {
			return err
		}
		versions = controller.Pin(versions)
		fetched, err := source.Fetch(cmd.Context(), versions, arch)
		a.progress.stop()
		if err != nil {
			return err
		}
		out := cmp.Or(strings.Join(args, ""), fmt.Sprintf("drover-bundle-%s-%s.tar", versions.Kubernetes, arch))
		return a.finish(fetched.Save(out), "%s\n", out)
	}
	return cmd
}
