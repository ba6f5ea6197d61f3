// Package digest makes the short hashes that the AWS provider stores on objects and in names.
// Its output must never change: a class's hash decides whether its nodes are replaced.
package digest

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Of hashes a list of texts to 16 hexadecimal digits.
func Of(texts ...string) string {
	sum := sha256.New()
	for _, text := range texts {
		fmt.Fprintf(sum, "%d:%s", len(text), text)
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// JSON returns the text by which a value is hashed or compared. It is for types that cannot fail to encode.
func JSON[T any](value T) string {
	data, err := json.Marshal(value)
	utilruntime.Must(err)
	return string(data)
}
