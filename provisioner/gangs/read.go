package gangs

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/kube"
)

// Asked is a gang as its object asks for it.
type Asked struct {
	*gang.Gang
	// Provisioned is set for a request whose room is booked.
	Provisioned bool
	// Blocker, if set, is why its pods get no nodes.
	Blocker string
}

// Read asks the API server once for the unfinished requests, and for the gangs of the given pending pods. It is for a
// process that runs no loop. A kind that is not served has no gangs.
func Read(ctx context.Context, clients kube.Clients, pending []cluster.GangID) ([]Asked, error) {
	asked, err := readRequests(ctx, clients, pending)
	if err != nil {
		return nil, err
	}
	for _, kind := range []cluster.GangKind{cluster.GangOfCoscheduling, cluster.GangOfKubernetes} {
		ids := slices.DeleteFunc(slices.Clone(pending), func(id cluster.GangID) bool { return id.Kind != kind })
		if len(ids) == 0 {
			continue
		}
		groups, err := listPodGroups(ctx, clients, kind)
		if apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("listing %s: %w", kind, err)
		}
		for _, id := range ids {
			if g, exists := groups[cache.NewObjectName(id.Namespace, id.Name)]; !exists {
				asked = append(asked, Asked{Gang: &gang.Gang{ID: id, Min: 1}, Blocker: blockerAbsent})
			} else if g != nil {
				asked = append(asked, Asked{Gang: g})
			}
		}
	}
	return asked, nil
}

// listPodGroups has nil for a group that is no gang.
func listPodGroups(ctx context.Context, clients kube.Clients, kind cluster.GangKind) (map[cache.ObjectName]*gang.Gang, error) {
	groups := map[cache.ObjectName]*gang.Gang{}
	if kind == cluster.GangOfCoscheduling {
		list, err := clients.Karpenter.SchedulingV1alpha1().PodGroups(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for i := range list.Items {
			groups[cache.MetaObjectToName(&list.Items[i])] = gang.FromCoscheduling(&list.Items[i])
		}
		return groups, nil
	}
	list, err := clients.Kube.SchedulingV1beta1().PodGroups(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		groups[cache.MetaObjectToName(&list.Items[i])] = gang.FromKubernetes(&list.Items[i])
	}
	return groups, nil
}

func readRequests(ctx context.Context, clients kube.Clients, pending []cluster.GangID) (asked []Asked, err error) {
	list, err := clients.Karpenter.AutoscalingV1().ProvisioningRequests(metav1.NamespaceAll).List(ctx, metav1.ListOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("listing ProvisioningRequests: %w", err)
	}
	lost := sets.New(pending...)
	for i := range list.Items {
		request := &list.Items[i]
		one, stage := Asked{Gang: gang.FromRequest(request)}, gang.StageOf(request)
		lost.Delete(one.ID)
		switch stage {
		case gang.Foreign:
			continue
		case gang.Failed:
			one.Blocker = blockerOfFailed(request)
		case gang.Open, gang.Booked:
			templates, err := readTemplates(ctx, clients, request)
			if err != nil {
				return nil, err
			}
			// The provisioner's bound is not known here. It fails a request that is over it.
			if one.Sets, err = gang.SetsOf(request, templates, math.MaxUint16); err != nil {
				one.Blocker = err.Error()
			}
			one.Provisioned = stage == gang.Booked
		}
		asked = append(asked, one)
	}
	for id := range lost {
		if id.Kind == cluster.GangOfRequest {
			asked = append(asked, Asked{Gang: gang.OfLostRequest(id, time.Now())})
		}
	}
	return asked, nil
}
