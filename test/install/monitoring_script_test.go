package install

import (
	"fmt"
	"math"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

const (
	scriptBoot  = 4 * time.Second
	fleetDelay  = time.Second
	gpuResource = "nvidia.com/gpu"
)

// script is a run whose every figure is known, from the steps themselves or from what the simulated account, the API
// server and the kernel saw of them.
type script struct {
	*release
	prometheus *prometheus
	// processes has each replica's process ID, by the address of its metrics.
	processes map[string]int
	// gpuPool and gpuNamespace hold a pod that runs from before the time shown.
	gpuPool, gpuNamespace string
	view                  view
	before, after         counters

	mu sync.Mutex
	// pods and nodes have, by name, when each was first seen at each of its steps.
	pods, nodes map[string]map[string]time.Time
}

// counters are read at each end of the time shown.
type counters struct {
	awsCalls, fleets int
	// cpuSeconds and residentBytes are by replica.
	cpuSeconds, residentBytes map[string]float64
}

func (s *script) seen(query string) {
	s.T.Helper()
	s.Await(query, func() bool { return s.prometheus.holds(query, time.Now()) })
}

// prepareGPUs gives the cluster a cost from before the time shown, in a second pool and a second namespace.
func (s *script) prepareGPUs() {
	s.watch()
	tagged := s.AWS.Calls()["ec2:CreateTags"]
	s.gpuNamespace = s.Name + "-ml"
	s.gpuPool = s.Pool(harness.Suffix("gpu"), harness.Types("g4dn.12xlarge"), harness.Taint("gpu")).Name
	must(s.Kube.CoreV1().Namespaces().Create(s.Ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.gpuNamespace}}, metav1.CreateOptions{}))(s.T)
	pods, template := s.Kube.CoreV1().Pods(s.gpuNamespace), s.Template("train", harness.Request(gpuResource, "1"), harness.Tolerate("gpu"))
	s.Await("the namespace to admit pods", func() bool {
		_, err := pods.Create(s.Ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "train"}, Spec: template.Spec}, metav1.CreateOptions{})
		return err == nil
	})
	s.T.Cleanup(func() { s.Must(pods.Delete(s.Ctx, "train", *metav1.NewDeleteOptions(0))) })
	s.Pool(harness.Types("m6a.large", "m6i.large"), harness.Spot(), harness.Limit(corev1.ResourceCPU, "64"),
		harness.Consolidate(karpv1.ConsolidationPolicyWhenEmpty, "0s"))
	s.Await("the instance to be tagged", func() bool { return s.AWS.Calls()["ec2:CreateTags"] > tagged })
	s.seen(`sum(up{HERE}) == 2 and count(karpenter_nodes_total{HERE}) == 2 and sum(karpenter_pods_startup_duration_seconds_count{HERE}) == 1`)
}

