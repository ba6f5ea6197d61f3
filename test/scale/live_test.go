package scale

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/condition"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/e2e/harness"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

var (
	keep       = flag.String("keep", "", "a folder in which BenchmarkLive leaves its logs, its profiles and its figures as they come")
	liveNodes  = flag.Int("live-nodes", 1000, "the full size of BenchmarkLive")
	maxPending = flag.Int("most-pending", 5000, "how many pods BenchmarkLive lets be pending at once; a control plane on two cores is swamped by more")
)

const (
	bootTime = 30 * time.Second
	// patience bounds each phase.
	patience = time.Hour
	// A cluster is calm once no pod or claim has changed for calmTime, which outlasts consolidateAfter.
	calmTime = 45 * time.Second
	// It is at rest after settleTime: moved pods are left alone for three minutes, and the next pass may move them again.
	settleTime = 5 * time.Minute
	// settlingTime takes in one of the collections that Go forces every two minutes.
	settlingTime = 125 * time.Second
	// restTime takes in the longest pause of any loop.
	restTime = 5*time.Minute + 5*time.Second
)

// BenchmarkLive takes a sandbox from nothing to 30 pods for each of so many nodes, lets it rest under a
// budget of none, scales every service down to a third, and lets it rest again. Run it with -benchtime 1x.
func BenchmarkLive(b *testing.B) {
	atBothSizes(b, *liveNodes, func(b *testing.B, nodes int) {
		l := startLive(b, services("service", nodes*podsPerNode, fullMilliCPU))
		for b.Loop() {
			l.rise()
			l.rest("peak")
			l.setBudget("10%")
			l.fall()
			l.rest("third")
		}
		if rejections := l.Kubelets.Rejections(); len(rejections) > 0 {
			b.Errorf("kubelets rejected pods: %v", rejections)
		}
	})
}

type live struct {
	*testing.B
	*sandbox.Sandbox
	services []service
	// unasked are the services that have yet to be given their replicas, and asked counts those of the others.
	unasked []service
	asked   int
	counter *counter
	began   time.Time
	journal *os.File
}

func startLive(b *testing.B, all []service) *live {
	dir := b.TempDir()
	if *keep != "" {
		dir = filepath.Join(*keep, filepath.Base(b.Name()))
	}
	s, err := sandbox.Start(b.Context(), sandbox.Options{
		Dir: dir, SandboxBinary: harness.Binary(b, "sandbox"), ProductBinary: harness.Binary(b, sandbox.ProductName),
		Behaviour: kubelet.Behaviour{BootTime: bootTime, RegisterTime: bootTime * 2 / 3},
		Product:   sandbox.ProductOptions{Flags: []string{"--enable-profiling"}},
	})
	must(b, err)
	b.Cleanup(s.Close)
	l := &live{B: b, Sandbox: s, services: all, counter: newCounter(b, s), began: time.Now()}
	l.journal, err = os.Create(filepath.Join(dir, "journal.txt"))
	must(b, err)
	b.Cleanup(func() { must(b, l.journal.Close()) })
	l.furnish()
	return l
}

// furnish creates all but the pods.
func (l *live) furnish() {
	ctx, create := l.Context(), metav1.CreateOptions{}
	_, err := l.Apply(ctx, metav1.NamespaceDefault, fmt.Appendf(nil, harness.ClassManifest("default")+poolManifest, `"16"`))
	must(l.B, err)
	_, err = l.Kube.SchedulingV1().PriorityClasses().Create(ctx, &schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: "urgent"}, Value: 1000}, create)
	must(l.B, err)
	for _, agent := range agents {
		_, err := l.Kube.AppsV1().DaemonSets(agent.namespace).Create(ctx, agent.daemonSet(), create)
		must(l.B, err)
	}
	for _, s := range l.services[:min(namespaces, len(l.services))] {
		_, err := l.Kube.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.namespace}}, create)
		must(l.B, err)
	}
	l.forEach(l.services, func(s service) error {
		_, err := l.Kube.AppsV1().Deployments(s.namespace).Create(ctx, s.deployment(), create)
		if err == nil && s.budgeted {
			_, err = l.Kube.PolicyV1().PodDisruptionBudgets(s.namespace).Create(ctx, s.budget(), create)
		}
		return err
	})
	l.await("the pool and the ReplicaSets", func() bool {
		pool, err := l.KarpenterInformers.Karpenter().V1().NodePools().Lister().Get("default")
		sets, listErr := l.Kube.AppsV1().ReplicaSets(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		return err == nil && listErr == nil && condition.IsTrue(pool, karpv1.ConditionReady) && len(sets.Items) == len(l.services)
	})
}

