package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

const (
	serviceCount       = 8
	maxServiceReplicas = 7
)

// service is a Deployment or a StatefulSet that a seed has made up. It is what the template "service" needs.
type service struct {
	Name, Scheduler, CPU, Memory string
	Replicas                     int
	// Management is the podManagementPolicy of a StatefulSet, and empty for a Deployment.
	Management string
	// Placement is "spread", "apart", "rather apart", "one zone" or empty.
	Placement, Priority string
	// A service with a PodDisruptionBudget has one of these.
	MaxUnavailable string
	MinAvailable   int
	// Scratch gives each pod an ephemeral volume.
	Surge, ToleratesAll, Scratch        bool
	ReadyAfter, StopAfter, ProtectedFor time.Duration
}

func pickCPU(c card) string { return pick(c, "100m", "250m", "250m", "500m", "900m", "1500m", "2500m") }

func newService(number int, c card, p pace) service {
	oneIn := func(n int) bool { return c.IntN(n) == 0 }
	s := service{
		Name:           fmt.Sprint("service-", number),
		Scheduler:      pick(c, sandbox.ProductName, sandbox.ProductName, corev1.DefaultSchedulerName),
		CPU:            pickCPU(c),
		Memory:         pick(c, "128Mi", "512Mi", "1Gi", "4Gi"),
		Replicas:       1 + c.IntN(maxServiceReplicas),
		Management:     pick(c, "", "", "", "", "Parallel", "OrderedReady"),
		Placement:      pick(c, "", "", "", "spread", "apart", "rather apart"),
		Priority:       pick(c, "", "", "", "", "urgent", "placeholder"),
		MaxUnavailable: pick(c, "", "", "1", "25%"),
		ToleratesAll:   oneIn(10),
		ReadyAfter:     p.healthy.PodStartTime * time.Duration(pick(c, 1, 1, 2, 8)),
		StopAfter:      p.healthy.PodStopTime * time.Duration(pick(c, 1, 1, 8)),
	}
	if s.Management == "" {
		s.Surge, s.Scratch = oneIn(6), oneIn(8)
		if s.Placement == "" && oneIn(6) {
			s.Placement = "one zone"
		}
	}
	if oneIn(8) {
		s.ProtectedFor = p.maxFault
	}
	if s.MaxUnavailable == "1" && number%2 == 1 {
		s.MaxUnavailable, s.MinAvailable = "", 2
		s.Replicas = s.drainable(s.Replicas)
	}
	return s
}

// drainable raises a number of replicas at which the service's PodDisruptionBudget would never allow an eviction.
func (s service) drainable(replicas int) int {
	if replicas == 0 {
		return 0
	}
	return max(replicas, s.MinAvailable+1)
}

// withClosedBudget returns the service with a PodDisruptionBudget that allows no eviction.
func (s service) withClosedBudget() service {
	if s.MinAvailable > 0 {
		s.MinAvailable = 2 * maxServiceReplicas
	} else {
		s.MaxUnavailable = "0"
	}
	return s
}

func (m *mix) startServices(ctx context.Context) error {
	if err := m.apply(ctx, "priorities", nil); err != nil {
		return err
	}
	choices := card{Rand: rand.New(rand.NewPCG(m.seed, 1))}
	for number := range serviceCount {
		s := newService(number, choices, m.pace)
		if m.replaceDefault {
			s.Scheduler = sandbox.ProductName
		}
		if err := m.apply(ctx, "service", s); err != nil {
			return err
		}
		m.services = append(m.services, s)
	}
	return nil
}
