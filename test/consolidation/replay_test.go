package consolidation

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/manifest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/nodeless"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/golden"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/replay"
)

var (
	replayDir   = flag.String("replay", "", "a replay's directory, for BenchmarkReplay to play beside those that it makes up")
	catalogFile = flag.String("catalog", "", "the catalogue for -replay")
	batches     = flag.Int("batches", 1, "in how many batches, two seconds apart, each step's pods arrive")
	traceMoves  = flag.Bool("moves", false, "print each move of BenchmarkReplay")
)

// scenario is a cluster and the steps that scale its workloads.
type scenario struct {
	testCluster
	steps []replay.Step
	// named has the workloads of a script by namespace/name, and jobPods how many pods each of their Jobs has.
	named   map[string]*Workload
	jobPods map[string]int
}

// riseAndFall is 60 services that grow in three waves, to about 900 pods, and then shrink by half.
func riseAndFall(t tester, seed uint64) scenario {
	pool := newPool("default", ofFamilies("c6a", "c6i", "c7i", "m6a", "m6i", "m7i", "r6a", "r6i", "r7i"),
		in("karpenter.k8s.aws/instance-size", "large", "xlarge", "2xlarge", "4xlarge"))
	pool.Spec.Disruption.ConsolidateAfter = "30s"
	s := scenario{testCluster: newTestCluster(t, pool)}
	s.DaemonSets = []*appsv1.DaemonSet{daemonSet("network", "150m", "0"), daemonSet("logs", "100m", "128Mi")}
	for _, at := range []float64{0, 40, 80, 180, 900} {
		s.steps = append(s.steps, replay.Step{AtSeconds: at, Replicas: map[string]int32{}})
	}
	random := rand.New(rand.NewPCG(seed, 0))
	for i := range 60 {
		cpu := []int{50, 100, 100, 100, 200, 250, 250, 250, 500, 500, 500, 750, 1000, 1500}[random.IntN(14)]
		memory := cpu * []int{1, 2, 2, 3, 4, 4, 8}[random.IntN(7)]
		peak := 2 + min(random.ExpFloat64()*14, 55)
		var edits []func(*corev1.Pod)
		if kind := random.IntN(8); kind < 2 {
			edits = append(edits, spreadByZone)
		} else if kind == 2 {
			edits, peak = append(edits, onePer(corev1.LabelHostname)), min(peak, 11)
		}
		w := s.workload(fmt.Sprintf("svc%02d", i), fmt.Sprintf("%dm", cpu), fmt.Sprintf("%dMi", memory), edits...)
		if random.IntN(3) == 0 {
			w.MaxUnavailable = new(1)
		}
		for step, share := range []float64{0.1 + 0.45*random.Float64(), 0.55 + 0.3*random.Float64(), 1, 0.2 + 0.55*random.Float64()} {
			s.steps[step].Replicas["shop/"+w.Template.Name] = int32(peak*share + 0.5)
		}
	}
	return s
}

func fromFiles(t tester, dir, catalogPath string) scenario {
	script, err := replay.Load(dir)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return fromScript(t, script, catalogPath)
}

// fromScript makes a workload of each Deployment, and one of all the Jobs of each CronJob.
func fromScript(t tester, script *replay.Script, catalogPath string) scenario {
	must := func(err error) {
		if err != nil {
			t.Fatalf("%v", err)
		}
	}
	manifests, err := manifest.Load([]string{"-"}, bytes.NewReader(script.Cluster))
	must(err)
	s := scenario{testCluster: newTestCluster(t, manifests.NodePools...), steps: script.Steps, named: map[string]*Workload{}, jobPods: map[string]int{}}
	if s.DaemonSets = manifests.DaemonSets; catalogPath != "" {
		listed, err := offering.LoadCatalog(catalogPath)
		must(err)
		s.Types = allowedTypes(listed.InstanceTypes, s.Pools)
	}
	add := func(meta metav1.ObjectMeta, template corev1.PodTemplateSpec) *Workload {
		w := s.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, Labels: template.Labels}, Spec: template.Spec}, 0)
		s.named[meta.Namespace+"/"+meta.Name] = w
		return w
	}
	for _, name := range slices.Sorted(maps.Keys(script.Deployments)) {
		add(script.Deployments[name].ObjectMeta, script.Deployments[name].Spec.Template).Replicas = int(script.InitialReplicas()[name])
	}
	for _, name := range slices.Sorted(maps.Keys(script.CronJobs)) {
		cronJob := script.CronJobs[name]
		w := add(cronJob.ObjectMeta, cronJob.Spec.JobTemplate.Spec.Template)
		w.RunFor, err = replay.RunTime(cronJob)
		must(err)
		s.jobPods[name] = int(ptr.Deref(cronJob.Spec.JobTemplate.Spec.Parallelism, 1))
	}
	for document := range bytes.SplitSeq(script.Cluster, []byte("\n---")) {
		var kind metav1.TypeMeta
		if must(yaml.Unmarshal(document, &kind)); kind.Kind != "PodDisruptionBudget" {
			continue
		}
		var pdb policyv1.PodDisruptionBudget
		must(yaml.Unmarshal(document, &pdb))
		selector, err := metav1.LabelSelectorAsSelector(pdb.Spec.Selector)
		must(err)
		for _, w := range s.Workloads {
			if w.Template.Namespace == cmp.Or(pdb.Namespace, metav1.NamespaceDefault) && selector.Matches(labels.Set(w.Template.Labels)) {
				w.MaxUnavailable = new(pdb.Spec.MaxUnavailable.IntValue())
			}
		}
	}
	return s
}

