// Package scheduler runs the real kube-scheduler with the plugin in it, and lends the provisioner its
// informers, its cache and its leadership.
//
// # Overrides of kube-scheduler
//
// The plugin uses an extension point wherever one serves. These are all the places where we reach past
// them. None is a stable API, so check each against the source when Kubernetes is upgraded.
//
// In a scheduling attempt:
//
//   - Scheduler.SchedulePod (plugin/search.go) searches the nodes of the pod's slots and then all nodes,
//     for a copy of the pod that tolerates our two taints. It also reports the chosen node before the
//     cache shows it, and what extenders refuse. A plugin cannot repeat a search or change the pod for
//     other plugins, and none runs between the choice of a node and its assumption.
//   - CycleState.SetSkipAllPostFilterPlugins (plugin/search.go) ends the attempt of a parked pod without
//     a search. The stock PostFilter plugins expect their PreFilter to have run.
//   - Scheduler.FailureHandler (plugin/failure.go) reports what preemption found and why a binding failed,
//     which no plugin is told. It hands over the pods that PostFilter cannot, as in a cluster without nodes.
//     For a pod that only awaits its node it leaves out the status patch, which would block the scheduling
//     loop, and so has its own copy of the stock handler's requeueing.
//   - DefaultPreemption.IsEligiblePod (plugin/preemption.go) narrows the victims to placeholders while a
//     node can be bought, and spares pods whose room the preemptor would not get. PostFilter can only allow or stop preemption as a whole.
//   - DefaultPreemption.Executor.PreemptPod (plugin/preemption.go) taints the node before a victim is
//     deleted, since other schedulers do not see our nomination.
//   - CycleState.SetSkipFilterPlugins (plugin/preemption.go) has our Filter replace TaintToleration during
//     preemption, which reads the pod afresh and so loses the added tolerations.
//   - PodTopologySpread.Score (plugin/score.go) is called on a zero value, to read the default spread's raw
//     scores from the cycle state. The normalised ones are too weak to outweigh packing.
//   - Framework.RunBindPlugins (binding.go) looks up whether a binding with no clear answer took effect.
//     A Bind plugin would have to replace the profile's binder to see its answer. Before each try it waits a moment for
//     other schedulers' bindings, and checks until the answer comes that the node still has room (recheck.go). A PreBind plugin would run beside the one that waits for volumes, and not after it.
//
// In the cache and the queue:
//
//   - The pod informer's transform (sharing.go) is replaced by one that also has replicas share their equal parts.
//   - Scheduler.Cache (changes.go) records which nodes change, so that the provisioner copies only those.
//     Cache.UpdateSnapshot cannot serve a second reader: it consumes the changes in volume claims' use.
//   - Scheduler.Cache (freed.go) reports freed room and pods that leave before the scheduler can see them. An event handler of
//     our own has its own goroutine, and could come too late.
//   - Scheduler.Cache (recreated.go) turns the update from a pod to its successor of the same name into a
//     removal and an addition. The stock cache would end the process.
//   - Scheduler.SchedulingQueue (parked.go) has parked pods taken out and put back once there are many. It
//     scans all its unschedulable pods, gated ones included, at each cluster event.
//
// At start-up:
//
//   - Scheduler.NextEntity (scheduler.go) starts the provisioner, and holds back the first pod until the
//     slots are loaded. app.Run keeps the election's callbacks to itself, but only a leader asks for a pod.
//   - The configuration's defaulting function (defaults.go) enables the plugin just before DefaultPreemption,
//     turns off NodeResourcesFit's score, and sets our names and rate limits. Nowhere else can an omitted
//     field be told from a stock value. options.go gives the flags the same defaults.
//   - The flag --emulated-version (version.go) is set from the API server's version. On an older server the
//     scheduler would wait for ever for resources that are not served.
//   - The logger (logs.go) is wrapped for --log-level=error, since no verbosity turns off level 0.
//
// In the simulator's own frameworks, which run the filters for the planner:
//
//   - The informer of PersistentVolumeClaims (plugin/simulator/claims.go) also finds the claims that
//     ephemeral volumes will have. The volume plugins take claims from nowhere else.
//   - The lister of StorageClasses (plugin/simulator/localvolumes.go) is wrapped, so that VolumeBinding takes
//     a starting node to get its local volumes. It would look for objects that only a live node has.
//   - DynamicResources (plugin/dra/allocator.go) is run alone, with a private manager. The live one would
//     keep what a simulation allocates, and the framework's Reserve would run other plugins' too.
//   - NodeInfo (plugin/simulator/projection.go) is implemented in part, for what the PreFilter of
//     PodTopologySpread and InterPodAffinity reads. A PreFilter over the whole cluster for each pod is too slow.
//   - PodTopologySpread's minimum (plugin/simulator/verify.go) is refreshed by adding and removing a pod in
//     each domain, since its AddPod remembers only two domains.
//   - PodTopologySpread's state (plugin/simulator/spread.go) is copied from one cycle to the next, under its
//     private key, if the pods spread alike. Counting anew for each pod of a StatefulSet is too slow.
//   - Two of the framework's metrics and its parallelizer (plugin/simulator/metrics.go) are wrapped, so that
//     the scheduler's series do not count simulations.
package scheduler
