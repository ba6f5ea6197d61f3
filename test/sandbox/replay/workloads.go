package replay

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

// schedulerNameOf says where each kind of workload names its pods' scheduler. DaemonSets are left
// out, as they are by the admission policy that hands pods over in a real cluster.
var schedulerNameOf = map[string][]string{
	"Pod":                   {"spec", "schedulerName"},
	"Deployment":            {"spec", "template", "spec", "schedulerName"},
	"ReplicaSet":            {"spec", "template", "spec", "schedulerName"},
	"ReplicationController": {"spec", "template", "spec", "schedulerName"},
	"StatefulSet":           {"spec", "template", "spec", "schedulerName"},
	"Job":                   {"spec", "template", "spec", "schedulerName"},
	"CronJob":               {"spec", "jobTemplate", "spec", "template", "spec", "schedulerName"},
}

// HandOver has the pods of every workload but DaemonSets name the product as their scheduler.
func (s *Script) HandOver() error {
	var cluster bytes.Buffer
	err := eachDocument(s.Cluster, func(kind string, document []byte) (err error) {
		if field := schedulerNameOf[kind]; field != nil {
			document, err = withField(document, field, sandbox.ProductName)
		}
		fmt.Fprintf(&cluster, "---\n%s\n", bytes.TrimPrefix(document, []byte("---\n")))
		return err
	})
	if err != nil {
		return fmt.Errorf("%s: %w", ClusterFile, err)
	}
	s.Cluster = cluster.Bytes()
	return s.readWorkloads()
}

func withField(document []byte, field []string, value string) ([]byte, error) {
	var object unstructured.Unstructured
	if err := utilyaml.Unmarshal(document, &object.Object); err != nil {
		return nil, err
	}
	if err := unstructured.SetNestedField(object.Object, value, field...); err != nil {
		return nil, err
	}
	return yaml.Marshal(object.Object)
}

func (s *Script) readWorkloads() error {
	s.Deployments, s.CronJobs = map[string]*appsv1.Deployment{}, map[string]*batchv1.CronJob{}
	return eachDocument(s.Cluster, func(kind string, document []byte) error {
		switch kind {
		case "Deployment":
			return index(s.Deployments, document, &appsv1.Deployment{})
		case "CronJob":
			return index(s.CronJobs, document, &batchv1.CronJob{})
		default:
			return nil
		}
	})
}

func index[T metav1.Object](byName map[string]T, document []byte, object T) error {
	if err := yaml.Unmarshal(document, object); err != nil {
		return err
	}
	object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	byName[object.GetNamespace()+"/"+object.GetName()] = object
	return nil
}

func eachDocument(cluster []byte, visit func(kind string, document []byte) error) error {
	documents := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(cluster)))
	for number := 1; ; number++ {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var meta metav1.TypeMeta
		if err == nil {
			err = yaml.Unmarshal(document, &meta)
		}
		if err == nil {
			err = visit(meta.Kind, document)
		}
		if err != nil {
			return fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// InitialReplicas returns each Deployment's replicas before the first step.
func (s *Script) InitialReplicas() map[string]int32 {
	replicas := map[string]int32{}
	for name, deployment := range s.Deployments {
		replicas[name] = *cmp.Or(deployment.Spec.Replicas, new(int32(1)))
	}
	return replicas
}

// RunTime is how long each pod of a CronJob's Jobs runs before it succeeds.
func RunTime(cronJob *batchv1.CronJob) (time.Duration, error) {
	text := cronJob.Spec.JobTemplate.Spec.Template.Annotations[kubelet.RunFor]
	if text == "never" {
		return kubelet.Never, nil
	}
	duration, err := time.ParseDuration(text)
	if err != nil || duration < 0 {
		return 0, fmt.Errorf(`its pods' annotation %s is %q, and must be a duration such as "90s", or "never"`, kubelet.RunFor, text)
	}
	return duration, nil
}
