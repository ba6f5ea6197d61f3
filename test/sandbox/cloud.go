package sandbox

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/component-base/version"

	awsv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/aws/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/sizing"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cluster"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/offering"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/bootstrap"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/controlplane"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/kubelet"
)

const (
	kubernetesVersion = version.DefaultKubeBinaryVersion
	shutdownTime      = 500 * time.Millisecond
)

// Instance is a simulated instance. Its JSON is what `sandbox instances` prints.
type Instance struct {
	ID           string                `json:"id"`
	Type         string                `json:"instanceType"`
	Zone         string                `json:"zone"`
	CapacityType offering.CapacityType `json:"capacityType"`
	// Price is in dollars an hour.
	Price float64 `json:"price"`

	// Pool and Class come from the instance's tags. NodeName is what its Node is or would be called.
	Pool     string       `json:"-"`
	Class    string       `json:"-"`
	NodeName string       `json:"-"`
	State    awssim.State `json:"-"`
	Launched time.Time    `json:"-"`
}

func (i Instance) String() string {
	return fmt.Sprintf("%s (%s, %s, %s, %s)", i.ID, i.Type, i.CapacityType, i.Zone, i.State)
}

func summarize(instances ...awssim.Instance) []Instance {
	summaries := make([]Instance, len(instances))
	for n, i := range instances {
		summaries[n] = Instance{
			ID: i.ID, Type: i.Type, Zone: i.Zone, CapacityType: i.CapacityType, Price: i.Price,
			Pool: i.Tags[awsv1.TagNodePool], Class: i.Tags[awsv1.TagEC2NodeClass],
			NodeName: i.PrivateDNSName, State: i.State, Launched: i.LaunchTime,
		}
	}
	return summaries
}

// Instances lists the pending and running instances, oldest first.
func (s *Sandbox) Instances() []Instance { return summarize(s.AWS.LiveInstances()...) }

// Launches lists every instance that was ever launched, oldest first.
func (s *Sandbox) Launches() []Instance { return summarize(s.AWS.Instances()...) }

// Interrupt sends a spot warning for a node's instance, which is reclaimed after the notice. It
// returns the instance's ID.
func (s *Sandbox) Interrupt(nodeName string, notice time.Duration) (string, error) {
	for _, instance := range s.Instances() {
		if instance.NodeName == nodeName {
			return instance.ID, s.AWS.Interrupt(instance.ID, notice)
		}
	}
	return "", fmt.Errorf("no live instance backs a node named %q; `kubectl get nodes` lists the names", nodeName)
}

// SellOut leaves EC2 without capacity for an instance type, in every zone.
func (s *Sandbox) SellOut(instanceType string) error {
	if err := s.checkType(instanceType); err != nil {
		return err
	}
	return s.AWS.SellOut(awssim.Pool{InstanceType: instanceType})
}

// Restock undoes SellOut.
func (s *Sandbox) Restock(instanceType string) error {
	if err := s.checkType(instanceType); err != nil {
		return err
	}
	s.AWS.Restock(awssim.Pool{InstanceType: instanceType})
	return nil
}

func (s *Sandbox) checkType(name string) error {
	if !slices.ContainsFunc(s.Catalog.InstanceTypes, func(t offering.InstanceType) bool { return t.Name == name }) {
		return fmt.Errorf("the catalogue has no instance type %q", name)
	}
	return nil
}

// BeforeTermination has a function called for each live instance that the product asks EC2 to
// terminate, before EC2 acts.
func (s *Sandbox) BeforeTermination(observe func(context.Context, Instance)) {
	s.beforeTermination.Store(&observe)
}

func (s *Sandbox) cluster() bootstrap.Cluster {
	eks := s.AWS.Cluster()
	return bootstrap.Cluster{Name: eks.Name, Endpoint: eks.Endpoint, CA: base64.StdEncoding.EncodeToString(eks.CA)}
}

