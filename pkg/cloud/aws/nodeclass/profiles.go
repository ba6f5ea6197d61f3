package nodeclass

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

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

// clusterPath is the IAM path under which the profiles of all the cluster's classes lie.
func (p profiles) clusterPath(client *api.Client) string {
	return fmt.Sprintf("/karpenter/%s/%s/", client.Region, p.clusterName)
}

// path is the IAM path under which all profiles of one class lie.
func (p profiles) path(client *api.Client, object *awsv1.EC2NodeClass) string {
	return p.clusterPath(client) + string(object.UID) + "/"
}

// checkListable fails if deleteUnused could not find a class's profile once the class is gone.
func (p profiles) checkListable(ctx context.Context, client *api.Client, object *awsv1.EC2NodeClass) error {
	if _, err := client.Profiles(ctx, p.clusterPath(client)); err != nil || object.Status.InstanceProfile == "" {
		return err
	}
	// Karpenter before 1.7 made its profiles without a path.
	profile, err := client.Profile(ctx, object.Status.InstanceProfile)
	if err == nil && p.isGenerated(profile.Name) && !strings.HasPrefix(profile.Path, p.clusterPath(client)) {
		return fmt.Errorf("the class stays until its NodeClaims are gone, since nothing else records instance profile %s", profile.Name)
	}
	return err
}

// deleteUnused deletes the profiles that no class or claim uses, apart from the one to keep. It looks at
// those made for this class, and those made for classes that are gone.
func (p profiles) deleteUnused(ctx context.Context, client *api.Client, object *awsv1.EC2NodeClass, keep string) error {
	// The listing comes before the classes are read, so that a new class's profile is never seen without the class.
	listed, err := client.Profiles(ctx, p.clusterPath(client))
	if api.Classify(err).Kind == api.AccessDenied {
		// Roles made for Karpenter before 1.7 may not list profiles. Then only the latest can be found.
		err = nil
	}
	used, classPaths := sets.New(keep), sets.New[string]()
	for _, class := range p.kube.Classes() {
		classPaths.Insert(p.path(client, class))
		if class.UID != object.UID || class.DeletionTimestamp == nil {
			used.Insert(class.Status.InstanceProfile, class.Spec.InstanceProfile)
		}
	}
	// The instance of a claim without the annotation may have any profile of its class, or of a class that is gone.
	allAnnotated := true
	for _, claim := range p.kube.Claims() {
		name, annotated := claim.Annotations[awsv1.AnnotationInstanceProfileName]
		if !annotated && claim.Spec.NodeClassRef.Name == object.Name {
			return nil
		}
		allAnnotated = allAnnotated && annotated
		used.Insert(name)
	}
	// A restore from backup gives every class a new UID, and may bring the claims back only after it.
	knowsAllClaims := time.Since(object.CreationTimestamp.Time) >= profileRefresh
	existing := slices.DeleteFunc(listed, func(profile api.Profile) bool {
		orphaned := knowsAllClaims && allAnnotated && !classPaths.Has(profile.Path) && p.isGenerated(profile.Name)
		return profile.Path != p.path(client, object) && !orphaned
	})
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
