package cluster

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"unique"

	corev1 "k8s.io/api/core/v1"
)

// PodIndex is what has been read of a node's pods once, for all the plans that are made while they stay.
// Reading the labels of every pod of a large cluster would otherwise be most of each plan's work.
//
// It is valid only for the pods that are still where it saw them, so whoever edits a node's Pods need
// not know of it. The zero value knows nothing.
type PodIndex struct{ entries []indexedPod }

// PodInfo is the scheduler's parsed form of a pod, its framework.PodInfo.
type PodInfo interface{ GetPod() *corev1.Pod }

type indexedPod struct {
	pod       *corev1.Pod
	signature signature
	info      PodInfo
	bound     bool
}

// signature is equal for pods that affect others in the same way: the same selectors match them, and they
// keep the same pods away. It is zero for a pod that has host ports or volume claims.
type signature = unique.Handle[string]

// NewPodIndex returns the pods of a node and their index. It reuses what it can of the node's last index.
func NewPodIndex[R PodInfo](records []R, last PodIndex) ([]*corev1.Pod, PodIndex) {
	pods, entries := make([]*corev1.Pod, len(records)), make([]indexedPod, len(records))
	for i, record := range records {
		pods[i] = record.GetPod()
		entries[i] = indexedPod{pod: pods[i], info: record, bound: pods[i].Spec.NodeName != ""}
		if was := slices.IndexFunc(last.entries, func(e indexedPod) bool { return e.pod == pods[i] }); was >= 0 {
			entries[i].signature = last.entries[was].signature
		} else {
			entries[i].signature = signatureOf(pods[i])
		}
	}
	return pods, PodIndex{entries}
}

func signatureOf(pod *corev1.Pod) signature {
	hasHostPort := func(c corev1.Container) bool {
		return slices.ContainsFunc(c.Ports, func(port corev1.ContainerPort) bool { return port.HostPort > 0 })
	}
	if slices.ContainsFunc(pod.Spec.Containers, hasHostPort) || slices.ContainsFunc(pod.Spec.InitContainers, hasHostPort) || HasAttachedVolumes(pod) {
		return signature{}
	}
	text := make([]byte, 0, 512)
	write := func(part string) { text = append(append(strconv.AppendInt(text, int64(len(part)), 10), ':'), part...) }
	write(pod.Namespace)
	for _, key := range slices.Sorted(maps.Keys(pod.Labels)) {
		write(key)
		write(pod.Labels[key])
	}
	_, antiAffinity := RequiredAffinity(pod)
	for i := range antiAffinity {
		term, err := antiAffinity[i].Marshal()
		if err != nil {
			return signature{}
		}
		text = append(text, '!')
		write(string(term))
	}
	return unique.Make(string(text))
}

func (n *Node) entry(i int) indexedPod {
	if entries := n.PodIndex.entries; i < len(entries) && entries[i].pod == n.Pods[i] {
		return entries[i]
	}
	return indexedPod{}
}

// PodInfo returns the record of the ith pod, or nil.
func (n *Node) PodInfo(i int) PodInfo { return n.entry(i).info }

// IsBound reports whether the ith pod has a node. If not, it only stands for room that is held.
func (n *Node) IsBound(i int) bool { return n.entry(i).bound || n.Pods[i].Spec.NodeName != "" }

// BySignature calls a function for one pod of each signature, and reuses the result for the others. The result may
// depend on the pod's namespace, labels, required anti-affinity, host ports and volume claims, and on nothing else of it.
type BySignature[T any] struct {
	compute func(*corev1.Pod) T
	results map[signature]T
}

// NewBySignature returns one that has computed nothing yet.
func NewBySignature[T any](compute func(*corev1.Pod) T) BySignature[T] {
	return BySignature[T]{compute, map[signature]T{}}
}

// On yields each of the node's pods with its result.
func (b BySignature[T]) On(node *Node) iter.Seq2[*corev1.Pod, T] {
	return func(yield func(*corev1.Pod, T) bool) {
		for i, pod := range node.Pods {
			key := node.entry(i).signature
			result, known := b.results[key]
			if !known {
				if result = b.compute(pod); key != (signature{}) {
					b.results[key] = result
				}
			}
			if !yield(pod, result) {
				return
			}
		}
	}
}
