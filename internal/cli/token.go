package cli

import (
	"encoding/json"
	"os"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	authentication "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/drover-project/drover/internal/provider"
)

func tokenCommand() *cobra.Command {
	var cluster, region, profile string
	cmd := &cobra.Command{
		Use: "token --cluster NAME", Short: "Give kubectl a credential for EKS or OKE", Args: cobra.NoArgs,
		Long: "Print a short-lived credential for a cloud's cluster, in the form that kubectl\nreads. The kubeconfig of such a cluster runs this. It needs no cluster file.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			token, expires, err := tokenFactory(cluster).Token(cmd.Context(), cluster, region, profile)
			if err != nil {
				return err
			}
			return json.NewEncoder(os.Stdout).Encode(authentication.ExecCredential{
				TypeMeta: metav1.TypeMeta{APIVersion: authentication.SchemeGroupVersion.String(), Kind: "ExecCredential"},
				Status:   &authentication.ExecCredentialStatus{Token: token, ExpirationTimestamp: &metav1.Time{Time: expires}},
			})
		},
	}
	cmd.Flags().StringVar(&cluster, "cluster", "", "the cluster's `name` on EKS, or its OCID")
	cmd.Flags().StringVar(&region, "region", "", "its `region`")
	cmd.Flags().StringVar(&profile, "profile", "", "the `name` of a profile in the cloud's settings")
	_ = cmd.MarkFlagRequired("cluster") // the flag exists
	return cmd
}

// tokenFactory returns the provider with the longest TokenPrefix that the cluster's name has.
func tokenFactory(cluster string) (best provider.Factory) {
	for _, factory := range factories {
		matches := factory.Token != nil && strings.HasPrefix(cluster, factory.TokenPrefix)
		if matches && len(factory.TokenPrefix) >= len(best.TokenPrefix) {
			best = factory
		}
	}
	return best
}
