package aws

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	awsconfig "github.com/drover-project/drover/internal/provider/aws/config"
	"github.com/drover-project/drover/internal/provider/aws/iampolicy"
	"github.com/drover-project/drover/internal/spec"
)

func commands(readFile func() (*spec.Cluster, error)) []*cobra.Command {
	var clusterID string
	var part int
	cmd := &cobra.Command{
		Use: "iam-policy [AUDIENCE]", Short: "Print the IAM policy that the file's cluster needs on AWS",
		Long: "Print an IAM policy, without calling AWS. The argument says who it is for:\n\n" +
			"  operator       whoever runs drover, or the file's assumeRole (the default)\n" +
			"  reader         whoever runs only `drover plan`\n" +
			"  caller         whoever assumes the file's assumeRole\n" +
			"  worker         the role in a pool's own instanceProfile\n" +
			"  control-plane  the role in the control plane's own instanceProfile, on aws\n" +
			"  etcd           the role in etcd's own instanceProfile, on aws\n" +
			"  asg            whoever runs `drover roll --asg`; needs no cluster file",
		Example: "  drover iam-policy >operator.json\n  drover iam-policy reader",
		Args:    cobra.MaximumNArgs(1), ValidArgs: iampolicy.Audiences(),
		RunE: func(_ *cobra.Command, args []string) error {
			parts, err := policyFor(cmp.Or(strings.Join(args, ""), iampolicy.Audiences()[0]), clusterID, readFile)
			switch {
			case err != nil:
				return err
			case part == 0 && len(parts) > 1:
				return fmt.Errorf("this is too long for one managed policy: print it as %d with --part 1 to --part %[1]d, and attach them all", len(parts))
			case part < 0 || part > len(parts):
				return fmt.Errorf("there is no part %d; the last is %d", part, len(parts))
			}
			fmt.Printf("%s\n", parts[max(part, 1)-1])
			return nil
		},
	}
	cmd.Flags().StringVar(&clusterID, "cluster-id", "", "limit a policy for machines to the cluster with this `id`")
	cmd.Flags().IntVar(&part, "part", 0, "print this `number` of a policy that is too long for IAM")
	return []*cobra.Command{cmd}
}

func policyFor(audience, clusterID string, readFile func() (*spec.Cluster, error)) ([][]byte, error) {
	if audience == iampolicy.UnmanagedAudience {
		policy, err := iampolicy.Unmanaged()
		return [][]byte{policy}, err
	}
	file, err := readFile()
	if err != nil {
		return nil, err
	}
	if file.Provider() != awsconfig.AWSProvider && file.Provider() != awsconfig.EKSProvider {
		return nil, fmt.Errorf("cluster %s is on %s, which needs no IAM policy", file.Name, file.Target())
	}
	return iampolicy.Parts(file, audience, clusterID)
}
