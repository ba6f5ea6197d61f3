package kubelet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"k8s.io/component-helpers/nodedeclaredfeatures/features/restartallcontainers"
	"k8s.io/klog/v2"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/bootstrap"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/ebs"
)

const (
	leaseSeconds       = 40
	leaseRenewal       = 10 * time.Second
	defaultVolumeLimit = 25

	acceleratorsReady corev1.NodeConditionType = "AcceleratedHardwareReady"
)

// boot is how far a machine has come.
type boot struct {
	failed bool
	// node is the Node as it was registered, and capacity and allocatable include accelerators.
	node                  *corev1.Node
	capacity, allocatable corev1.ResourceList
	adopted               bool
	readySince            time.Time
	reported              report
	hasCSINode, hasSlices bool
	lifted                []string
	lease                 *coordinationv1.Lease
	// reboots counts the reboots that have begun, the last of them at rebootedAt.
	reboots    int
	rebootedAt time.Time
}

// report is the part of a Node's status that changes.
type report struct {
	Conditions            map[corev1.NodeConditionType]corev1.ConditionStatus
	Capacity, Allocatable corev1.ResourceList
	BootID, GPUFault      string
}

func (k *Kubelets) syncNode(ctx context.Context, id string) (time.Duration, error) {
	k.mu.Lock()
	one := k.byID[id]
	gone, stopped := one != nil && one.gone, one == nil || one.stopped
	if one != nil && one.boot.reboots != one.reboots {
		one.boot.reboots, one.boot.rebootedAt = one.reboots, time.Now()
	}
	k.mu.Unlock()
	if gone {
		return 0, k.removeNode(ctx, one)
	}
	if stopped || one.boot.failed {
		return 0, nil
	}
	behaviour, clock := k.behaviourOf(one), &alarm{now: time.Now()}
	if one.boot.node == nil {
		if behaviour.NeverRegister || !clock.due(one.Launched.Add(cmp.Or(behaviour.RegisterTime, behaviour.bootTime(id)/2))) {
			return clock.next, nil
		}
		if err := k.register(ctx, one, behaviour); err != nil || one.boot.failed {
			return 0, err
		}
	}
	err := k.tend(ctx, one, behaviour, clock)
	if apierrors.IsNotFound(err) {
		return 0, nil // A kubelet registers only when it starts, so a deleted Node stays deleted.
	}
	return clock.next, err
}

func (k *Kubelets) register(ctx context.Context, one *kubelet, behaviour Behaviour) error {
	config, err := k.configure(one, behaviour)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Instance will never join the cluster", "instance", one.ID)
		one.boot.failed = true
		return nil
	}
	one.boot.reported = one.report(behaviour, false, false)
	node := newNode(one.Machine, config, k.Version)
	one.boot.reported.applyTo(node)
	stored, err := k.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		// The Node is this machine's if the answer to an earlier try was lost.
		if found, getErr := k.Client.CoreV1().Nodes().Get(ctx, node.Name, metav1.GetOptions{}); getErr == nil && found.Spec.ProviderID == node.Spec.ProviderID {
			stored, err = found, nil
		}
	}
	if err != nil {
		return fmt.Errorf("registering %s: %w", node.Name, err)
	}
	one.boot.node = stored
	k.mu.Lock()
	defer k.mu.Unlock()
	k.byNodeName[node.Name] = one
	k.podLoop.Add(node.Name)
	return nil
}

func (k *Kubelets) configure(one *kubelet, behaviour Behaviour) (*bootstrap.Config, error) {
	config, err := bootstrap.Parse(one.UserData)
	if err != nil {
		return nil, fmt.Errorf("user data: %w", err)
	}
	// The scripts of AL2 and Windows look up what they are not told.
	got, want := config.Cluster, k.Cluster
	switch {
	case got.Name != want.Name:
		return nil, fmt.Errorf("user data: the cluster is %q, not %q", want.Name, got.Name)
	case cmp.Or(got.Endpoint, want.Endpoint) != want.Endpoint:
		return nil, fmt.Errorf("user data: the API server is %q, not %q", want.Endpoint, got.Endpoint)
	case cmp.Or(got.CA, want.CA) != want.CA:
		return nil, fmt.Errorf("user data: the certificate authority is not that of cluster %q", want.Name)
	}
	one.boot.capacity, one.boot.allocatable, err = resources(one.Machine, config, behaviour.MemoryShortfall)
	k.dropDevicePlugins(one)
	return config, err
}

