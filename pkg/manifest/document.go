package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// documents yields the file's documents, and ends at the first error. What aliases add to them is
// taken from aliasBytesLeft.
func (f file) documents(aliasBytesLeft *int) iter.Seq2[decode.Document, error] {
	return func(yield func(decode.Document, error) bool) {
		var jsonErr error
		if trimmed := bytes.TrimSpace(f.text); f.namedJSON() || bytes.HasPrefix(trimmed, []byte("{")) || bytes.HasPrefix(trimmed, []byte("[")) {
			var all []decode.Document
			if all, jsonErr = decode.SplitJSON(f.text); jsonErr == nil {
				for _, doc := range all {
					if !yield(doc, nil) {
						break
					}
				}
				return
			}
			// It may still be YAML in flow style.
		}
		if f.values() > maxValues {
			yield(decode.Document{}, fmt.Errorf("holds more than the limit of %d million values; split it into several files", maxValues/1_000_000))
			return
		}
		decoder := yaml.NewDecoder(bytes.NewReader(f.text))
		for {
			var root yaml.Node
			err := decoder.Decode(&root)
			if errors.Is(err, io.EOF) {
				return
			}
			if err != nil {
				yield(decode.Document{}, f.syntaxError(err, jsonErr))
				return
			}
			data, err := toJSON(root.Content[0], aliasBytesLeft)
			if !yield(decode.Document{Line: root.Content[0].Line, JSON: data}, err) || err != nil {
				return
			}
		}
	}
}

// maxValues bounds a file of YAML, in which two bytes can cost the parser three hundred.
const maxValues = 10_000_000

// values estimates their number without parsing, from the marks that may begin one.
func (f file) values() (count int) {
	for _, mark := range []string{":", ",", "[", "{", "? ", "- ", "-\t", "-\n", "-\r"} {
		count += bytes.Count(f.text, []byte(mark))
	}
	return count
}

func (f file) namedJSON() bool { return strings.HasSuffix(strings.ToLower(f.name), ".json") }

// pitfalls are what copying from a web page or a chart leaves behind, and the parser describes badly.
var pitfalls = []struct{ text, description string }{
	{"\n```", "is a Markdown code fence"},
	{"\u00a0", "has a non-breaking space"},
	{"\n\t", "is indented with a tab"},
	{"{{", "looks like a template that must be rendered first"},
}

func (f file) syntaxError(yamlErr, jsonErr error) error {
	if f.namedJSON() {
		return jsonErr
	}
	cause := strings.TrimPrefix(yamlErr.Error(), "yaml: ")
	text := "\n" + string(f.text)
	for _, pitfall := range pitfalls {
		if at := strings.Index(text, pitfall.text); at >= 0 {
			return fmt.Errorf("not valid YAML: %s (line %d %s)", cause, strings.Count(text[:at+1], "\n"), pitfall.description)
		}
	}
	return fmt.Errorf("not valid YAML: %s", cause)
}
