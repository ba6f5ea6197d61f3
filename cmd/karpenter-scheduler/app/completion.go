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
	if formats, has := outputFormats[cmd.Name()]; has {
		_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	}
	for _, sub := range cmd.Commands() {
		registerCompletions(sub)
	}
}