func (s *Sandbox) awsConfig() awssim.Config {
	shutdown := shutdownTime
	if s.options.InstantShutdown {
		shutdown = 0
	}
	return awssim.Config{
		Catalog:      s.Catalog,
		ShutdownTime: shutdown,
		// What works here also works under the role of an existing Karpenter installation.
		KarpenterPolicy: true,
		ShippedPolicy:   true,
		Cluster: awssim.Cluster{
			Name: ClusterName, Version: kubernetesVersion, ServiceCIDR: controlplane.ServiceCIDR,
			Scoring: cluster.ResourceScoring{MostAllocated: s.options.MostAllocated},
		},
	}
}

func (s *Sandbox) startAWS(context.Context) (err error) {
	config := s.awsConfig()
	config.Cluster.Endpoint, config.Cluster.CA = s.ControlPlane.URL(), s.ControlPlane.CA()
	if s.AWS, err = awssim.Start(config); err != nil {
		return err
	}
	s.onClose(s.AWS.Close)
	go s.followInstances()
	s.awsURL, err = s.Serve(s.AWSHandler())
	return err
}

func (s *Sandbox) startAWSWithoutListener(context.Context) (err error) {
	if s.AWS, err = awssim.New(s.awsConfig()); err != nil {
		return err
	}
	s.onClose(s.AWS.Close)
	go s.followInstances()
	return nil
}

// AWSHandler answers the product's requests to AWS.
func (s *Sandbox) AWSHandler() http.Handler {
	if s.options.BeforeAWS == nil {
		return http.HandlerFunc(s.serveProduct)
	}
	return s.options.BeforeAWS(http.HandlerFunc(s.serveProduct))
}

// AWSEndpoint is where the product sends its requests to AWS.
func (s *Sandbox) AWSEndpoint() string { return s.awsURL }

func (s *Sandbox) awsEnvironment() []string {
	return append(s.AWS.Env(), "AWS_ENDPOINT_URL="+s.awsURL) // The last value of a name wins.
}

// serveProduct passes the product's requests to the simulator, and shows terminations to the observer first.
func (s *Sandbox) serveProduct(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	if observe := s.beforeTermination.Load(); observe != nil && bytes.Contains(body, []byte("Action=TerminateInstances")) {
		form, _ := url.ParseQuery(string(body)) // The simulator refuses what is malformed.
		for key := range form {
			instance, known := s.AWS.Instance(form.Get(key))
			if strings.HasPrefix(key, "InstanceId.") && known && instance.Live() && form.Get("DryRun") != "true" {
				(*observe)(r.Context(), summarize(instance)[0])
			}
		}
	}
	s.AWS.ServeHTTP(w, r)
}

// followInstances keeps a machine for each instance that is not terminated.
func (s *Sandbox) followInstances() {
	for instance := range s.AWS.Watch(s.life) {
		s.mu.Lock()
		if instance.State == awssim.Terminated {
			delete(s.machinesByID, instance.ID)
		} else {
			s.machinesByID[instance.ID] = machineOf(instance, s.Catalog.Region)
		}
		s.mu.Unlock()
	}
}

func (s *Sandbox) machines() []kubelet.Machine {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.machinesByID))
}

func machineOf(instance awssim.Instance, region string) kubelet.Machine {
	machine := kubelet.Machine{
		ID: instance.ID, Pool: instance.Tags[awsv1.TagNodePool], Type: sizing.Default().InstanceType(instance.Machine),
		Region: region, Zone: instance.Zone, ZoneID: instance.ZoneID, EFAs: instance.EFAs,
		Hostname: instance.PrivateDNSName, Address: instance.PrivateIP.String(),
		UserData: []byte(instance.UserData), Launched: instance.LaunchTime, Stopping: !instance.Live(), Reboots: instance.Reboots,
	}
	// The kubelet uses the root device, except that Bottlerocket has a data volume for it.
	for i, device := range instance.BlockDevices {
		if i == 0 || device.Name == "/dev/xvdb" && strings.Contains(instance.Image.Name, "bottlerocket") {
			machine.Disk = *resource.NewQuantity(int64(device.SizeGiB)<<30, resource.BinarySI)
		}
	}
	if instance.Image.Windows {
		machine.Type.Capacity = machine.Type.Capacity.DeepCopy()
		machine.Type.Capacity[awsv1.ResourcePrivateIPv4Address] = *resource.NewQuantity(instance.Machine.IPv4PerENI-1, resource.DecimalSI)
	}
	return machine
}