// play has the cheaper of two types sold out. A spot node is taken, another instance ends as it boots, one node falls
// empty and one is consolidated. The last drifts and is kept, and three pods fit nowhere.
func (s *script) play() {
	s.view = view{from: s.prometheus.awaitScraped(time.Now().Truncate(time.Second).Add(time.Second), time.Second), pools: ".*"}
	s.before = s.count()
	s.Must(s.SellOut("m6a.large"))
	s.T.Cleanup(func() { s.Must(s.Restock("m6a.large")); s.AWS.ClearFaults() })
	s.AWS.Inject(awssim.Fault{Action: "ec2:CreateFleet", Delay: fleetDelay})
	// This fails one turn of the lifecycle loop.
	s.AWS.Inject(awssim.Fault{Action: "ec2:CreateTags", Times: 1, Code: "UnauthorizedOperation", Status: http.StatusForbidden})
	s.Behave(kubelet.Behaviour{BootTime: scriptBoot})

	s.Deploy("web", 2, harness.CPU("1"), harness.Spread(corev1.LabelHostname, corev1.ScheduleAnyway))
	taken := s.AwaitRunning("web", 2)[0].Spec.NodeName
	s.AwaitEvent(s.ClaimOf(taken).Name, karpv1.ConditionLaunched, "for 1 pending pod of Deployment "+s.Name+"/web")
	must(s.Interrupt(taken, time.Minute))(s.T)
	s.Await("the node to be replaced", func() bool { return s.GetNode(taken) == nil && len(s.Running("web")) == 2 })
	s.Deploy("small", 1, harness.CPU("200m"))
	s.AwaitRunning("small", 1)

	s.Behave(kubelet.Behaviour{NeverRegister: true})
	s.Pod("batch", harness.CPU("1"), harness.DoNotDisrupt())
	var lost *karpv1.NodeClaim
	s.Await("an instance for the pod", func() bool {
		claims := s.Claims()
		if i := slices.IndexFunc(claims, func(c *karpv1.NodeClaim) bool { return c.Status.ProviderID != "" && c.Status.NodeName == "" }); i >= 0 {
			lost = claims[i]
		}
		return lost != nil
	})
	s.Must(s.AWS.Terminate(lost.Status.ProviderID[strings.LastIndexByte(lost.Status.ProviderID, '/')+1:]))
	s.Await("its claim to go", func() bool { return s.GetClaim(lost.Name) == nil })
	s.Behave(kubelet.Behaviour{BootTime: scriptBoot})
	s.AwaitRunning("batch", 1)

	s.Scale("web", 0)
	s.seen(`sum(karpenter_scheduler_cost_removed_dollars_per_hour_total{HERE, reason="empty"}) > 0`)
	s.EditPool(s.Name, harness.Consolidate(karpv1.ConsolidationPolicyWhenEmptyOrUnderutilized, "0s"))
	s.seen(`sum(karpenter_scheduler_cost_removed_dollars_per_hour_total{HERE, reason="underutilized"}) > 0`)
	s.AwaitRunning("small", 1)

	s.EditPool(s.Name, harness.Taint("new"))
	s.Deploy("huge", 3, harness.CPU("1000"))
	s.seen(`karpenter_scheduler_blocked_nodes{HERE, reason="drifted", cause="do_not_disrupt"} == 1 and on () karpenter_scheduler_nodeless_pods{HERE} == 3`)
	s.seen(`sum(karpenter_scheduler_consolidation_staying_nodes{HERE}) == 2`)

	// A whole number of bars, which ends after the scrape that follows a new series' zero.
	s.view.to = s.prometheus.awaitScraped(s.view.from.Add(time.Since(s.view.from).Truncate(barWidth)+2*barWidth), barWidth)
	s.after = s.count()
}

// watch notes when pods and nodes take their steps.
func (s *script) watch() {
	s.pods, s.nodes = map[string]map[string]time.Time{}, map[string]map[string]time.Time{}
	note := func(objects map[string]map[string]time.Time, name, step string, taken bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if objects[name] == nil {
			objects[name] = map[string]time.Time{}
		}
		if taken && objects[name][step].IsZero() {
			objects[name][step] = time.Now()
		}
	}
	changed := func(object any) {
		switch o := object.(type) {
		case *corev1.Pod:
			if strings.HasPrefix(o.Namespace, s.Name) && o.Namespace != s.namespace {
				note(s.pods, o.Name, "created", true)
				note(s.pods, o.Name, "bound", o.Spec.NodeName != "")
				note(s.pods, o.Name, "running", o.Status.Phase == corev1.PodRunning)
			}
		case *corev1.Node:
			note(s.nodes, o.Name, "deleted", o.DeletionTimestamp != nil)
		}
	}
	core := s.Informers.Core().V1()
	for _, informer := range []cache.SharedInformer{core.Pods().Informer(), core.Nodes().Informer()} {
		handler := must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
			AddFunc: changed, UpdateFunc: func(_, object any) { changed(object) },
			DeleteFunc: func(object any) {
				if node, is := object.(*corev1.Node); is {
					note(s.nodes, node.Name, "gone", true)
				}
			},
		}))(s.T)
		s.T.Cleanup(func() { s.Must(informer.RemoveEventHandler(handler)) })
	}
}

// took returns, from the shortest to the longest, the seconds between two steps of each object that has taken both.
func (s *script) took(objects map[string]map[string]time.Time, from, to string) (seconds []float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, steps := range objects {
		if !steps[from].IsZero() && !steps[to].IsZero() {
			seconds = append(seconds, steps[to].Sub(steps[from]).Seconds())
		}
	}
	slices.Sort(seconds)
	return seconds
}

