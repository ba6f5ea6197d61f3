package aws

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/compare"
)

// ClassEdits are proposed classes, new ones or edits of the live ones.
type ClassEdits struct {
	offline *Offline
	byName  map[string]nodeclass.Edit
	// Notes say what had to be guessed.
	Notes []string
}

// Propose changes none of Offline's answers until Apply is called.
func (o *Offline) Propose(classes []*awsv1.EC2NodeClass) *ClassEdits {
	all, _ := o.classes.List(labels.Everything()) // Listers return no errors.
	slices.SortFunc(all, compare.Objects)
	edits := &ClassEdits{offline: o, byName: map[string]nodeclass.Edit{}}
	for _, class := range classes {
		edit := nodeclass.Edit{Edited: class.DeepCopy()}
		if live, err := o.classes.Get(class.Name); err == nil {
			edit.Live = live
		}
		var zonesKnown bool
		if edit.Edited.Status, zonesKnown = edit.ExpectedStatus(all); !zonesKnown {
			edits.Notes = append(edits.Notes, fmt.Sprintf("the subnets of EC2NodeClass %s are not looked up, so it is taken to have the zones of all live classes", class.Name))
		}
		edits.byName[class.Name] = edit
	}
	return edits
}

// Apply has Offline answer for the proposed classes in place of the live ones, until the returned function is called.
func (e *ClassEdits) Apply() (undo func()) {
	e.offline.edits.Store(e)
	return func() { e.offline.edits.Store(nil) }
}

// Drift is nodeclass.Edit.Drift for the claim's class.
func (e *ClassEdits) Drift(claim *karpv1.NodeClaim) cloud.Drift {
	if edit := e.byName[claim.Spec.NodeClassRef.Name]; edit.Live != nil {
		return edit.Drift(claim)
	}
	return cloud.Drift{Known: true}
}

// lookUp returns the proposed class of this name while edits are applied, and else the live one.
func (o *Offline) lookUp(name string) (*awsv1.EC2NodeClass, error) {
	if edits := o.edits.Load(); edits != nil && edits.byName[name].Edited != nil {
		return edits.byName[name].Edited, nil
	}
	return o.classes.Get(name)
}
