package app

import (
	"github.com/spf13/cobra"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/catalog"
)

func newCatalogCommand() *cobra.Command {
	var isolated bool
	cmd := &cobra.Command{
		Use:   "catalog",
		Short: "Print an AWS region's instance types and prices, for plan --catalog",
		Long: `catalog asks AWS for the instance types, zones and prices of one region, and prints them as JSON.
It takes the region and the credentials from the usual places, such as AWS_REGION and AWS_PROFILE,
and changes nothing.`,
		Example: "  AWS_REGION=eu-west-1 karpenter-scheduler catalog > catalog.json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			client, err := api.Open(cmd.Context())
			if err != nil {
				return err
			}
			exported, notes, err := catalog.Export(cmd.Context(), client, isolated)
			if err != nil {
				return err
			}
			printNotes(cmd, notes)
			return printJSON(cmd.OutOrStdout(), exported)
		},
	}
	cmd.Flags().BoolVar(&isolated, "isolated-vpc", false, "Do not call the Pricing API: on-demand prices come from a built-in table.")
	return cmd
}
