package planning

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
)

// BenchmarkAwkwardNamespace plans for pods that are made to be slow, with a deadline of three seconds.
// The time shows that a plan is either made or given up promptly, and "finished" which.
func BenchmarkAwkwardNamespace(b *testing.B) {
	all := func(options ...podOption) podOption {
		return repeated(len(options), func(i int) podOption { return options[i] })
	}
	for _, c := range []struct {
		name string
		pods int
		pod  func(i int) podOption
	}{
		{"shapes", 10000, func(i int) podOption {
			return all(requesting(corev1.ResourceCPU, fmt.Sprint(100+i*7%3000, "m")), memory(fmt.Sprint(100+i, "Mi")))
		}},
		{"resources", 5000, func(i int) podOption { return requesting(extendedResource(i), "1") }},
		{"preferences", 200, func(i int) podOption {
			return repeated(100, func(n int) podOption { return preferring(1, fmt.Sprint(i, "key", n), "x") })
		}},
		{"selectors", 300, func(i int) podOption {
			return repeated(1000, func(n int) podOption { return selecting(fmt.Sprint(i, "key", n), "x") })
		}},
		{"host ports", 50, func(i int) podOption {
			return repeated(2000, func(n int) podOption { return hostPort("", int32(1+i*1000+n)) })
		}},
		{"anti-affinity", 2000, func(i int) podOption { return apart(allBut(i, hostname)) }},
		{"zonal affinity", 2000, func(i int) podOption { return preferablyApart(allBut(i, zone)) }},
		{"label values", 1000, func(i int) podOption { return selecting("team", fmt.Sprint(i)) }},
		{"instance types", 2000, func(i int) podOption {
			return onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpNotIn, catalogue().InstanceTypes[i%len(catalogue().InstanceTypes)].Name, fmt.Sprint(i)))
		}},
		{"label values and types", 250, func(i int) podOption {
			return all(selecting("team", fmt.Sprint(i)), onAnyOf(nodeTerm(instanceType, corev1.NodeSelectorOpExists)), spreading(zone))
		}},
	} {
		b.Run(c.name, func(b *testing.B) {
			in := world{pools: pools(pool("p", anyOf("team"))), pods: pods(distinct(c.pods, c.pod))}.input(b)
			b.ReportAllocs()
			finished := 0
			for b.Loop() {
				ctx, cancel := context.WithTimeout(b.Context(), 3*time.Second)
				_, err := planner.Solve(ctx, in)
				cancel()
				if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, planner.ErrTooManySelections) {
					must(b, err)
					finished++
				}
			}
			b.ReportMetric(float64(finished)/float64(b.N), "finished")
		})
	}
}
