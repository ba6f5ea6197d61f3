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

// outputFormats are the values of --output, by command. The first of each is for people.
var outputFormats = map[string][]string{
	"plan":            {"table", "json", "yaml"},
	"explain":         {"text", "json", "yaml"},
	"explain savings": {"text", "json", "yaml", "csv", "html"},
	"check":           {"text", "json", "yaml"},
}

func validateOutput(command, format string) error {
	if allowed := outputFormats[command]; !slices.Contains(allowed, format) {
		return fmt.Errorf("--output: %q is not one of %s", format, strings.Join(allowed, ", "))
	}
	return nil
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
