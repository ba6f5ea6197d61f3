package app

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
)

const planManifests = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: general}
spec:
  template:
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: default}
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [c6i.xlarge, m6i.xlarge]}
      - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 2
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web, resources: {limits: {cpu: 1500m}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: giant}
spec: {containers: [{name: giant, image: giant, resources: {requests: {cpu: 9}}}]}
---
{apiVersion: v1, kind: Service, metadata: {name: web}}
`

// Programs read this: a field may be added, but none may change.
const planJSON = `{"hourlyCost":0.17,"nodes":[{"allocatable":{"cpu":"3920m","memory":"6584Mi","pods":"58"},"capacityType":"on-demand","instanceType":"c6i.xlarge","instanceTypes":["c6i.xlarge","m6i.xlarge"],` +
	`"name":"general-0","nodePool":"general","pods":["shop/web-0","shop/web-1"],"price":0.17,"requested":{"cpu":"3","memory":"0","pods":"2"},"zone":"us-east-1a",` +
	`"zones":["us-east-1a","us-east-1b","us-east-1c"]}],"pools":[{"allocatable":{"cpu":"3920m","memory":"6584Mi","pods":"58"},"hourlyCost":0.17,` +
	`"nodePool":"general","nodes":1,"pods":2,"requested":{"cpu":"3","memory":"0","pods":"2"}}],"solveCPUSeconds":0,"solveSeconds":0,"unplaced":[{"pod":"default/giant",` +
	`"reason":"NodePool general: the pod needs 9 cpu, and the nearest type, c6i.xlarge, has 3920m after DaemonSets"}]}`

func planFor(t *testing.T, input string, args ...string) (out, notes string, err error) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command := newPlanCommand()
	command.SetIn(strings.NewReader(input))
	command.SetOut(&stdout)
	command.SetErr(&stderr)
	command.SetArgs(append([]string{}, args...))
	err = command.ExecuteContext(t.Context())
	return stdout.String(), stderr.String(), err
}

func TestPlanForPrograms(t *testing.T) {
	for _, format := range []string{"json", "yaml"} {
		out, _, err := planFor(t, planManifests, "-f", "-", "-o", format)
		if err != nil {
			t.Fatal(err)
		}
		compact, err := yaml.YAMLToJSON([]byte(out))
		if err != nil || json.Valid([]byte(out)) != (format == "json") {
			t.Fatalf("not %s (%v): %s", format, err, out)
		}
		if got := regexp.MustCompile(`(Seconds"):[^,]+`).ReplaceAllString(string(compact), "$1:0"); got != planJSON {
			t.Errorf("%s:\n got %s\nwant %s", format, got, planJSON)
		}
	}
}

func TestPlanForPeople(t *testing.T) {
	out, notes, err := planFor(t, planManifests, "-f", "-")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{"c6i.xlarge", "2: shop/web-0 and 1 like it", "1 node for 2 pods: $0.1700 an hour", "default/giant: NodePool general"} {
		if !strings.Contains(out, want) {
			t.Errorf("the table lacks %q:\n%s", want, out)
		}
	}
	for _, want := range []string{"Service", "EC2NodeClass default is not in the input"} {
		if !strings.Contains(notes, want) {
			t.Errorf("the notes lack %q:\n%s", want, notes)
		}
	}
}

func TestPlanRefusals(t *testing.T) {
	broken := strings.Replace(planManifests, "replicas: 2", "replicas: -2", 1)
	for args, want := range map[string]string{
		"":                                "-f: name at least one",
		"-f - -o xml":                     `--output: "xml" is not one of`,
		"-f - --preference-policy ignore": `"ignore" for "--preference-policy" flag: must be Respect or Ignore`,
		"-f - -n Shop":                    `--namespace: "Shop" is not`,
		"-f missing.yaml":                 "missing.yaml",
		"-f -":                            "Deployment shop/web: spec.replicas",
	} {
		if out, _, err := planFor(t, broken, strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) || out != "" {
			t.Errorf("plan %s: got %v and %q, want %s", args, err, out, want)
		}
	}
}

func TestFilesCountInTheOrderOfTheCommandLine(t *testing.T) {
	t.Chdir(t.TempDir())
	for name, replicas := range map[string]string{"a": "1", "b": "2", "c": "3"} {
		if err := os.WriteFile(name, []byte(strings.Replace(planManifests, "replicas: 2", "replicas: "+replicas, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for args, want := range map[string]string{"-f a b -f c": "for 3 pods", "-f a -f c b": "for 2 pods", "-f a b -o table -f a c -f b": "for 2 pods"} {
		if out, _, err := planFor(t, "", strings.Fields(args)...); err != nil || !strings.Contains(out, want) {
			t.Errorf("plan %s: got %v and %q, want %s", args, err, out, want)
		}
	}
	// The first file that is missing is the one to be named.
	for _, command := range []string{"check", "explain savings"} {
		cmd := NewCommand()
		cmd.SetArgs(strings.Fields(command + " -f a first -f second"))
		if err := cmd.ExecuteContext(t.Context()); err == nil || !strings.HasPrefix(err.Error(), "first: ") {
			t.Errorf("%s: got %v", command, err)
		}
	}
}

func TestPlanTakesANamespaceForObjectsThatStateNone(t *testing.T) {
	const api = `
---
{apiVersion: v1, kind: Pod, metadata: {name: api, %s}, spec: {containers: [{name: api, image: api}]}}`
	input := planManifests + fmt.Sprintf(api+api+api, "namespace: shop, uid: a", "namespace: staging, uid: b", "")
	const note = "/api: states no namespace, so it is counted beside the exported one in shop"
	for args, c := range map[string]struct {
		pods  string
		noted bool
	}{
		"":          {"for 5 pods", true},
		"-n shop":   {"for 4 pods", false},
		"-n stagin": {"for 5 pods", true},
	} {
		out, notes, err := planFor(t, input, strings.Fields("-f - "+args)...)
		if err != nil || !strings.Contains(out, c.pods) || strings.Contains(notes, note) != c.noted {
			t.Errorf("plan %s: got %v, %q and %q, want %+v", args, err, out, notes, c)
		}
	}
}

func TestPlanPlacesPodsWhoseClassProvisionsImmediately(t *testing.T) {
	const storage = `
---
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: efs}, %s}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data, namespace: shop},
 spec: {accessModes: [ReadWriteMany], storageClassName: efs, resources: {requests: {storage: 5Gi}}, %s}}`
	const efs = "provisioner: efs.csi.aws.com"
	mounting := strings.Replace(planManifests, "spec: {containers: [{name: web", "spec: {volumes: [{name: d, persistentVolumeClaim: {claimName: data}}], containers: [{name: web", 1)
	for _, c := range []struct{ class, claim, zones, note string }{
		{efs, "", "us-east-1a us-east-1b us-east-1c", "does not know its zone"},
		{efs + ", allowedTopologies: [{matchLabelExpressions: [{key: topology.kubernetes.io/zone, values: [us-east-1b]}]}]", "", "us-east-1b", "does not know its zone"},
		{"provisioner: kubernetes.io/no-provisioner", "", "", "cannot be placed"},
		{efs, "selector: {matchLabels: {a: b}}", "", "cannot be placed"},
	} {
		out, notes, err := planFor(t, mounting+fmt.Sprintf(storage, c.class, c.claim), "-f", "-", "-o", "json")
		var plan report.Plan
		if err := errors.Join(err, json.Unmarshal([]byte(out), &plan)); err != nil {
			t.Fatal(err)
		}
		var zones []string
		for _, node := range plan.Nodes {
			zones = append(zones, node.Zones...)
		}
		if strings.Join(zones, " ") != c.zones || !strings.Contains(notes, c.note) {
			t.Errorf("%+v: got %q and %q", c, zones, notes)
		}
	}
}
