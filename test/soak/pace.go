package main

import (
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

// pace is how long things take in a cluster.
type pace struct {
	healthy kubelet.Behaviour
	// maxFault bounds the faults that last.
	maxFault time.Duration
	// gangTimeouts are short, so that a storm outlasts them. The slack covers two of the longest pauses between tries.
	gangTimeouts safety.GangTimeouts
	// restPatience outlasts the product's longest backoffs: 3 minutes for a sold-out offering, 5 for a surge.
	restPatience time.Duration
	lookEvery    time.Duration
}

// glance is the time between two looks for something that must be seen well within a boot.
func (p pace) glance() time.Duration { return p.healthy.BootTime / 20 }

// livePace is for real time, in which nobody wants to wait for a real boot.
var livePace = pace{
	healthy:      kubelet.Behaviour{BootTime: 2 * time.Second, PodStartTime: 300 * time.Millisecond, PodStopTime: 300 * time.Millisecond},
	maxFault:     20 * time.Second,
	gangTimeouts: safety.GangTimeouts{Start: 30 * time.Second, Booking: 20 * time.Second, Slack: time.Minute},
	restPatience: 10 * time.Minute,
	lookEvery:    time.Second,
}