func (s *script) count() counters {
	c := counters{fleets: len(s.AWS.Fleets()), cpuSeconds: map[string]float64{}, residentBytes: map[string]float64{}}
	for _, calls := range s.AWS.Calls() {
		c.awsCalls += calls
	}
	for address, pid := range s.processes {
		_, stat, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)))(s.T)), ") ")
		// The fields are numbered as in proc(5), which counts time in hundredths of a second.
		field := func(n int) float64 { return must(strconv.ParseFloat(strings.Fields(stat)[n-3], 64))(s.T) }
		c.cpuSeconds[address], c.residentBytes[address] = (field(14)+field(15))/100, field(24)*float64(os.Getpagesize())
	}
	return c
}

// counted bounds what increase() makes of a count, since it extends the first and last samples to the ends of the time shown.
func counted(count float64) bounds { return roughly(count, 0.15) }

// bucketOf bounds the buckets of karpenter_scheduler_pod_wait_seconds in which these times lie. None is twice the one before.
func bucketOf(shortest, longest float64) bounds { return bounds{shortest/2 - 0.5, 2*longest + 0.5} }

// costAnswers are those of cost.json.
func (s *script) costAnswers() map[string]answer {
	launches := s.Launches()
	if len(launches) != 6 {
		s.T.Fatalf("the script was to launch six instances, and has launched %v", launches)
	}
	// The instances go as the script says, but either node of the web pods may be the one that fell empty.
	gpu, lost, kept := launches[0], launches[4], launches[5]
	web := launches[1:4]
	anyWeb := bounds{math.Inf(1), 0}
	webPrices := 0.0
	for _, instance := range web {
		anyWeb, webPrices = bounds{min(anyWeb.low, instance.Price-1e-6), max(anyWeb.high, instance.Price+1e-6)}, webPrices+instance.Price
	}
	cost := gpu.Price + kept.Price
	cpus := func(i sandbox.Instance) float64 {
		return s.GetNode(i.NodeName).Status.Allocatable.Cpu().AsApproximateFloat64()
	}
	// The pods request 1.2 CPUs and no memory, of which 8 GiB cost as much as a CPU, and one GPU of four, which stand for 70%.
	ours := kept.Price * 1.2 / (cpus(kept) + s.GetNode(kept.NodeName).Status.Allocatable.Memory().AsApproximateFloat64()/(8<<30))
	theirs := gpu.Price * 0.7 / 4
	drains := s.took(s.nodes, "deleted", "gone")
	return map[string]answer{
		"Cost an hour":              stat(exactly(cost)),
		"Cost a month at this rate": stat(exactly(730 * cost)),
		"Change in cost an hour":    stat(exactly(kept.Price)),
		"Evictions":                 stat(counted(2)),
		"Idle share of cost":        stat(exactly(1 - (ours+theirs)/cost)),
		"Spot share of cost":        stat(exactly(kept.Price / cost)),
		"CPU requested":             stat(exactly(1.2 / (cpus(kept) + cpus(gpu)))),

		"Cost an hour by namespace":            {s.Name: exactly(ours), s.gpuNamespace: exactly(theirs), "(idle)": exactly(cost - ours - theirs), allSeries: exactly(cost)},
		"Idle cost an hour by pool":            {s.Name: exactly(kept.Price - ours), s.gpuPool: exactly(gpu.Price - theirs)},
		"Share of each pool that is requested": {s.Name + " CPU": exactly(1.2 / cpus(kept)), s.Name + " memory": exactly(0), s.gpuPool + " CPU": exactly(0)},
		"GPUs by pool":                         {s.gpuPool + " present": exactly(4), s.gpuPool + " requested": exactly(1)},

		"Cost an hour by pool":          {s.Name: exactly(kept.Price), s.gpuPool: exactly(gpu.Price)},
		"Cost an hour by capacity type": {"spot": exactly(kept.Price), "on-demand": exactly(gpu.Price)},
		"Hourly cost added":             {"provisioned": exactly(webPrices + lost.Price + kept.Price)},
		"Hourly cost removed": {"spot_interrupted": anyWeb, "empty": anyWeb, "underutilized": anyWeb, "instance_terminated": exactly(lost.Price),
			allSeries: exactly(webPrices + lost.Price)},
		"Nodes by instance type": {"m6i.large spot": exactly(1), "g4dn.12xlarge on-demand": exactly(1)},

		"Why consolidation leaves nodes in place": {"disabled": exactly(1), "do_not_disrupt": exactly(1)},
		"Hourly cost removed by consolidation":    {s.Name: anyWeb},
		"Savings an hour that wait their turn":    {"awaited": exactly(0)},

		"Nodes removed":                      {"spot_interrupted": exactly(1), "instance_terminated": exactly(1), "empty": exactly(1), "underutilized": exactly(1)},
		"Pods evicted":                       {"spot_interrupted": exactly(1), "underutilized": exactly(1)},
		"Blocked nodes":                      {"drifted: do_not_disrupt": exactly(1)},
		"Disruptions that the budgets allow": {s.Name: exactly(1), s.gpuPool: exactly(1)},
		// The API server's times are whole seconds.
		"Time to drain and terminate a node": {s.Name: within(drains[len(drains)-1], 2)},
		"Interruption notices":               {"spot_interrupted": exactly(1), "instance_terminated": exactly(1)},
	}
}

