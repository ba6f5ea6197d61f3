package day

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	minReplicas = 2
	// Noise is a share of the demand. It has this standard deviation, and decays with this time constant.
	noiseDeviation, noiseDecay = 0.15, 45 * time.Second
)

// service is a Deployment, and the wave that its demand follows.
type service struct {
	container
	ZoneSpread, OnePerNode, Budgeted bool

	// trough and peak are in replicas, and peakAt is a share of the day.
	trough, peak, peakAt float64
}

func newService(number int, random *rand.Rand) service {
	s := service{ZoneSpread: number%4 == 0, OnePerNode: number%8 == 1, Budgeted: number%3 == 0}
	s.Name = fmt.Sprintf("service%02d", number)
	s.MilliCPU = pick(random, 100, 100, 200, 250, 250, 250, 500, 500, 750, 1000, 1500)
	s.Mebibytes = s.MilliCPU * pick(random, 1024, 2048, 2048, 3072, 4096, 4096, 8192) / 1000
	s.peak = pick[float64](random, 3, 4, 4, 6, 8, 10, 12, 14, 20, 30)
	if s.OnePerNode {
		s.peak = pick[float64](random, 3, 4, 6, 9)
	}
	s.trough, s.peakAt = s.peak*(0.25+0.3*random.Float64()), 0.5+0.08*random.NormFloat64()
	return s
}

// demand returns the replicas that the service needs at each of a day's steps.
func (s service) demand(steps int, random *rand.Rand) []float64 {
	kept := math.Exp(-StepInterval.Seconds() / noiseDecay.Seconds())
	demand, noise := make([]float64, steps), noiseDeviation*random.NormFloat64()
	for i := range demand {
		wave := (1 + math.Cos(2*math.Pi*(float64(i)/float64(steps)-s.peakAt))) / 2
		demand[i] = (s.trough + (s.peak-s.trough)*wave) * (1 + noise)
		noise = kept*noise + math.Sqrt(1-kept*kept)*noiseDeviation*random.NormFloat64()
	}
	return demand
}

// stabilizationSteps is how long a scale-down waits: a twentieth of the day, up to the
// HorizontalPodAutoscaler's default of five minutes.
func stabilizationSteps(length time.Duration) int {
	return int(min(length/20, 5*time.Minute) / StepInterval)
}

// autoscale follows demand up at once, and down only to the highest demand of the last window steps.
func autoscale(demand []float64, window int) []int32 {
	replicas := make([]int32, len(demand))
	for i := range demand {
		replicas[i] = max(minReplicas, int32(math.Round(slices.Max(demand[max(0, i-window):i+1]))))
	}
	return replicas
}
