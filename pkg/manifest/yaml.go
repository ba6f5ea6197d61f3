package manifest

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	// maxAliasBytes bounds what aliases may add to the input, since a few lines can stand for gigabytes.
	maxAliasBytes = 32 << 20
	maxDepth      = 200
)

// oldBooleans are the words that kubectl, which reads YAML 1.1, takes for booleans.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// toJSON converts YAML as kubectl does, but refuses a repeated key: that is how a forgotten "---"
// looks, and keeping the last value would drop an object without a word.
//
// kubectl's library, sigs.k8s.io/yaml, cannot do this. Its strict mode also refuses a key that overrides
// a merged one, which is valid YAML. It does not bound the bytes that aliases add, or give a document's line.
func toJSON(root *yaml.Node, aliasBytesLeft *int) ([]byte, error) {
	c := converter{aliasBytesLeft: aliasBytesLeft}
	value, err := c.value(root, 0, false)
	if err != nil {
		return nil, err
	}
	return json.Marshal(value)
}

type converter struct {
	aliasBytesLeft *int
}

func (c converter) value(node *yaml.Node, depth int, aliased bool) (any, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: nested more than %d deep, or an alias refers to itself", node.Line, maxDepth)
	}
	if err := c.charge(node, aliased); err != nil {
		return nil, err
	}
	switch node.Kind {
	case yaml.AliasNode:
		return c.value(node.Alias, depth+1, true)
	case yaml.MappingNode:
		return c.mapping(node, depth, aliased)
	case yaml.SequenceNode:
		items := make([]any, len(node.Content))
		for i, child := range node.Content {
			var err error
			if items[i], err = c.value(child, depth+1, aliased); err != nil {
				return nil, err
			}
		}
		return items, nil
	default:
		return scalar(node)
	}
}

func (c converter) charge(node *yaml.Node, aliased bool) error {
	const bytesPerNode = 16
	if !aliased {
		return nil
	}
	if *c.aliasBytesLeft -= len(node.Value) + bytesPerNode; *c.aliasBytesLeft < 0 {
		return fmt.Errorf("line %d: aliases expand to more than the limit of %d MiB", node.Line, maxAliasBytes>>20)
	}
	return nil
}

func (c converter) mapping(node *yaml.Node, depth int, aliased bool) (map[string]any, error) {
	fields, ownKeys := make(map[string]any, len(node.Content)/2), sets.New[string]()
	for pair := range slices.Chunk(node.Content, 2) {
		value, err := c.value(pair[1], depth+1, aliased)
		if err != nil {
			return nil, err
		}
		if pair[0].ShortTag() == "!!merge" {
			if !merge(fields, value) {
				return nil, fmt.Errorf("line %d: << merges only mappings", node.Line)
			}
			continue
		}
		key, err := c.key(pair[0], aliased)
		if err != nil {
			return nil, err
		}
		if ownKeys.Has(key) {
			return nil, fmt.Errorf("line %d: the key %q appears twice in one mapping; objects are separated by a line of ---", pair[0].Line, key)
		}
		ownKeys.Insert(key)
		fields[key] = value
	}
	return fields, nil
}

// merge applies the value of a << key, and reports false unless that is a mapping or a list of them. The first
// in a list wins. In kubectl, unlike in YAML's specification, a merge also overrides the keys that stand before it.
func merge(fields map[string]any, value any) bool {
	sources, isList := value.([]any)
	if !isList {
		sources = []any{value}
	}
	for _, source := range slices.Backward(sources) {
		inherited, isMapping := source.(map[string]any)
		if !isMapping {
			return false
		}
		maps.Copy(fields, inherited)
	}
	return true
}

func (c converter) key(node *yaml.Node, aliased bool) (string, error) {
	if node.Kind == yaml.AliasNode {
		node, aliased = node.Alias, true
	}
	if node.Kind != yaml.ScalarNode {
		return "", fmt.Errorf("line %d: a key must be text; a template such as {{ ... }} must be rendered first", node.Line)
	}
	return keyText(node), c.charge(node, aliased)
}

var floatsInYAML = strings.NewReplacer("+Inf", ".inf", "-Inf", "-.inf", "NaN", ".nan")

// keyText reads a key as a value and writes it out again, as kubectl does: on and 010 are "true" and "8".
func keyText(node *yaml.Node) string {
	var fraction float64
	if node.ShortTag() == "!!float" && node.Decode(&fraction) == nil {
		return floatsInYAML.Replace(strconv.FormatFloat(fraction, 'g', -1, 32))
	}
	switch value, _ := scalar(node); value.(type) {
	case bool, int, int64:
		return fmt.Sprint(value)
	default:
		return node.Value
	}
}

func scalar(node *yaml.Node) (any, error) {
	switch node.ShortTag() {
	case "!!str", "!!timestamp":
		if truth, ok := oldBooleans[node.Value]; ok && node.Style == 0 {
			return truth, nil
		}
		return node.Value, nil
	case "!!int":
		if number, err := strconv.ParseInt(node.Value, 0, 64); err == nil {
			return number, nil
		}
		// The parser takes a sign after this prefix, and kubectl's does not.
		if digits := strings.ReplaceAll(node.Value, "_", ""); strings.HasPrefix(digits, "0o+") || strings.HasPrefix(digits, "0o-") {
			return node.Value, nil
		}
	}
	var value any
	err := node.Decode(&value)
	if err == nil {
		_, err = json.Marshal(value)
	}
	if err != nil {
		return nil, fmt.Errorf("line %d: cannot read %q: %w", node.Line, node.Value, err)
	}
	return value, nil
}