func newNode(machine Machine, config *bootstrap.Config, version string) *corev1.Node {
	os, arch := "linux", cmp.Or(machine.Type.Labels[corev1.LabelArchStable], "amd64")
	labels := maps.Clone(config.Labels)
	if config.Family == bootstrap.Windows {
		os = "windows"
	}
	labels[corev1.LabelHostname], labels[corev1.LabelOSStable], labels[corev1.LabelArchStable] = machine.Hostname, os, arch
	labels["beta.kubernetes.io/os"], labels["beta.kubernetes.io/arch"] = os, arch
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name:        machine.Hostname,
			Labels:      labels,
			Annotations: map[string]string{"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
		},
		Spec: corev1.NodeSpec{ProviderID: machine.ProviderID(), Taints: append(slices.Clone(config.Taints), uninitialized)},
		Status: corev1.NodeStatus{
			Addresses: []corev1.NodeAddress{
				{Type: corev1.NodeInternalIP, Address: machine.Address},
				{Type: corev1.NodeHostName, Address: machine.Hostname},
			},
			DeclaredFeatures: []string{restartallcontainers.Feature.Name()},
			NodeInfo: corev1.NodeSystemInfo{
				OperatingSystem: os, Architecture: arch, KubeletVersion: version,
				OSImage: string(config.Family) + " (simulated)",
			},
		},
	}
}

// tend takes every step that is due on a registered node.
func (k *Kubelets) tend(ctx context.Context, one *kubelet, behaviour Behaviour, clock *alarm) error {
	state := &one.boot
	// A kubelet is silent for the first half of a reboot, and not Ready for the second.
	bootTime := behaviour.bootTime(one.ID)
	if state.reboots > 0 && !clock.due(state.rebootedAt.Add(bootTime/2)) {
		return nil
	}
	booted := state.reboots == 0 || clock.due(state.rebootedAt.Add(bootTime))
	if !state.adopted {
		if err := k.adopt(ctx, one); err != nil {
			return err
		}
		state.adopted = true
	}
	if state.readySince.IsZero() && !behaviour.NotReady && clock.due(one.Launched.Add(bootTime)) {
		state.readySince = clock.now
	}
	afterReady := func(delay time.Duration) bool {
		return !state.readySince.IsZero() && clock.due(state.readySince.Add(delay))
	}
	if !state.hasCSINode && afterReady(behaviour.CSINodeDelay) {
		if err := k.createCSINode(ctx, one); err != nil {
			return err
		}
		state.hasCSINode = true
	}
	if !state.hasSlices && afterReady(cmp.Or(behaviour.SliceDelay, defaultSliceDelay)) {
		if err := k.publishSlices(ctx, one); err != nil {
			return err
		}
		state.hasSlices = true
	}
	current := one.report(behaviour, afterReady(0) && booted && !behaviour.NotReady, afterReady(behaviour.GPUDelay))
	if !equality.Semantic.DeepEqual(current, state.reported) || k.givenUp(one) {
		if err := k.editNode(ctx, one, k.Client.CoreV1().Nodes().UpdateStatus, current.applyTo); err != nil {
			return err
		}
		state.reported = current
	}
	for key, delay := range behaviour.LiftTaints {
		if slices.Contains(state.lifted, key) || !afterReady(delay) {
			continue
		}
		if err := k.editNode(ctx, one, k.Client.CoreV1().Nodes().Update, func(node *corev1.Node) { liftTaint(node, key) }); err != nil {
			return err
		}
		state.lifted = append(state.lifted, key)
	}
	return k.keepLease(ctx, one, clock)
}

// givenUp reports whether the node controller has taken the kubelet for dead, as after an outage of the API server.
func (k *Kubelets) givenUp(one *kubelet) bool {
	node, err := k.nodes.Get(one.Hostname)
	return err == nil && slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
	})
}

func (one *kubelet) report(behaviour Behaviour, ready, acceleratorsAdvertised bool) report {
	r := report{Capacity: one.boot.capacity, Allocatable: one.boot.allocatable, Conditions: map[corev1.NodeConditionType]corev1.ConditionStatus{
		corev1.NodeReady:          conditionStatus(ready),
		corev1.NodeMemoryPressure: corev1.ConditionFalse,
		corev1.NodeDiskPressure:   corev1.ConditionFalse,
		corev1.NodePIDPressure:    corev1.ConditionFalse,
	}}
	maps.Copy(r.Conditions, behaviour.Conditions)
	r.BootID = fmt.Sprintf("%s-%d", one.ID, one.boot.reboots)
	if behaviour.GPUFault != "" {
		mended := behaviour.RebootsToMend > 0 && one.boot.reboots >= behaviour.RebootsToMend
		if r.Conditions[acceleratorsReady] = conditionStatus(mended); !mended {
			r.GPUFault = behaviour.GPUFault
		}
	}
	if !acceleratorsAdvertised {
		r.Capacity, r.Allocatable = withoutAccelerators(r.Capacity), withoutAccelerators(r.Allocatable)
	}
	return r
}