// provisioningAnswers are those of provisioning.json.
func (s *script) provisioningAnswers() map[string]answer {
	p, v := s.prometheus, s.view
	perSecond := func(count float64) bounds { return counted(count / v.seconds()) }
	anyValue := bounds{0, math.Inf(1)}
	// The two web pods and the batch pod have waited for a whole boot, and no pod for longer than the last of them.
	waits, startups := s.took(s.pods, "created", "bound"), s.took(s.pods, "created", "running")
	boot, longest := scriptBoot.Seconds(), waits[len(waits)-1]
	refusals := 0.0
	for _, fleet := range s.AWS.Fleets()[s.before.fleets:] {
		refusals += float64(len(fleet.Errors))
	}
	if refusals == 0 {
		s.T.Error("EC2 has refused no launch")
	}
	cpu, memory := answer{}, answer{}
	for address := range s.processes {
		cores := (s.after.cpuSeconds[address] - s.before.cpuSeconds[address]) / v.seconds()
		cpu[address] = within(cores, 0.002+cores/5)
		memory[address] = roughly(s.after.residentBytes[address], 0.2)
	}
	const solves = "karpenter_scheduler_solve_duration_seconds"
	latency := p.quantiles(v, 0.9, "karpenter_cloudprovider_duration_seconds", "method")
	latency["Create"] = bounds{max(latency["Create"].low, 0.8*fleetDelay.Seconds()), latency["Create"].high}
	return map[string]answer{
		"Leaders":                  stat(exactly(1)),
		"Nodes":                    stat(exactly(2)),
		"Pending pods":             stat(exactly(3)),
		"Pods without a plan":      stat(exactly(3)),
		"Pending to bound, median": stat(bounds{boot, bucketOf(boot, longest).high}),
		"Plans kept":               stat(within(5.0/6, 0.02)),

		"Pending pods by queue": {allSeries: exactly(3), otherSeries: {0, 3}},
		// Six pods were bound. Three waited for a node and three still wait, and each may have been tried again.
		"Scheduling attempts":               {"scheduled": perSecond(6), "unschedulable": {perSecond(3).low, perSecond(60).high}},
		"Time in each extension point, p99": p.quantiles(v, 0.99, "scheduler_framework_extension_point_duration_seconds", "extension_point"),

		"Pods that need a node": {"pods": exactly(3), "groups": exactly(1)},
		"From pending to claim, launch and bind, p90": {
			"claim": bucketOf(1, longest-boot), "launch": bucketOf(1+fleetDelay.Seconds(), longest), "bind": bucketOf(longest, longest),
		},
		"Solve time":          {"median": p.quantiles(v, 0.5, solves, "")[""], "p99": p.quantiles(v, 0.99, solves, "")[""]},
		"NodeClaims created":  {"provisioned": exactly(5)},
		"Slots kept and lost": {"kept": exactly(5), "broken": exactly(1)},
		"Pod start-up": {
			"0.5": {startups[len(startups)/2-1] - 1, startups[len(startups)/2] + 2}, "0.99": within(startups[len(startups)-1], 2),
		},
		"Nodes by pool":              {s.Name: exactly(1), s.gpuPool: exactly(1)},
		"Share of each limit in use": {s.Name + " cpu": exactly(2.0 / 64)},

		"Requests to AWS":             {allSeries: perSecond(float64(s.after.awsCalls - s.before.awsCalls)), "EC2 200": anyValue, "EC2 403": perSecond(1), otherSeries: anyValue},
		"Cloud provider latency, p90": latency,
		"Launches that EC2 refused":   {"InsufficientInstanceCapacity spot": exactly(refusals)},
		"Errors in control loops":     {"lifecycle": perSecond(1), otherSeries: {0, perSecond(3).high}},
		"CPU":                         cpu,
		"Memory":                      memory,
	}
}
