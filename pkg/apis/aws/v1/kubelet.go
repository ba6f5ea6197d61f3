package v1

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"

	kjson "sigs.k8s.io/json"
)

// KubeletConfiguration is the kubelet's configuration. With AL2023 it may have any field of the kubelet's own file,
// and with other families only those that are listed here.
//
// +kubebuilder:pruning:PreserveUnknownFields
// +kubebuilder:validation:XValidation:rule="!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",message="imageGCHighThresholdPercent must be above imageGCLowThresholdPercent"
// +kubebuilder:validation:XValidation:rule="!has(self.evictionSoft) || self.evictionSoft.all(k, has(self.evictionSoftGracePeriod) && k in self.evictionSoftGracePeriod)",message="each signal in evictionSoft needs an evictionSoftGracePeriod"
// +kubebuilder:validation:XValidation:rule="!has(self.evictionSoftGracePeriod) || self.evictionSoftGracePeriod.all(k, has(self.evictionSoft) && k in self.evictionSoft)",message="each signal in evictionSoftGracePeriod needs an evictionSoft threshold"
type KubeletConfiguration struct {
	// ClusterDNS are the addresses of the cluster's DNS service.
	ClusterDNS []string `json:"clusterDNS,omitempty"`
	// MaxPods replaces the pod limit that follows from the instance's network interfaces.
	// A string is an expression for Karpenter, and leaves the class not Ready here.
	// +kubebuilder:validation:Schemaless
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule="type(self) == string || (self >= 0 && self <= 2147483647)",message="maxPods must be from 0 to 2147483647"
	MaxPods *int32 `json:"maxPods,omitempty"`
	// PodsPerCore lowers the pod limit to this many for each vCPU. 0 turns it off.
	// +kubebuilder:validation:Minimum=0
	PodsPerCore *int32 `json:"podsPerCore,omitempty"`
	// SystemReserved is set aside for the operating system.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu', 'memory', 'ephemeral-storage', 'pid'])",message="the keys must be cpu, memory, ephemeral-storage or pid"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !self[k].startsWith('-'))",message="a reservation cannot be negative"
	SystemReserved map[string]string `json:"systemReserved,omitempty"`
	// KubeReserved is set aside for the kubelet and the container runtime.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['cpu', 'memory', 'ephemeral-storage', 'pid'])",message="the keys must be cpu, memory, ephemeral-storage or pid"
	// +kubebuilder:validation:XValidation:rule="self.all(k, !self[k].startsWith('-'))",message="a reservation cannot be negative"
	KubeReserved map[string]string `json:"kubeReserved,omitempty"`
	// EvictionHard holds the quantities or percentages below which pods are evicted at once.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['memory.available', 'pid.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree'])",message="the keys must be memory.available, pid.available, nodefs.available, nodefs.inodesFree, imagefs.available or imagefs.inodesFree"
	EvictionHard map[string]string `json:"evictionHard,omitempty"`
	// EvictionSoft holds those below which pods are evicted after a grace period.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['memory.available', 'pid.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree'])",message="the keys must be memory.available, pid.available, nodefs.available, nodefs.inodesFree, imagefs.available or imagefs.inodesFree"
	EvictionSoft map[string]string `json:"evictionSoft,omitempty"`
	// EvictionSoftGracePeriod holds the grace period of each soft threshold, such as 1m30s.
	// +kubebuilder:validation:XValidation:rule="self.all(k, k in ['memory.available', 'pid.available', 'nodefs.available', 'nodefs.inodesFree', 'imagefs.available', 'imagefs.inodesFree'])",message="the keys must be memory.available, pid.available, nodefs.available, nodefs.inodesFree, imagefs.available or imagefs.inodesFree"
	EvictionSoftGracePeriod map[string]string `json:"evictionSoftGracePeriod,omitempty"`
	// EvictionMaxPodGracePeriod caps, in seconds, a pod's own grace period in a soft eviction.
	EvictionMaxPodGracePeriod *int32 `json:"evictionMaxPodGracePeriod,omitempty"`
	// ImageGCHighThresholdPercent is the disk usage at which unused images are deleted.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCHighThresholdPercent *int32 `json:"imageGCHighThresholdPercent,omitempty"`
	// ImageGCLowThresholdPercent is the disk usage at which that stops.
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=100
	ImageGCLowThresholdPercent *int32 `json:"imageGCLowThresholdPercent,omitempty"`
	// CPUCFSQuota says whether CPU limits are enforced.
	CPUCFSQuota *bool `json:"cpuCFSQuota,omitempty"`

	// Other has the remaining fields of the kubelet's file, by name. In JSON they stand beside those above.
	Other map[string]json.RawMessage `json:"-"`
}

// listedKubeletFields is KubeletConfiguration without its methods, and so without Other in JSON.
//
// +kubebuilder:object:generate=false
type listedKubeletFields KubeletConfiguration

// UnmarshalJSON fills in Other.
func (k *KubeletConfiguration) UnmarshalJSON(data []byte) error {
	unlisted, err := kjson.UnmarshalStrict(data, (*listedKubeletFields)(k), kjson.DisallowUnknownFields)
	if err != nil || len(unlisted) == 0 {
		return err
	}
	if err := json.Unmarshal(data, &k.Other); err != nil {
		return err
	}
	for listed := range reflect.TypeFor[listedKubeletFields]().Fields() {
		name, _, _ := strings.Cut(listed.Tag.Get("json"), ",")
		delete(k.Other, name)
	}
	return nil
}

// MarshalJSON includes Other.
func (k KubeletConfiguration) MarshalJSON() ([]byte, error) {
	data, err := json.Marshal(listedKubeletFields(k))
	if err != nil || len(k.Other) == 0 {
		return data, err
	}
	var all map[string]json.RawMessage
	if err := json.Unmarshal(data, &all); err != nil {
		return nil, err
	}
	maps.Copy(all, k.Other)
	return json.Marshal(all)
}
