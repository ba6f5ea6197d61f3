package app

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/launch"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/gang"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering/overlay"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/planner/consolidate"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/report"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/slot"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spend"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/spotshare"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/surge"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/workload"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin"
	"github.com/karpenter-scheduler/karpenter-scheduler/plugin/scheduler"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/check"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/disruption"
	"github.com/karpenter-scheduler/karpenter-scheduler/provisioner/state"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/reference"
)

const (
	repository = "../../../"
	promised   = repository + "test/reference/promised/"
)

func TestReferenceOfPromisedFlags(t *testing.T) {
	s := newSettings()
	var names []string
	for _, flag := range s.envFlags {
		names = append(names, "--"+flag.Name)
	}
	for gate := range s.gates.enabled {
		names = append(names, "--feature-gates "+gate)
	}
	var visit func(path string, parent *cobra.Command)
	visit = func(path string, parent *cobra.Command) {
		for _, cmd := range parent.Commands() {
			name := path + cmd.Name()
			names = append(names, name)
			cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
				if names = append(names, name+" --"+flag.Name); flag.Shorthand != "" {
					names = append(names, name+" -"+flag.Shorthand)
				}
			})
			visit(name+" ", cmd)
		}
	}
	visit("", NewCommand())
	reference.Promise(t, promised+"flags.txt", names)
}

func TestReferenceOfPromisedChartValues(t *testing.T) {
	// The keys within these are Kubernetes' or the user's.
	passedOn := regexp.MustCompile(`^(affinity|nodeSelector|podSecurityContext|strategy|dashboards\.labels)$`)
	var names []string
	var visit func(prefix string, values map[string]any)
	visit = func(prefix string, values map[string]any) {
		for key, value := range values {
			names = append(names, prefix+key)
			if nested, is := value.(map[string]any); is && !passedOn.MatchString(prefix+key) {
				visit(prefix+key+".", nested)
			}
		}
	}
	var values map[string]any
	if err := yaml.Unmarshal(must(os.ReadFile(repository+"manifests/chart/values.yaml")), &values); err != nil {
		t.Fatal(err)
	}
	visit("", values)
	reference.Promise(t, promised+"chart.txt", names)
}

// jsonFields lists the path and kind of each value in a type's JSON.
func jsonFields(path string, of reflect.Type) (fields []string) {
	if _, encodesItself := of.MethodByName("MarshalJSON"); encodesItself {
		return []string{path + " string"}
	}
	switch of.Kind() {
	case reflect.Pointer:
		return jsonFields(path, of.Elem())
	case reflect.Slice:
		return jsonFields(path+"[]", of.Elem())
	case reflect.Map:
		return jsonFields(path+".*", of.Elem())
	case reflect.Struct:
		for field := range of.Fields() {
			switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
			case field.Anonymous && name == "":
				fields = append(fields, jsonFields(path, field.Type)...)
			case field.IsExported() && name != "-":
				fields = append(fields, jsonFields(path+"."+cmp.Or(name, field.Name), field.Type)...)
			}
		}
		return fields
	default:
		return []string{path + " " + of.Kind().String()}
	}
}

// constantsOf reads the source, since reflection cannot list a type's constants.
func constantsOf[T ~string]() (values []string) {
	of := reflect.TypeFor[T]()
	declared := regexp.MustCompile(`\w+ +` + of.Name() + ` = "(.+)"`)
	folder := strings.TrimPrefix(of.PkgPath(), "github.com/karpenter-scheduler/karpenter-scheduler/")
	for _, file := range must(filepath.Glob(repository + folder + "/*.go")) {
		for _, match := range declared.FindAllSubmatch(must(os.ReadFile(file)), -1) {
			values = append(values, fmt.Sprintf("value of %s: %s", of.Name(), match[1]))
		}
	}
	return values
}

func TestReferenceOfPromisedJSON(t *testing.T) {
	reference.Promise(t, promised+"json.txt", slices.Concat(
		jsonFields("plan ", reflect.TypeFor[report.Plan]()),
		jsonFields("catalog ", reflect.TypeFor[offering.Catalog]()),
		jsonFields("explain pod ", reflect.TypeFor[report.Pod]()),
		jsonFields("explain node ", reflect.TypeFor[report.Node]()),
		jsonFields("explain nodes ", reflect.TypeFor[report.Nodes]()),
		jsonFields("explain savings ", reflect.TypeFor[report.Savings]()),
		jsonFields("check ", reflect.TypeFor[check.Report]()), constantsOf[check.Status](), constantsOf[check.ID](),
		constantsOf[report.WarningKind](), constantsOf[report.PodState](), constantsOf[report.PriceSource](), constantsOf[consolidate.Cause](), constantsOf[workload.Cause](), constantsOf[overlay.State](), constantsOf[offering.CapacityType](),
	))
}

// The form of each value is pinned beside the code that writes it.
func TestReferenceOfPromisedNames(t *testing.T) {
	names := []string{
		"scheduler and lease " + scheduler.SchedulerName,
		"plugin " + plugin.Name,
		"holder of Karpenter's lease " + leaseHolder(cache.NewObjectName("NAMESPACE", "LEASE")),
	}
	page := string(must(os.ReadFile(repository + "docs/architecture.md")))
	stored := func(kind, name string) {
		if names = append(names, kind+" "+name); !strings.Contains(page, "`"+strings.TrimPrefix(name, provisioner.AnnotationPrefix)+"`") {
			t.Errorf("docs/architecture.md does not list the %s %s", kind, name)
		}
	}
	for _, key := range []string{
		slot.Annotation, slot.HeadroomAnnotation, state.AnnotationPurchase, launch.Annotation, cluster.AnnotationMove, provisioner.AnnotationLaunches,
		surge.Annotation, surge.AnnotationReleased, spotshare.Annotation, karpv1.AnnotationDefaultSpread, consolidate.AnnotationDeletionCost,
		workload.Annotation, provisioner.AnnotationInterruption, provisioner.AnnotationStatusCheck, state.AnnotationOverLimit,
		spend.AnnotationBoughtFor, nodeclass.AnnotationAddedHash, cluster.AnnotationGang, slot.GangAnnotation, gang.AnnotationSingleZone,
		provisioner.AnnotationReboots, cluster.AnnotationMaintenance, disruption.AnnotationTerminatedFirst,
	} {
		stored("annotation", key)
	}
	for _, taint := range []corev1.Taint{slot.TaintReserved, slot.TaintExclusive, consolidate.TaintConsolidating, cluster.TaintSurging} {
		stored("taint", taint.ToString())
	}
	reference.Promise(t, promised+"names.txt", names)
}
