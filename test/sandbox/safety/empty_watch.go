package safety

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
)

const (
	// EmptySlack is how long a node may be overdue while one process of the product, and the API server, are up.
	EmptySlack = time.Minute
	lookEvery  = 2 * time.Second
)

// emptyNodes times the nodes that are overdue.
type emptyNodes struct {
	mu         sync.Mutex
	slack      time.Duration
	lastChange map[string]time.Time
	// lost has each controller's last pod that ended, by the controller's UID.
	lost map[types.UID]lostPod
	// late is keyed by the claim's name. It grows with each look, so it grows more slowly on a starved machine.
	late map[string]time.Duration
}

type lostPod struct {
	pod *corev1.Pod
	at  time.Time
}

// SetEmptySlack changes how long past its bound a node may stay empty.
func (w *Watcher) SetEmptySlack(slack time.Duration) {
	w.empty.mu.Lock()
	defer w.empty.mu.Unlock()
	w.empty.slack = slack
}

func (e *emptyNodes) observe(pod *corev1.Pod, gone bool, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.lost == nil {
		e.lastChange, e.lost = map[string]time.Time{}, map[types.UID]lostPod{}
	}
	e.lastChange[pod.Spec.NodeName] = now
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && (gone || isEnding(pod)) {
		e.lost[owner.UID] = lostPod{pod, now}
	}
}

// addHistory completes a state that was read from the caches, and forgets what no longer matters.
func (e *emptyNodes) addHistory(state *clusterState, now time.Time) {
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.lastChange, func(name string, _ time.Time) bool { return state.nodes[name] == nil })
	maps.DeleteFunc(e.lost, func(_ types.UID, lost lostPod) bool { return now.Sub(lost.at) > owedFor })
	state.lastChange = maps.Clone(e.lastChange)
	state.lost = slices.Collect(maps.Values(e.lost))
}

// advance adds one look to the time of each overdue claim, and starts all others afresh. It returns those
// whose slack has just run out.
func (e *emptyNodes) advance(overdue map[string]string) (expired []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	late := make(map[string]time.Duration, len(overdue))
	for name := range overdue {
		if late[name] = e.late[name] + lookEvery; late[name] > e.slack && e.late[name] <= e.slack {
			expired = append(expired, name)
		}
	}
	e.late = late
	return expired
}

func (w *Watcher) watchEmptyNodes() {
	var before []int
	for ticks := time.Tick(lookEvery); ; {
		select {
		case <-w.sandbox.Done():
			return
		case <-ticks:
		}
		processes := w.product.Processes()
		if len(processes) > 0 && slices.Equal(processes, before) {
			w.lookForEmptyNodes()
		} else {
			w.empty.advance(nil)
		}
		before = processes
	}
}

func (w *Watcher) lookForEmptyNodes() {
	now := time.Now()
	state := w.cachedState()
	w.empty.addHistory(&state, now)
	overdue := map[string]string{}
	for _, claim := range state.claims {
		if why := state.overdue(claim, now); why != "" {
			overdue[claim.Name] = why
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), noticeTime)
	defer cancel()
	if len(overdue) > 0 && !w.apiIsReady(ctx) {
		clear(overdue)
	}
	for _, name := range w.empty.advance(overdue) {
		if claim := w.confirmEmpty(ctx, name); claim != nil {
			w.record(EmptyNodes, claim.Labels[karpv1.LabelNodePool], "claim %s has not started to go although %s", name, overdue[name])
		} else {
			w.empty.restart(name)
		}
	}
}

func (e *emptyNodes) restart(claim string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	delete(e.late, claim)
}

func (w *Watcher) cachedState() clusterState {
	core, all := w.sandbox.Informers.Core().V1(), labels.Everything()
	state := clusterState{
		pools: map[string]*karpv1.NodePool{}, nodes: map[string]*corev1.Node{}, pods: map[string][]*corev1.Pod{},
		claims: w.cachedClaims(), pdbs: cached(w.pdbs.List(all)),
	}
	for _, pool := range cached(w.sandbox.KarpenterInformers.Karpenter().V1().NodePools().Lister().List(all)) {
		state.pools[pool.Name] = pool
	}
	for _, node := range cached(core.Nodes().Lister().List(all)) {
		state.nodes[node.Name] = node
	}
	for _, pod := range cached(core.Pods().Lister().List(all)) {
		if !hasFinished(pod) {
			state.pods[pod.Spec.NodeName] = append(state.pods[pod.Spec.NodeName], pod)
		}
	}
	return state
}

// confirmEmpty returns the claim if the API server agrees with the caches, and a replica is in charge of the nodes.
func (w *Watcher) confirmEmpty(ctx context.Context, name string) *karpv1.NodeClaim {
	claim, err := w.sandbox.Karpenter.KarpenterV1().NodeClaims().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	pods, err := w.podsOn(ctx, claim.Status.NodeName)
	used := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !hasFinished(&pod) && !belongsToNode(&pod) })
	if _, leaving := leavingSince(claim); err != nil || used || leaving || !w.product.Provisions(ctx) {
		return nil
	}
	return claim
}

func (w *Watcher) apiIsReady(ctx context.Context) bool {
	return w.sandbox.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() == nil
}
