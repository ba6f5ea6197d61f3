package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/kube"
)

// profiles creates and deletes the IAM instance profiles of classes that set spec.role.
type profiles struct {
	clusterName string
	kube        *kube.Client
}

// ensure returns the name of the profile to launch with, creating it if need be. A class that names
// its own profile never causes a call to IAM, which private networks may have no way to reach.
func (p profiles) ensure(ctx context.Context, client *api.Client, object *awsv1.EC2NodeClass) (string, error) {
	if object.Spec.Role == "" {
		return object.Spec.InstanceProfile, nil
	}
	// IAM takes a role's name without its path.
	role := object.Spec.Role[strings.LastIndexByte(object.Spec.Role, '/')+1:]
	want := api.Profile{
		Name: p.clusterName + "_" + digest.Of(client.Region, string(object.UID), role),
		Path: p.path(client, object), Role: role,
	}
	// Keep a profile that Karpenter made. It names them at random, so only the status can tell us the name.
	if earlier := object.Status.InstanceProfile; earlier != want.Name && p.isGenerated(earlier) {
		profile, err := client.Profile(ctx, earlier)
		if err != nil {
			return "", err
		}
		if strings.EqualFold(profile.Role, role) {
			want = profile
		}
	}
	tags := tagsFor(p.clusterName, object, "")
	delete(tags, awsv1.TagNodePool)
	tags[corev1.LabelTopologyRegion] = client.Region
	if err := client.EnsureProfile(ctx, want, tags); err != nil {
		return "", err
	}
	if err := p.deleteUnused(ctx, client, object, want.Name); err != nil {
		klog.FromContext(ctx).Error(err, "Old instance profiles stay for now", "nodeClass", object.Name)
	}
	return want.Name, nil
}

// isGenerated reports whether a profile's name has the form that both we and Karpenter generate.
func (p profiles) isGenerated(name string) bool {
	suffix, ours := strings.CutPrefix(name, p.clusterName+"_")
	return ours && len(suffix) >= 10 && strings.Trim(suffix, "0123456789abcdef") == ""
}

// path is the IAM path under which all profiles of one class lie.
func (p profiles) path(client *api.Client, object *awsv1.EC2NodeClass) string {
	return fmt.Sprintf("/karpenter/%s/%s/%s/", client.Region, p.clusterName, object.UID)
}

// deleteUnused deletes the profiles made for a class that no class or claim uses, apart from the one to keep.
func (p profiles) deleteUnused(ctx context.Context, client *api.Client, object *awsv1.EC2NodeClass, keep string) error {
	used := sets.New(keep)
	for _, class := range p.kube.Classes() {
		if class.UID != object.UID || class.DeletionTimestamp == nil {
			used.Insert(class.Status.InstanceProfile, class.Spec.InstanceProfile)
		}
	}
	for _, claim := range p.kube.Claims() {
		name, annotated := claim.Annotations[awsv1.AnnotationInstanceProfileName]
		if !annotated && claim.Spec.NodeClassRef.Name == object.Name {
			return nil // Its instance may have any of them.
		}
		used.Insert(name)
	}
	existing, err := client.Profiles(ctx, p.path(client, object))
	if api.Classify(err).Kind == api.AccessDenied {
		// Roles made for Karpenter before 1.7 may not list profiles. Then only the latest can be found.
		err = nil
	}
	if latest := object.Status.InstanceProfile; object.Spec.Role != "" && p.isGenerated(latest) {
		existing = append(existing, api.Profile{Name: latest})
	}
	errs := []error{err}
	for _, profile := range existing {
		if !used.Has(profile.Name) {
			errs = append(errs, client.DeleteProfile(ctx, profile))
		}
	}
	return errors.Join(errs...)
}