func (r report) applyTo(node *corev1.Node) {
	if node.Status.Capacity == nil {
		node.Status.Capacity, node.Status.Allocatable = corev1.ResourceList{}, corev1.ResourceList{}
	}
	maps.Copy(node.Status.Capacity, r.Capacity)
	maps.Copy(node.Status.Allocatable, r.Allocatable)
	for _, kind := range slices.Sorted(maps.Keys(r.Conditions)) {
		reason := "KubeletReport"
		if kind == acceleratorsReady {
			reason = cmp.Or(r.GPUFault, reason)
		}
		setCondition(node, kind, r.Conditions[kind], reason)
	}
	node.Status.NodeInfo.BootID = r.BootID
}

func setCondition(node *corev1.Node, kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) {
	now := metav1.Now()
	condition := corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: now, LastTransitionTime: now}
	i := slices.IndexFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == kind })
	switch {
	case i < 0:
		node.Status.Conditions = append(node.Status.Conditions, condition)
	case node.Status.Conditions[i].Status != status:
		node.Status.Conditions[i] = condition
	}
}

func conditionStatus(is bool) corev1.ConditionStatus {
	if is {
		return corev1.ConditionTrue
	}
	return corev1.ConditionFalse
}

func liftTaint(node *corev1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

type nodeWriter func(context.Context, *corev1.Node, metav1.UpdateOptions) (*corev1.Node, error)

// editNode changes the machine's own Node, and never a later one of the same name.
func (k *Kubelets) editNode(ctx context.Context, one *kubelet, write nodeWriter, edit func(*corev1.Node)) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := k.Client.CoreV1().Nodes().Get(ctx, one.Hostname, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if node.UID != one.boot.node.UID {
			return apierrors.NewNotFound(corev1.Resource("nodes"), one.Hostname)
		}
		edit(node)
		_, err = write(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (one *kubelet) ownedByNode() metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            one.Hostname,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: one.Hostname, UID: one.boot.node.UID}},
	}
}

// createCSINode fails while a predecessor's CSINode of the same name awaits garbage collection, and is then retried.
func (k *Kubelets) createCSINode(ctx context.Context, one *kubelet) error {
	_, err := k.Client.StorageV1().CSINodes().Create(ctx, &storagev1.CSINode{
		ObjectMeta: one.ownedByNode(),
		Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{
			Name:         ebs.Driver,
			NodeID:       one.ID,
			TopologyKeys: []string{ebs.ZoneLabel, corev1.LabelTopologyZone},
			Allocatable:  &storagev1.VolumeNodeResources{Count: new(cmp.Or(one.Type.VolumeLimits[ebs.Driver], defaultVolumeLimit))},
		}}},
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		if found, getErr := k.Client.StorageV1().CSINodes().Get(ctx, one.Hostname, metav1.GetOptions{}); getErr == nil && one.owns(found) {
			return nil
		}
	}
	return err
}

// owns recognises an object whose creation was never answered.
func (one *kubelet) owns(object metav1.Object) bool {
	return slices.ContainsFunc(object.GetOwnerReferences(), func(owner metav1.OwnerReference) bool { return owner.UID == one.boot.node.UID })
}

func (k *Kubelets) keepLease(ctx context.Context, one *kubelet, clock *alarm) error {
	held := one.boot.lease
	if held != nil && !clock.due(held.Spec.RenewTime.Add(leaseRenewal)) {
		return nil
	}
	leases := k.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: one.ownedByNode(), Spec: coordinationv1.LeaseSpec{
		HolderIdentity: &one.Hostname, LeaseDurationSeconds: new(int32(leaseSeconds)), RenewTime: new(metav1.NewMicroTime(clock.now)),
	}}
	var err error
	if held == nil {
		lease, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease.ResourceVersion = held.ResourceVersion
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) {
		if found, getErr := leases.Get(ctx, one.Hostname, metav1.GetOptions{}); getErr == nil && one.owns(found) {
			one.boot.lease = found
		}
	}
	if err != nil {
		return err
	}
	one.boot.lease = lease
	clock.due(clock.now.Add(leaseRenewal))
	return nil
}
