package main

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	karpv1 "github.com/karpenter-scheduler/karpenter-scheduler/pkg/apis/karpenter/v1"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/awssim"
	"github.com/karpenter-scheduler/karpenter-scheduler/test/sandbox/safety"
)

const (
	namespace     = metav1.NamespaceDefault
	startPatience = 5 * time.Minute
	// emptySlack is how long room is kept for the next rollout. It also lets faults spoil several removals of one node in
	// a row, each followed by a longer backoff.
	emptySlack = 5 * time.Minute
	tellEvery  = time.Minute
)

//go:embed *.yaml.tmpl
var templateFiles embed.FS

var templates = template.Must(template.ParseFS(templateFiles, "*.yaml.tmpl"))

// cluster is a sandbox under the safety watcher, with a hand on the product's requests.
type cluster struct {
	*sandbox.Sandbox
	pace
	product    product
	wire       *wire
	watcher    *safety.Watcher
	say        sayer
	departures departures
	rollouts   rolloutWatcher
}

func startCluster(ctx context.Context, at place, options sandbox.ProductOptions, say sayer) (*cluster, error) {
	ctx, cancel := context.WithTimeout(ctx, startPatience)
	defer cancel()
	// The logs are searched for panics, so none may be left from an earlier run.
	stale, _ := filepath.Glob(sandbox.Dir(at.dir).Log(sandbox.ProductName + "-*")) // The pattern is well formed.
	for _, log := range stale {
		if err := os.Remove(log); err != nil {
			return nil, err
		}
	}
	c := &cluster{pace: livePace, wire: &wire{}, say: say}
	var err error
	c.Sandbox, err = sandbox.Start(ctx, sandbox.Options{
		Dir: at.dir, SandboxBinary: filepath.Join(at.bin, "sandbox"), ProductBinary: filepath.Join(at.bin, sandbox.ProductName),
		Behaviour: c.healthy, Product: options, BeforeAPI: c.wire.toAPI, BeforeAWS: c.wire.toAWS,
	})
	if err != nil {
		return nil, err
	}
	c.product = replicas{c.Sandbox}
	if c.watcher, err = safety.Watch(ctx, c.Sandbox); err == nil {
		err = c.prepare(ctx)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

func (c *cluster) prepare(ctx context.Context) error {
	c.watcher.SetEmptySlack(emptySlack)
	return errors.Join(c.watchDepartures(), c.watchRollouts(ctx), c.apply(ctx, "class.yaml.tmpl", nil))
}

func (c *cluster) apply(ctx context.Context, name string, values any) error {
	var manifest bytes.Buffer
	if err := templates.ExecuteTemplate(&manifest, name, values); err != nil {
		return err
	}
	_, err := c.Apply(ctx, namespace, manifest.Bytes())
	return err
}

// look reads the cluster from the API server, since a cache may lag.
func (c *cluster) look(ctx context.Context) (state, error) {
	all := metav1.ListOptions{}
	deployments, errDeployments := c.Kube.AppsV1().Deployments(namespace).List(ctx, all)
	sets, errSets := c.Kube.AppsV1().StatefulSets(namespace).List(ctx, all)
	pods, errPods := c.Kube.CoreV1().Pods(namespace).List(ctx, all)
	nodes, errNodes := c.Kube.CoreV1().Nodes().List(ctx, all)
	pools, errPools := c.Karpenter.KarpenterV1().NodePools().List(ctx, all)
	claims, errClaims := c.Karpenter.KarpenterV1().NodeClaims().List(ctx, all)
	requests, errRequests := c.Karpenter.AutoscalingV1().ProvisioningRequests(namespace).List(ctx, all)
	if err := errors.Join(errDeployments, errSets, errPods, errNodes, errPools, errClaims, errRequests); err != nil {
		return state{}, err
	}
	s := state{pods: pods.Items, nodes: nodes.Items, pools: pools.Items, claims: claims.Items, requests: requests.Items,
		volumeZones: c.volumeZones(), departures: c.departures.list()}
	for _, d := range deployments.Items {
		s.workloads = append(s.workloads, workload{d.Name, int(*d.Spec.Replicas), d.Annotations[annotationUnplaceable] != "true"})
	}
	for _, set := range sets.Items {
		s.workloads = append(s.workloads, workload{set.Name, int(*set.Spec.Replicas), true})
	}
	s.instances = slices.DeleteFunc(c.Launches(), func(i sandbox.Instance) bool { return i.State == awssim.Terminated })
	return s, nil
}

func (c *cluster) cachedClaims() []*karpv1.NodeClaim {
	claims, _ := c.KarpenterInformers.Karpenter().V1().NodeClaims().Lister().List(labels.Everything()) // Listers return no errors.
	return claims
}

// awaitRest waits until, under a leader, nothing has been amiss, and the product has written nothing, for the length of the calm.
func (c *cluster) awaitRest(ctx context.Context, calm time.Duration, amiss func(state) []string) error {
	began := time.Now()
	for troubled, told := began, began; reconcile.Sleep(ctx, c.lookEvery); {
		if err := errors.Join(c.Err(), c.breaches()); err != nil {
			return err
		}
		s, err := c.look(ctx)
		found := amiss(s)
		if err != nil {
			found = []string{err.Error()}
		} else if len(found) == 0 && c.product.leader(ctx) == nil {
			found = []string{"no replica leads"}
		}
		if len(found) > 0 {
			troubled = time.Now()
		}
		if len(found) > 0 && time.Since(told) > tellEvery {
			c.say("Not at rest yet: %s", strings.Join(found[:min(len(found), 3)], "; "))
			told = time.Now()
		}
		write, wrote := c.wire.lastWrite()
		if len(found) == 0 && time.Since(troubled) >= calm && time.Since(wrote) >= calm {
			return c.panics()
		}
		if time.Since(began) > c.restPatience {
			return fmt.Errorf("no rest within %s; the last write, %s ago, was %q\n  %s",
				c.restPatience, time.Since(wrote).Round(time.Second), write, strings.Join(found, "\n  "))
		}
	}
	return ctx.Err()
}

// breaches reports what must never happen, at rest or not.
func (c *cluster) breaches() error {
	violations := c.watcher.Take(func(string) bool { return true })
	return errors.Join(breachesAmong(violations, c.Kubelets.Rejections(), c.product.exits()), c.rollouts.err())
}

func (c *cluster) panics() error {
	for _, path := range c.product.logs() {
		log, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if line := firstPanic(string(log)); line != "" {
			return fmt.Errorf("%s has a panic: %s", path, line)
		}
	}
	return nil
}
