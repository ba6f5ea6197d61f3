package spend

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AnnotationBoughtFor has, on a NodeClaim, its BoughtFor as JSON. It is written with the claim and never changes.
const AnnotationBoughtFor = "karpenter-scheduler/bought-for.v1"

const (
	// maxWorkloads is how many workloads a BoughtFor names, and maxNameLength how many characters a kind or name keeps.
	maxWorkloads  = 5
	maxNameLength = 63
)

// Purpose is why a workload needed a node. The values are stored.
type Purpose string

// The purposes.
const (
	ForPending  Purpose = "pending"
	ForMove     Purpose = "move"
	ForHeadroom Purpose = "headroom"
	ForGang     Purpose = "gang"
	// ForReplicas is that of a static pool, which is then the workload.
	ForReplicas Purpose = "replicas"
)

// Workload is a top-level owner of pods, such as a Deployment, a CronJob or a CapacityBuffer, and its part in a purchase.
type Workload struct {
	Kind      string  `json:"kind"`
	Namespace string  `json:"namespace,omitempty"`
	Name      string  `json:"name"`
	Purpose   Purpose `json:"purpose"`
	Pods      int     `json:"pods,omitempty"`
}

// Demand is some of a workload's pods, and what each of them requests.
type Demand struct {
	Workload
	Requests corev1.ResourceList
}

// BoughtFor names the workloads that a node was planned for. Other pods may have taken the room since.
type BoughtFor struct {
	// Workloads start with the one that has the largest share of the node's price. More counts those that are left out.
	Workloads []Workload `json:"workloads"`
	More      int        `json:"more,omitempty"`
	// Move is the reason for the move that the node was bought for, if it was.
	Move string `json:"move,omitempty"`
}

// NewBoughtFor sums up the demands on a new node. The move may be "".
func NewBoughtFor(allocatable corev1.ResourceList, demands []Demand, move string) *BoughtFor {
	var workloads []Workload
	// The bill has each workload under its index, in place of a namespace.
	node, indexes := NewNode(allocatable), map[Workload]int{}
	for _, demand := range demands {
		key := demand.Workload
		key.Pods = 0
		i, known := indexes[key]
		if !known {
			i = len(workloads)
			indexes[key], workloads = i, append(workloads, key)
		}
		for range demand.Pods {
			node.Request(strconv.Itoa(i), demand.Requests)
		}
		workloads[i].Pods += demand.Pods
	}
	var bill Bill
	bill.Add(1, node)
	shares := make(map[Workload]float64, len(workloads))
	for i, w := range workloads {
		if shares[w] = bill.Namespaces[strconv.Itoa(i)]; w.Purpose == ForReplicas {
			shares[w] = 2 // The pool wants the node whatever runs on it, so it comes first.
		}
	}
	slices.SortFunc(workloads, func(a, b Workload) int {
		return cmp.Or(cmp.Compare(shares[b], shares[a]), cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.String(), b.String()))
	})
	return (&BoughtFor{Workloads: workloads, Move: move}).bounded()
}

// BoughtForOf returns nil for a claim whose annotation is missing or damaged.
func BoughtForOf(claim metav1.Object) *BoughtFor {
	var b BoughtFor
	if json.Unmarshal([]byte(claim.GetAnnotations()[AnnotationBoughtFor]), &b) != nil || len(b.Workloads) == 0 {
		return nil
	}
	return b.bounded()
}

// bounded makes it fit for a log line and a terminal. The API server lets an owner reference have any kind and name.
func (b *BoughtFor) bounded() *BoughtFor {
	if more := len(b.Workloads) - maxWorkloads; more > 0 {
		b.Workloads, b.More = b.Workloads[:maxWorkloads], b.More+more
	}
	for i, w := range b.Workloads {
		b.Workloads[i] = Workload{printable(w.Kind), printable(w.Namespace), printable(w.Name), Purpose(printable(string(w.Purpose))), w.Pods}
	}
	b.Move = printable(b.Move)
	return b
}

func printable(name string) string {
	letters := []rune(name)
	if len(letters) > maxNameLength {
		letters = append(letters[:maxNameLength-3], '.', '.', '.')
	}
	for i, letter := range letters {
		if letter > unicode.MaxASCII || !unicode.IsPrint(letter) {
			letters[i] = '?'
		}
	}
	return string(letters)
}

// Encode returns the value of AnnotationBoughtFor.
func (b *BoughtFor) Encode() string {
	text, _ := json.Marshal(b) // Strings and numbers always encode.
	return string(text)
}

// String continues the words "bought for". It is "" for nil.
func (b *BoughtFor) String() string {
	if b == nil {
		return ""
	}
	var parts []string
	for _, w := range b.Workloads {
		parts = append(parts, w.String())
	}
	text := strings.Join(parts, ", ")
	if b.More > 0 {
		text += " and " + counted(b.More, "more workload")
	}
	if b.Move != "" {
		text += ", in a move (" + b.Move + ")"
	}
	return text
}

func (w Workload) String() string {
	if w.Purpose == ForReplicas {
		return fmt.Sprintf("a replica of %s %s", w.Kind, w.Name)
	}
	noun := map[Purpose]string{ForPending: "pending pod", ForMove: "moved pod", ForHeadroom: "spare pod", ForGang: "gang member"}[w.Purpose]
	return fmt.Sprintf("%s of %s %s/%s", counted(w.Pods, cmp.Or(noun, "pod")), w.Kind, w.Namespace, w.Name)
}

func counted(count int, noun string) string {
	if count == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", count, noun)
}
