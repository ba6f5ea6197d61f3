package app

import "github.com/spf13/cobra"

// choices are the values that a shell offers for a flag, in whichever command has it.
var choices = map[string][]string{
	"log-level":         {"debug", "info", "error"},
	"logging-format":    {"text", "json"},
	"min-values-policy": {"Strict", "BestEffort"},
	"prices":            {"auto", "account", "built-in"},
	"preference-policy": {"Respect", "Ignore"},
}

func registerCompletions(cmd *cobra.Command) {
	for name, values := range choices {
		// The error is for a flag that this command lacks.
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
	_ = cmd.RegisterFlagCompletionFunc("output", completeOutput)
	for _, sub := range cmd.Commands() {
		registerCompletions(sub)
	}
}

// completeOutput goes by the command that is being typed, since the subcommands of explain share one flag.
func completeOutput(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	parent := cmd.Parent().Name()
	for _, command := range []string{parent + " " + cmd.Name(), cmd.Name(), parent} {
		if formats, has := outputFormats[command]; has {
			return formats, cobra.ShellCompDirectiveNoFileComp
		}
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}
