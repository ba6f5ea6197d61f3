package launch

import (
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"

	sdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
)

// formRecorder keeps the parameters of a request, and sends nothing.
type formRecorder struct{ form url.Values }

func (f *formRecorder) Do(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	if err == nil {
		f.form, err = url.ParseQuery(string(body))
	}
	return nil, errors.Join(err, errors.New("not sent"))
}

func offlineClient(tb testing.TB) (*api.Client, *formRecorder) {
	tb.Helper()
	recorder := &formRecorder{}
	client, err := api.Connect(tb.Context(), sdk.Config{Region: "us-east-1", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: recorder,
		Credentials: credentials.NewStaticCredentialsProvider("simulated", "simulated", "")})
	if err != nil {
		tb.Fatal(err)
	}
	return client, recorder
}

// EC2 refuses a token that comes with other parameters, so an upgrade during a launch must repeat the very call.
func TestAStoredRecordGivesTheSameCall(t *testing.T) {
	content, err := os.ReadFile("testdata/records.txt")
	if err != nil {
		t.Fatal(err)
	}
	client, recorder := offlineClient(t)
	for paragraph := range strings.SplitSeq(strings.TrimSpace(string(content)), "\n\n") {
		stored, want, _ := strings.Cut(paragraph, "\n")
		claim := &karpv1.NodeClaim{}
		claim.Annotations = map[string]string{"karpenter-scheduler/launch": stored}
		r, err := readRecord(claim)
		if err != nil || digest.JSON(r) != stored {
			t.Fatalf("%s reads as %s, %v", stored, digest.JSON(r), err)
		}
		recorder.form = nil
		_, err = r.createFleet(t.Context(), client)
		var call []string
		for _, name := range slices.Sorted(maps.Keys(recorder.form)) {
			call = append(call, name+"="+recorder.form.Get(name))
		}
		if got := strings.Join(call, "\n"); len(call) == 0 || got != want {
			t.Errorf("the call (%v) for\n%s\n%s", err, stored, got)
		}
	}
}

// A later release must read what this one wrote.
func TestTheRecordsFormat(t *testing.T) {
	const text = `{"version":1,"token":"T","time":"2026-01-02T03:04:05Z","members":["cf2da07d26bc"],` +
		`"fleet":{"count":1,"capacityType":"reserved","reservation":"cr-1","dedicated":true,"group":"pg-1","partition":2,"market":"capacity-block","context":"c",` +
		`"subnets":[{"id":"subnet-1","zone":"a","zoneID":"az1"}],"templates":[{"name":"n","image":"ami-1","types":["m5.large"],"absent":{"m5.large":["b"]}}]},` +
		`"tags":{"k":"v"},"efa":true,"annotations":{"a":"b"}}`
	claim := &karpv1.NodeClaim{}
	claim.Name, claim.UID, claim.Annotations = "general-1", "uid", map[string]string{"karpenter-scheduler/launch": text}
	r, err := readRecord(claim)
	if err != nil || digest.JSON(r) != text || r.Fleet.Market != api.CapacityBlock || r.Members[0] != claimIDOf(claim) {
		t.Errorf("member %s read %s, %v", claimIDOf(claim), digest.JSON(r), err)
	}
}

func TestAShortenedRecordIsStillRead(t *testing.T) {
	claim := &karpv1.NodeClaim{}
	claim.Annotations = map[string]string{"karpenter-scheduler/launch": `{"version":1,"token":"T"}`}
	if r, err := readRecord(claim); err != nil || r.Token != "T" {
		t.Errorf("the record reads %+v, %v", r, err)
	}
}
