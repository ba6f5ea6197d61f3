// Package day generates a replay of a cluster that never rests: services that an autoscaler drives
// through one slow wave with noise, and Jobs and rollouts among them.
package day

import (
	"bytes"
	_ "embed" // For the cluster's template.
	"fmt"
	"math/rand/v2"
	"text/template"
	"time"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

//go:embed cluster.yaml.tmpl
var clusterText string

var clusterTemplate = template.Must(template.New("cluster").Parse(clusterText))

const (
	// StepInterval is the time between steps, which is the HorizontalPodAutoscaler's sync period.
	StepInterval = 15 * time.Second

	serviceCount = 60
	// The times between Jobs and between rollouts are means. A long day has no more than maxRollouts, on average.
	jobInterval, rolloutInterval, maxRollouts = time.Minute, 2 * time.Minute, 120
)

// Options says which day to generate. The load depends on Seed and Length alone, and the workloads on Seed alone.
type Options struct {
	Seed uint64
	// Length is that of the day and of its wave. Noise and Jobs keep their pace whatever it is.
	Length time.Duration
	// KWOK gives the pool a KWOKNodeClass, which upstream Karpenter runs with, in place of an EC2NodeClass.
	KWOK bool
	// Balanced sets that consolidation policy, in place of WhenEmptyOrUnderutilized.
	Balanced bool
}

// container is a workload's name, and what each of its pods requests.
type container struct {
	Name                string
	MilliCPU, Mebibytes int
}

type batch struct {
	container
	Pods, BackoffLimit int
	RunTime            time.Duration
}

var daemons = []container{{"network", 50, 64}, {"proxy", 100, 64}, {"logs", 100, 200}}

// A backoff limit of 6 is Kubernetes' default.
var batches = []batch{
	{container{"migration", 250, 512}, 1, 0, 45 * time.Second},
	{container{"build", 2000, 4096}, 1, 0, 3 * time.Minute},
	{container{"tests", 1000, 2048}, 4, 0, 2 * time.Minute},
	{container{"report", 500, 4096}, 1, 1, 5 * time.Minute},
	{container{"thumbnails", 250, 256}, 8, 6, 30 * time.Second},
	{container{"export", 500, 1024}, 3, 6, 90 * time.Second},
}

// Generate returns the same script for the same options.
func Generate(o Options) (*replay.Script, error) {
	if o.Length < StepInterval || o.Length > replay.MaxLength {
		return nil, fmt.Errorf("a day's length must be from %s to %s, and is %s", StepInterval, replay.MaxLength, o.Length)
	}
	random := rand.New(rand.NewPCG(o.Seed, 0))
	services := make([]service, serviceCount)
	for i := range services {
		services[i] = newService(i, random)
	}
	var cluster bytes.Buffer
	if err := clusterTemplate.Execute(&cluster, struct {
		Options
		Daemons  []container
		Services []service
		Batches  []batch
	}{o, daemons, services, batches}); err != nil {
		return nil, err
	}
	return replay.New(cluster.Bytes(), steps(services, o.Length, random))
}

func steps(services []service, length time.Duration, random *rand.Rand) []replay.Step {
	var all []replay.Step
	for at := time.Duration(0); at < length; at += StepInterval {
		all = append(all, replay.Step{AtSeconds: at.Seconds(), Replicas: map[string]int32{}})
	}
	for _, s := range services {
		var current int32
		for i, replicas := range autoscale(s.demand(len(all), random), stabilizationSteps(length)) {
			if replicas != current {
				all[i].Replicas["default/"+s.Name], current = replicas, replicas
			}
		}
	}
	happens := func(every time.Duration) bool { return random.Float64() < StepInterval.Seconds()/every.Seconds() }
	for i := 1; i < len(all); i++ {
		if happens(jobInterval) {
			all[i].Jobs = []string{"default/" + pick(random, batches...).Name}
		}
		if happens(max(rolloutInterval, length/maxRollouts)) {
			all[i].Rollouts = []string{"default/" + pick(random, services...).Name}
		}
	}
	return append(all, replay.Step{AtSeconds: length.Seconds()})
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }
