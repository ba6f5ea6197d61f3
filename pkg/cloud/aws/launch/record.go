package launch

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/internal/digest"
)

// Annotation records on a NodeClaim the fleet that it is to get its instance from.
const Annotation = "karpenter-scheduler/launch"

// A record whose fleet has a minimum is of minCountVersion, so that an earlier release does not repeat the call without it.
const recordVersion, minCountVersion = 1, 2

// claimID is a short hash that stands for a claim in a record.
type claimID string

func claimIDOf(claim *karpv1.NodeClaim) claimID {
	return claimID(digest.Of(claim.Name, string(claim.UID))[:12])
}

// addressHolder names, in the catalog, the claim's hold on a subnet's addresses.
func (id claimID) addressHolder() string { return string(id) + "/addresses" }

// reservationHolder names its hold on an instance of a capacity reservation.
func (id claimID) reservationHolder() string { return string(id) + "/reservation" }

// record is the value of the annotation. It is written on the claims that share a fleet, its members,
// before the fleet is requested. With it another process can repeat the very same call, which launches
// nothing twice, and give each member the same instance: the nth member gets the nth instance by ID.
// Each copy lists all members, so one copy is enough.
type record struct {
	Version int `json:"version"`
	// Token is the client token that makes the call idempotent.
	Token string `json:"token"`
	// Time orders the attempts of a claim, which joins a new one only when the last has given it nothing.
	Time    time.Time         `json:"time,omitzero"`
	Members []claimID         `json:"members,omitempty"`
	Fleet   *api.Fleet        `json:"fleet,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	// EFA says that the claims asked for Elastic Fabric Adapters.
	EFA bool `json:"efa,omitempty"`
	// Annotations are for the members that get an instance.
	Annotations map[string]string `json:"annotations,omitempty"`
}

func (r *record) className() string { return r.Tags[awsv1.TagEC2NodeClass] }

// createFleet makes the call that the record describes.
func (r *record) createFleet(ctx context.Context, client *api.Client) (api.FleetResult, error) {
	return client.CreateFleet(ctx, r.Token, r.Fleet, withToken(r.Tags, r.Token))
}

func withToken(tags map[string]string, token string) map[string]string {
	return labels.Merge(tags, labels.Set{api.TagLaunchToken: token})
}

// readRecord returns nil for a claim that has none.
func readRecord(claim *karpv1.NodeClaim) (*record, error) {
	text, found := claim.Annotations[Annotation]
	if !found {
		return nil, nil
	}
	var r record
	err := json.Unmarshal([]byte(text), &r)
	if err == nil {
		err = r.validate()
	}
	if err != nil {
		return nil, fmt.Errorf("NodeClaim %s: annotation %s: %w", claim.Name, Annotation, err)
	}
	return &r, nil
}

func (r *record) validate() error {
	switch {
	case r.Version != recordVersion && r.Version != minCountVersion:
		return fmt.Errorf("this release reads versions %d and %d, not %d", recordVersion, minCountVersion, r.Version)
	case len(r.Members) > 0 && (r.Token == "" || r.Fleet == nil || int(r.Fleet.Count) != len(r.Members) || len(r.Members) > maxFleetSize):
		return errors.New("its token, fleet and members do not agree")
	case (r.Version == minCountVersion) != (r.Fleet != nil && r.Fleet.MinCount != 0):
		return fmt.Errorf("its fleet must have a minimum if it is of version %d, and only then", minCountVersion)
	case r.Fleet == nil:
		return nil
	case len(r.Fleet.Pools()) == 0:
		return errors.New("its fleet has no instance type in any subnet")
	case len(r.Fleet.Priorities) > 0 && len(r.Fleet.Priorities) != len(r.Fleet.Pools()):
		return errors.New("its fleet's priorities and pools do not agree")
	}
	return nil
}

// ShortenRecord returns the annotation for a claim whose node has registered, which needs only the
// version and the token. It reports false if there is nothing to shorten.
func ShortenRecord(claim *karpv1.NodeClaim) (string, bool) {
	r, _ := readRecord(claim) // A record that cannot be read is left as it is.
	if r == nil || len(r.Members) == 0 {
		return "", false
	}
	return digest.JSON(record{Version: recordVersion, Token: r.Token}), true
}