func (l *live) forEach(some []service, do func(service) error) {
	var all errgroup.Group
	all.SetLimit(8)
	for _, s := range some {
		all.Go(func() error { return do(s) })
	}
	must(l.B, all.Wait())
}

// scale gives each service a share of its replicas.
func (l *live) scale(some []service, divisor int) {
	l.forEach(some, func(s service) error {
		patch := fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, s.replicas/divisor)
		_, err := l.Kube.AppsV1().Deployments(s.namespace).Patch(l.Context(), s.name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func (l *live) setBudget(nodes string) {
	patch := fmt.Appendf(nil, `{"spec":{"disruption":{"budgets":[{"nodes":%q}]}}}`, nodes)
	_, err := l.Karpenter.KarpenterV1().NodePools().Patch(l.Context(), "default", types.MergePatchType, patch, metav1.PatchOptions{})
	must(l.B, err)
}

// grow gives as many more services their replicas as maxPending allows.
func (l *live) grow() {
	running, n := l.counter.now().running, 0
	for ; n < len(l.unasked) && l.asked-running < *maxPending; n++ {
		l.asked += l.unasked[n].replicas
	}
	l.scale(l.unasked[:n], 1)
	l.unasked = l.unasked[n:]
}

func (l *live) pods(divisor int) (count int) {
	for _, s := range l.services {
		count += s.replicas / divisor
	}
	return count
}

func (l *live) rise() {
	endProfile := l.profile("rise")
	before, pods := l.read(), l.pods(1)
	l.unasked, l.asked = l.services, 0
	l.await("a launch", func() bool { return len(l.Launches()) > 0 })
	first := l.counter.now().firstPod
	l.report("first-launch-s", l.Launches()[0].Launched.Sub(first).Seconds())

	var slowest time.Duration
	// These families are too dear to be bought for the others.
	urgent := []string{"c7i", "m7i", "r7i"}
	for n, family := range urgent {
		l.await("more pods to be created", func() bool { return l.counter.now().pods >= pods*(5+2*n)/10 })
		slowest = max(slowest, l.timeUrgentPod(family))
	}
	l.report("urgent-claim-s", slowest.Seconds())

	l.await("every pod to run", func() bool { return l.counter.now().running >= pods+len(urgent) })
	l.report("all-running-s", time.Since(first).Seconds())
	// On two cores, a full cluster takes most of an hour to consolidate.
	l.setBudget("0")
	l.await("every instance to be tagged", func() bool { return l.counter.now().coming == 0 })
	after, launched := l.read(), len(l.Launches())
	l.report("nodes-launched", float64(launched))
	cpu, stockShare := after.cpu-before.cpu, endProfile()
	l.report("rise-cpu-s", cpu)
	l.report("rise-stock-plugins-cpu-s", cpu*stockShare)
	l.report("rise-own-cpu-s", cpu*(1-stockShare))
	l.report("rise-most-MiB", after.maxResident)
	l.report("share-in-slots", after.inSlots/float64(pods+len(urgent)))
	l.reportCalls("aws-calls/node", after.aws.since(before.aws), launched)
	l.reportCalls("claim-writes/node", after.provisioner.since(before.provisioner).writesTo("nodeclaims"), launched)
	l.reportCalls("provisioner-calls/node", after.provisioner.since(before.provisioner), launched)
	l.reportCalls("all-api-calls/node", after.api.since(before.api), launched)
}

// timeUrgentPod creates a pod of a high priority that needs a node of a family, and returns how long its claim took.
func (l *live) timeUrgentPod(family string) time.Duration {
	s := service{namespace: l.services[0].namespace, name: "urgent-" + family, milliCPU: 3000, mebibytes: 1024}
	template := s.template()
	pod := &corev1.Pod{ObjectMeta: s.meta(), Spec: template.Spec}
	pod.Labels, pod.Spec.PriorityClassName = template.Labels, "urgent"
	pod.Annotations, pod.Spec.NodeSelector = map[string]string{karpv1.AnnotationDoNotDisrupt: "true"}, map[string]string{awsv1.LabelInstanceFamily: family}
	pod, err := l.Kube.CoreV1().Pods(s.namespace).Create(l.Context(), pod, metav1.CreateOptions{})
	must(l.B, err)
	created := time.Now()
	var claimed time.Time
	l.await("the urgent pod's claim", func() bool { claimed = l.counter.claimedAt(pod); return !claimed.IsZero() })
	l.note("an urgent pod had its claim after %s", claimed.Sub(created).Round(time.Millisecond))
	return claimed.Sub(created)
}

func (l *live) fall() {
	defer l.profile("fall")()
	before, began, left := l.read(), time.Now(), l.counter.now().pods-l.pods(1)+l.pods(3)
	l.scale(l.services, 3)
	l.await("the pods to go", func() bool { return l.counter.now().pods <= left })
	l.report("pods-gone-s", time.Since(began).Seconds())
	l.awaitCalm()
	l.report("first-calm-s", l.counter.now().changed.Sub(began).Seconds())
	l.report("fall-cpu-s", l.read().cpu-before.cpu)
}

func (l *live) awaitCalm() {
	l.await("the cluster to be calm", func() bool {
		now := l.counter.now()
		return now.running == now.pods && now.coming+now.going == 0 && time.Since(now.changed) >= calmTime
	})
}

// stretch is a time in which no pod or claim came or went.
type stretch struct {
	before, after reading
	percentOfCore float64
}

// watch measures a stretch of some length, and reports whether nothing came or went since the given time.
func (l *live) watch(since time.Time, length time.Duration) (s stretch, calm bool) {
	s.before = l.readCollected()
	began, cpu := time.Now(), l.cpu()
	l.await("the stretch to end", func() bool { return time.Since(began) >= length || l.counter.now().changed.After(since) })
	s.percentOfCore = 100 * (l.cpu() - cpu) / time.Since(began).Seconds()
	s.after = l.readCollected()
	return s, !l.counter.now().changed.After(since)
}

// rest measures the first two stretches after the last change: one while the cluster settles, and one at rest.
func (l *live) rest(name string) {
	var settling, resting stretch
	for calm := false; !calm; {
		l.awaitCalm()
		changed := l.counter.now().changed
		if settling, calm = l.watch(changed, settlingTime); calm {
			l.await("the cluster to settle", func() bool {
				return time.Since(changed) >= settleTime && time.Since(l.counter.lastCostWritten()) >= calmTime || l.counter.now().changed.After(changed)
			})
			resting, calm = l.watch(changed, restTime)
		}
	}
	l.report(name+"-costs-written-s", max(l.counter.lastCostWritten().Sub(l.counter.now().changed), 0).Seconds())
	l.report(name+"-settling-%-of-core", settling.percentOfCore)
	l.reportCalls(name+"-settling-writes", resting.before.writes.since(settling.before.writes), 1)
	before, after := resting.before, resting.after
	l.report(name+"-%-of-core", resting.percentOfCore)
	l.report(name+"-nodes", float64(l.counter.now().claims))
	l.reportCalls(name+"-writes", after.writes.since(before.writes), 1)
	_, requests := after.provisioner.since(before.provisioner).per(1)
	l.note("the provisioner's requests at rest: %s", strings.Join(requests, ", "))
	l.report(name+"-heap-MiB", after.heap)
	l.report(name+"-heap-growth-MiB", after.heap-before.heap)
	l.report(name+"-goroutines", after.goroutines)
	l.report(name+"-goroutine-growth", after.goroutines-before.goroutines)
	l.report(name+"-most-MiB", after.maxResident)
	l.report(name+"-scrape-cpu-s", after.scrapeCPU)
	l.save(name+"-heap.prof", l.fetchProfile("heap"))
}

// await keeps the journal meanwhile, and keeps the pods coming.
func (l *live) await(what string, holds func() bool) {
	l.Helper()
	noted := time.Now()
	await(l.B, what, patience, 250*time.Millisecond, func() bool {
		must(l.B, errors.Join(append(l.Product().Exits(), l.Err())...))
		if time.Since(noted) >= 10*time.Second {
			now := l.counter.now()
			noted = time.Now()
			l.note("awaiting %s: %d pods, %d running, %d claims, %d coming, %d going, %.1f CPU s", what, now.pods, now.running, now.claims, now.coming, now.going, l.cpu())
		}
		l.grow()
		return holds()
	})
}

func (l *live) report(unit string, value float64) {
	l.ReportMetric(value, unit)
	l.note("%s = %.4g", unit, value)
}

// reportCalls reports the sum, and leaves the parts in the journal.
func (l *live) reportCalls(unit string, made calls, per int) {
	total, parts := made.per(per)
	l.report(unit, total)
	l.note("%s: %s", unit, strings.Join(parts, ", "))
}

func (l *live) note(format string, args ...any) {
	fmt.Fprintf(l.journal, "%s %4.0f s  %s\n", time.Now().Format(time.TimeOnly), time.Since(l.began).Seconds(), fmt.Sprintf(format, args...))
}
