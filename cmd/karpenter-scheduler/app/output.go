package app

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// The values of --output. The first of each is for people.
var (
	planFormats    = []string{"table", "json", "yaml"}
	explainFormats = []string{"text", "json", "yaml"}
)

func oneOf(flag, value string, allowed ...string) error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("--%s: %q is not one of %s", flag, value, strings.Join(allowed, ", "))
}

// printable is a report. Text is its form for people, and its fields are its JSON and YAML.
type printable interface{ Text() string }

func printReport(out io.Writer, report printable, format string) error {
	switch format {
	case "json":
		return printJSON(out, report)
	case "yaml":
		text, err := yaml.Marshal(report)
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	default:
		_, err := io.WriteString(out, report.Text())
		return err
	}
}

func printJSON[T any](out io.Writer, value T) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// printNotes writes to standard error, since a program may be reading standard output.
func printNotes(cmd *cobra.Command, notes []string) {
	for _, note := range notes {
		fmt.Fprintln(cmd.ErrOrStderr(), "note:", note)
	}
}
