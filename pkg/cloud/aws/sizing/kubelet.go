package sizing

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/decode"
)

// KubeletFault is why nodes cannot be given a class's kubelet settings. The reason is the one that Karpenter's condition has.
type KubeletFault struct{ Reason, Message string }

// CheckKubelet checks the fields of spec.kubelet that the CRD does not. It returns nil if they will do.
func CheckKubelet(class *awsv1.EC2NodeClass) *KubeletFault {
	kubelet := class.Spec.Kubelet
	if kubelet == nil || len(kubelet.Other) == 0 {
		return nil
	}
	// A kubelet with a field of the wrong type does not start, and it ignores one that is misspelt.
	data, err := json.Marshal(kubelet.Other)
	if err == nil {
		err = decode.Strict(data, &kubeletconfig.KubeletConfiguration{})
	}
	switch family := class.Family(); {
	case err != nil:
		return &KubeletFault{"InvalidKubeletConfiguration", "spec.kubelet: " + err.Error()}
	case kubelet.Other["registerWithTaints"] != nil:
		return &KubeletFault{"InvalidKubeletConfiguration", "spec.kubelet.registerWithTaints: a node's taints come from its NodePool"}
	case family != awsv1.AMIFamilyAL2023 && family != awsv1.AMIFamilyCustom:
		return &KubeletFault{"UnsupportedKubeletConfiguration",
			fmt.Sprintf("spec.kubelet: the family %s cannot be given %s", family, strings.Join(slices.Sorted(maps.Keys(kubelet.Other)), ", "))}
	}
	return nil
}