// take starts a step's Jobs and rollouts, and scales its Deployments.
func (s scenario) take(step replay.Step) {
	for name, replicas := range step.Replicas {
		s.named[name].Replicas = int(replicas)
	}
	for _, name := range step.Jobs {
		s.named[name].Replicas += s.jobPods[name]
	}
	for _, name := range step.Rollouts {
		s.named[name].Restart()
	}
}

// play returns the dollars spent from the last step that scales, to the end.
func (s scenario) play() (afterFall float64) {
	var before float64
	for _, step := range s.steps {
		s.run(Epoch.Add(time.Duration(step.AtSeconds) * time.Second).Sub(s.Now))
		if len(step.Replicas) > 0 {
			before = s.Spent
		}
		for part := range slices.Chunk(s.Workloads, (len(s.Workloads)+*batches-1) / *batches) {
			for _, w := range part {
				if replicas, set := step.Replicas[w.Template.Namespace+"/"+w.Template.Name]; set {
					w.Replicas = int(replicas)
				}
			}
			if len(step.Replicas) > 0 {
				s.run(2 * time.Second)
			}
		}
	}
	return s.Spent - before
}

// freshPlanCost is what the planner would pay for the cluster's pods if it had no nodes.
func (s testCluster) freshPlanCost() float64 {
	input := s.snapshot()
	input.Cluster.Nodes = nil
	for _, w := range s.Workloads {
		if w.Replicas > 0 {
			input.Groups = append(input.Groups, nodeless.Group{Key: w.key, Pod: w.Template, Names: make([]string, w.Replicas)})
		}
	}
	plan, err := planner.Solve(s.t.Context(), input)
	if err != nil {
		s.t.Fatalf("%v", err)
	}
	return plan.HourlyCost()
}

func (s testCluster) replicas() (pods int) {
	for _, w := range s.Workloads {
		pods += w.Replicas
	}
	return pods
}

var modes = []struct {
	name string
	set  func(*Cluster)
}{
	{"our-scheduler", func(*Cluster) {}},
	{"deletion-costs", func(c *Cluster) { c.DeletionCosts, c.OtherScheduler = true, true }},
	{"other-scheduler", func(c *Cluster) { c.OtherScheduler = true }},
}

// BenchmarkReplay reports what the search's constants are tuned on.
func BenchmarkReplay(b *testing.B) {
	scenarios := map[string]func(tester) scenario{}
	names := []string{"seed-1", "seed-2", "seed-3", "seed-4"}
	for i, name := range names {
		scenarios[name] = func(t tester) scenario { return riseAndFall(t, uint64(i+1)) }
	}
	if *replayDir != "" {
		names, scenarios["file"] = append(names, "file"), func(t tester) scenario { return fromFiles(t, *replayDir, *catalogFile) }
	}
	for _, mode := range modes {
		for _, name := range names {
			b.Run(mode.name+"/"+name, func(b *testing.B) {
				for b.Loop() {
					s := scenarios[name](b)
					if mode.set(s.Cluster); *traceMoves {
						s.Trace = os.Stdout
					}
					afterFall := s.play()
					for unit, value := range map[string]float64{
						"$/h-peak": s.Peak, "$/h-final": s.Cost(), "$/h-afresh": s.freshPlanCost(), "$-after-fall": afterFall,
						"pods": float64(s.replicas()), "evictions": float64(s.Evictions), "evictions-again": float64(s.Reevictions),
						"s-last-eviction": s.LastEviction.Sub(Epoch).Seconds(), "s-searching": s.Searching.Seconds(),
					} {
						b.ReportMetric(value, unit)
					}
				}
			})
		}
	}
}

// After a fall by half, the nodes cost little more than a fresh plan would, and most pods have not moved.
func TestRiseAndFall(t *testing.T) {
	for i, mode := range modes {
		t.Run(mode.name, func(t *testing.T) {
			s := riseAndFall(t, uint64(i+1))
			mode.set(s.Cluster)
			var moves strings.Builder
			s.Trace = &moves
			s.play()
			excess, moved := 1.06, 0.4
			if s.OtherScheduler {
				excess, moved = 1.12, 0.55
			} else if s.Reevictions > 0 {
				t.Errorf("%d pods were moved twice", s.Reevictions)
			}
			if s.Cost() > excess*s.freshPlanCost() || float64(s.Evictions) > moved*float64(s.replicas()) || s.Pending() > 0 || s.Now.Sub(s.LastEviction) < 4*time.Minute {
				t.Errorf("$%.2f an hour against $%.2f afresh; %d evictions among %d pods, the last at %s; %d pending",
					s.Cost(), s.freshPlanCost(), s.Evictions, s.replicas(), s.LastEviction.Sub(Epoch), s.Pending())
			}
			golden.Check(t, "rise-and-fall-"+mode.name, fmt.Sprintf("%s$%.4f spent; the nodes are %s\n", &moves, s.Spent, s.types()))
		})
	}
}
