package launch

import (
	"os"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
)

func FuzzLaunchRecord(f *testing.F) {
	content, err := os.ReadFile("testdata/records.txt")
	if err != nil {
		f.Fatal(err)
	}
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
		stored, _, _ := strings.Cut(paragraph, "\n")
		f.Add(stored)
	}
	f.Add(`{"version":1,"token":"t","members":["a"],"fleet":{"count":1}}`)
	claimWith := func(text string) *karpv1.NodeClaim {
		return &karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "the-claim", Annotations: map[string]string{Annotation: text}}}
	}
	client, recorder := offlineClient(f)
	f.Fuzz(func(t *testing.T, text string) {
		r, err := readRecord(claimWith(text))
		if err != nil {
			if r != nil || !strings.Contains(err.Error(), "the-claim: annotation "+Annotation) {
				t.Fatalf("got %v with the error %v", r, err)
			}
			return
		}
		if len(r.Members) == 0 {
			return
		}
		// A successor repeats the call, and may have to write the record on other members first.
		recorder.form = nil
		if _, err := r.createFleet(t.Context(), client); recorder.form.Get("ClientToken") != r.Token {
			t.Fatalf("the call has the token %q, and ends with %v", recorder.form.Get("ClientToken"), err)
		}
		if again, err := readRecord(claimWith(digest.JSON(r))); err != nil || digest.JSON(again) != digest.JSON(r) {
			t.Fatalf("%s comes back as %s, %v", digest.JSON(r), digest.JSON(again), err)
		}
	})
}
