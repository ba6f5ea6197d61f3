package check

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/takeover"
)

// clockSkew is how far the user's clock may be ahead of that of a lease's holder.
const clockSkew = 30 * time.Second

// Installations are the controllers in a cluster. Either may be nil.
type Installations struct{ Ours, Karpenter *Installation }

// Installation is the Deployment of a controller.
type Installation struct {
	*appsv1.Deployment

	// Settings come from its arguments and its environment, by the names of flags, such as cluster-name.
	Settings map[string]string
	// Indirect is whether a ConfigMap or a Secret may hold further settings.
	Indirect bool
}

// NewInstallation reads the settings of the controller's container.
func NewInstallation(d *appsv1.Deployment) *Installation {
	in := &Installation{Deployment: d, Settings: map[string]string{}}
	var container corev1.Container
	for i, c := range d.Spec.Template.Spec.Containers {
		if i == 0 || c.Name == "controller" {
			container = c
		}
	}
	in.Indirect = len(container.EnvFrom) > 0
	for _, variable := range container.Env {
		if from := variable.ValueFrom; from == nil {
			in.Settings[strings.ToLower(strings.ReplaceAll(variable.Name, "_", "-"))] = variable.Value
		} else if (from.ConfigMapKeyRef != nil || from.SecretKeyRef != nil) && !strings.HasSuffix(variable.Name, "_KEY") && !strings.HasSuffix(variable.Name, "_KEY_ID") {
			in.Indirect = true
		}
	}
	for i, arg := range container.Args {
		flag, isFlag := strings.CutPrefix(arg, "-")
		name, value, hasValue := strings.Cut(strings.TrimPrefix(flag, "-"), "=")
		switch {
		case !isFlag:
		case hasValue:
			in.Settings[name] = value
		case i+1 < len(container.Args) && !strings.HasPrefix(container.Args[i+1], "-"):
			in.Settings[name] = container.Args[i+1]
		default:
			in.Settings[name] = "true"
		}
	}
	return in
}

// FindInstallations goes by what each chart sets whatever the release is called. Ours shares
// Karpenter's label app.kubernetes.io/name, so that label tells nothing.
func FindInstallations(deployments []appsv1.Deployment) (found Installations) {
	for i := range deployments {
		in := NewInstallation(&deployments[i])
		_, ours := in.Settings["provision-for-schedulers"]
		if _, karpenter := in.Settings["karpenter-service"]; ours || in.Name == "karpenter-scheduler" {
			found.Ours = cmp.Or(found.Ours, in)
		} else if karpenter {
			found.Karpenter = cmp.Or(found.Karpenter, in)
		}
	}
	return found
}

// ServiceAccount is that of its pods.
func (in *Installation) ServiceAccount() types.NamespacedName {
	return types.NamespacedName{Namespace: cmp.Or(in.Namespace, metav1.NamespaceSystem), Name: cmp.Or(in.Spec.Template.Spec.ServiceAccountName, "default")}
}

func (in *Installation) subject() string { return "Deployment " + in.Namespace + "/" + in.Name }

// gatesOn lists the gates that a value of --feature-gates or --aws-feature-gates turns on. A gate's last value counts.
func gatesOn(list string) map[string]bool {
	on := map[string]bool{}
	for pair := range strings.SplitSeq(list, ",") {
		if name, value, _ := strings.Cut(pair, "="); isTrue(value) {
			on[strings.TrimSpace(name)] = true
		} else {
			delete(on, strings.TrimSpace(name))
		}
	}
	return on
}

func isTrue(value string) bool {
	on, _ := strconv.ParseBool(strings.TrimSpace(value)) // What does not parse is not true.
	return on
}

// Provisions reports whether a process of ours holds and renews Karpenter's lease, as it does while it manages the nodes.
func Provisions(leases []coordinationv1.Lease, now time.Time) bool {
	for _, lease := range leases {
		spec := lease.Spec
		lasts := time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0))*time.Second + clockSkew
		if strings.HasPrefix(ptr.Deref(spec.HolderIdentity, ""), takeover.HolderPrefix) && spec.RenewTime != nil && now.Sub(spec.RenewTime.Time) < lasts {
			return true
		}
	}
	return false
}
