package aws

import (
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
)

func (w *world) deleteClass() {
	w.changeClass(func(c *awsv1.EC2NodeClass) { c.DeletionTimestamp = new(metav1.Now()) })
}

func (w *world) beginDrain(claim *karpv1.NodeClaim) {
	w.edit(claim, func(c *karpv1.NodeClaim) { c.DeletionTimestamp = new(metav1.Now()) })
}

// addPoolWith creates a pool of the class, and gives the class time to notice.
func (w *world) addPoolWith(meta metav1.ObjectMeta) {
	pool := &karpv1.NodePool{ObjectMeta: meta}
	pool.Name, pool.Spec.Template.Spec.NodeClassRef = "general", w.newClaim().Spec.NodeClassRef
	_, err := w.api.KarpenterV1().NodePools().Create(w.Context(), pool, metav1.CreateOptions{})
	w.must(err)
	w.pass(time.Minute)
}

func (w *world) hasProfile(name string) bool {
	return slices.ContainsFunc(w.sim.InstanceProfiles(), func(p awssim.InstanceProfile) bool { return p.Name == name && p.Role != "" })
}

func TestADeletedClassCanBeCreatedAgainWhileItsNodesDrain(t *testing.T) {
	for name, annotated := range map[string]bool{"the claim names its profile": true, "it does not": false} {
		t.Run(name, func(t *testing.T) {
			withClass(t, func(w *world) {
				old, profile := w.node(ofType("m5.large"), onDemand), w.class().Status.InstanceProfile
				if !annotated {
					w.edit(old, func(c *karpv1.NodeClaim) { delete(c.Annotations, awsv1.AnnotationInstanceProfileName) })
				}
				w.beginDrain(old)
				w.deleteClass()
				w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.Now()})
				w.check(len(w.class().Finalizers) == 0, "the finalizer stays")

				classes, again := w.api.AWSV1().EC2NodeClasses(), newClass(nil)
				w.must(classes.Delete(w.Context(), "default", metav1.DeleteOptions{}))
				again.UID = "second-uid"
				_, err := classes.Create(w.Context(), again, metav1.CreateOptions{})
				w.must(err)
				w.pass(5 * time.Second)
				w.expectReady()
				w.node(ofType("m5.large"), onDemand)
				w.pass(profileRefresh + time.Minute)
				w.check(w.hasProfile(profile), "a running instance has lost its profile")

				w.stop()
				w.remove(old)
				w.start()
				w.check(len(w.sim.InstanceProfiles()) == 1 && w.hasProfile(w.class().Status.InstanceProfile), "profiles: %+v", w.sim.InstanceProfiles())
			})
		})
	}
}

func TestADeletedClassOtherwiseWaitsForItsNodes(t *testing.T) {
	for name, then := range map[string]func(*world){
		"no pool": func(w *world) { w.pass(time.Minute) },
		"an earlier pool": func(w *world) {
			w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))})
		},
		"a deleted pool": func(w *world) {
			w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.Now(), DeletionTimestamp: new(metav1.Now())})
		},
		"a claim that stays": func(w *world) {
			w.claim()
			w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.Now()})
		},
		"a profile outside the cluster's path": func(w *world) {
			w.sim.AddInstanceProfile(awssim.InstanceProfile{Name: w.class().Status.InstanceProfile, Path: "/", Role: w.class().Spec.Role})
			w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.Now()})
			w.expectEvent("nothing else records instance profile")
		},
		"no right to list profiles": func(w *world) {
			w.sim.Deny("iam:ListInstanceProfiles")
			w.addPoolWith(metav1.ObjectMeta{CreationTimestamp: metav1.Now()})
		},
	} {
		t.Run(name, func(t *testing.T) {
			withClass(t, func(w *world) {
				w.beginDrain(w.node(ofType("m5.large"), onDemand))
				w.deleteClass()
				then(w)
				w.check(len(w.class().Finalizers) == 1 && w.hasProfile(w.class().Status.InstanceProfile), "left: %v, %v", w.class().Finalizers, w.sim.InstanceProfiles())
			})
		})
	}
}

func TestProfilesOfOthersAreLeftAlone(t *testing.T) {
	withClass(t, func(w *world) {
		other := newClass(nil)
		other.Name, other.UID = "other", "other-uid"
		other.Spec.Role, other.Spec.InstanceProfile = "", "sandbox_1111111111"
		_, err := w.api.AWSV1().EC2NodeClasses().Create(w.Context(), other, metav1.CreateOptions{})
		w.must(err)
		for name, path := range map[string]string{
			"sandbox_1111111111": "/karpenter/us-east-1/sandbox/gone-uid/",
			"sandbox_2222222222": "/karpenter/us-east-1/sandbox/other-uid/",
			"sandbox_3333333333": "/karpenter/us-east-1/sandbox-2/gone-uid/",
			"made-by-hand":       "/karpenter/us-east-1/sandbox/gone-uid/",
		} {
			w.sim.AddInstanceProfile(awssim.InstanceProfile{Name: name, Path: path, Role: "KarpenterNodeRole-sandbox"})
		}
		before := w.sim.Calls()["iam:RemoveRoleFromInstanceProfile"]
		w.pass(profileRefresh + time.Minute)
		w.check(w.sim.Calls()["iam:RemoveRoleFromInstanceProfile"] == before && len(w.sim.InstanceProfiles()) == 5, "profiles: %+v", w.sim.InstanceProfiles())
	})
}

func TestARestoredClassLeavesTheProfileOfClaimsThatAreYetToBeRestored(t *testing.T) {
	withClass(t, func(w *world) {
		w.stop()
		profile, classes, restored := w.class().Status.InstanceProfile, w.api.AWSV1().EC2NodeClasses(), newClass(nil)
		w.must(classes.Delete(w.Context(), "default", metav1.DeleteOptions{}))
		restored.UID, restored.CreationTimestamp = "second-uid", metav1.Now()
		_, err := classes.Create(w.Context(), restored, metav1.CreateOptions{})
		w.must(err)
		w.start()
		w.expectReady()
		w.check(w.hasProfile(profile), "the profile was deleted at once")
		w.pass(profileRefresh + time.Minute)
		w.check(!w.hasProfile(profile), "the profile stays although no claim has come")
	})
}
