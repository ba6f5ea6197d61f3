package safety

import (
	"context"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
)

// ProductUser is the user whose requests are judged.
const ProductUser = "system:serviceaccount:" + metav1.NamespaceSystem + ":" + sandbox.ProductName

const webhookName = "safety.sandbox.karpenter-scheduler"

// worthJudging spares the API server a call for each routine write to a claim's status.
const worthJudging = `request.operation != 'UPDATE' ||
	object.?status.?capacity.orValue({}) != oldObject.?status.?capacity.orValue({}) ||
	object.?status.?conditions.orValue([]).exists(c, c.type == '` + karpv1.ConditionDisruptionReason + `')`

var judgedWrites = []registrationv1.RuleWithOperations{
	rule(registrationv1.Delete, "", "pods"),
	rule(registrationv1.Create, "", "pods/eviction"),
	rule(registrationv1.Create, karpv1.Group, "nodeclaims"),
	rule(registrationv1.Update, karpv1.Group, "nodeclaims/status"),
}

func rule(operation registrationv1.OperationType, group, resource string) registrationv1.RuleWithOperations {
	return registrationv1.RuleWithOperations{
		Operations: []registrationv1.OperationType{operation},
		Rule:       registrationv1.Rule{APIGroups: []string{group}, APIVersions: []string{"v1"}, Resources: []string{resource}},
	}
}

// Judges reports whether Review wants to see this operation on a resource, such as pods/eviction.
func Judges(operation admissionv1.Operation, resource string) bool {
	return slices.ContainsFunc(judgedWrites, func(r registrationv1.RuleWithOperations) bool {
		return string(r.Operations[0]) == string(operation) && r.Resources[0] == resource
	})
}

// Review judges a write of the product's that is about to take effect.
func (w *Watcher) Review(ctx context.Context, request *admissionv1.AdmissionRequest) {
	w.insist(ctx, func() error { return w.judge(ctx, request) })
}

// register installs the webhook, and waits until the API server calls it.
func (w *Watcher) register(ctx context.Context) error {
	var called atomic.Bool
	server := httptest.NewTLSServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		called.Store(true)
		w.serveReview(out, r)
	}))
	go func() {
		<-w.sandbox.Done()
		server.Close()
	}()
	_, err := w.sandbox.Kube.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &registrationv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: webhookName},
		Webhooks: []registrationv1.ValidatingWebhook{{
			Name: "watch." + webhookName,
			ClientConfig: registrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: append(slices.Clone(judgedWrites), rule(registrationv1.Create, "", "podtemplates")),
			MatchConditions: []registrationv1.MatchCondition{{
				Name: "product-or-probe", Expression: fmt.Sprintf("request.userInfo.username == %q || request.resource.resource == 'podtemplates'", ProductUser),
			}, {
				Name: "launch-or-disruption", Expression: worthJudging,
			}},
			SideEffects:             new(registrationv1.SideEffectClassNone),
			TimeoutSeconds:          new(int32(30)),
			AdmissionReviewVersions: []string{"v1"},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("registering the safety watcher: %w", err)
	}
	probe := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Name: "probe"}}
	probe.Template.Spec.Containers = []corev1.Container{{Name: "probe", Image: "pause"}}
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, func(ctx context.Context) (bool, error) {
		_, err := w.sandbox.Kube.CoreV1().PodTemplates(metav1.NamespaceDefault).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return called.Load(), err
	})
}

func (w *Watcher) serveReview(out http.ResponseWriter, r *http.Request) {
	var review admissionv1.AdmissionReview
	if err := json.NewDecoder(r.Body).Decode(&review); err != nil || review.Request == nil {
		http.Error(out, "not an AdmissionReview", http.StatusBadRequest)
		return
	}
	if request := review.Request; request.DryRun == nil || !*request.DryRun {
		w.Review(r.Context(), request)
	}
	review.Request, review.Response = nil, &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
	out.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(out).Encode(review)
}

func (w *Watcher) judge(ctx context.Context, request *admissionv1.AdmissionRequest) error {
	switch {
	case request.SubResource == "eviction":
		pod, err := w.sandbox.Kube.CoreV1().Pods(request.Namespace).Get(ctx, request.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return w.judgeRemoval(ctx, pod, evicted)
	case request.Resource.Resource == "pods":
		var pod corev1.Pod
		if err := json.Unmarshal(request.OldObject.Raw, &pod); err != nil {
			return err
		}
		return w.judgeRemoval(ctx, &pod, deleted)
	case request.Resource.Resource == "nodeclaims":
		return w.judgeClaim(ctx, request)
	default:
		return nil
	}
}

func (w *Watcher) judgeClaim(ctx context.Context, request *admissionv1.AdmissionRequest) error {
	var before, after karpv1.NodeClaim
	if err := json.Unmarshal(request.Object.Raw, &after); err != nil {
		return err
	}
	if request.Operation == admissionv1.Create {
		return w.judgeCreation(ctx, &after)
	}
	if err := json.Unmarshal(request.OldObject.Raw, &before); err != nil {
		return err
	}
	switch {
	case before.DeletionTimestamp != nil:
		return nil
	case voluntaryReason(&before) == "" && voluntaryReason(&after) != "":
		return w.judgeDisruption(ctx, &after)
	case len(before.Status.Capacity) == 0 && len(after.Status.Capacity) > 0:
		return w.judgeLaunch(ctx, &after)
	default:
		return nil
	}
}
