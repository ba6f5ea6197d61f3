package launch

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/api"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/cloud/aws/nodeclass"
	"github.com/karpenter-scheduler/karpenter-scheduler/pkg/reconcile"
)

// templateIdleTime is how long an unused launch template is kept. It exceeds the time for which a claim keeps trying to launch.
const templateIdleTime = 10 * time.Minute

// Templates creates launch templates when they are needed, and deletes them when they are not. It is
// safe for concurrent use. A launch whose template is deleted under it just creates it again.
type Templates struct {
	clusterName                  string
	createLimiter, deleteLimiter *rate.Limiter
	// creating lets one caller create a template while the others that need it wait.
	creating singleflight.Group

	// mu guards existing. No other lock is taken while it is held.
	mu sync.Mutex
	// existing has the templates that are known to exist, by name.
	existing map[string]templateUse
}

type templateUse struct {
	class    string
	lastUsed time.Time
}

// NewTemplates does no I/O.
func NewTemplates(clusterName string) *Templates {
	return &Templates{
		clusterName: clusterName, existing: map[string]templateUse{},
		createLimiter: rate.NewLimiter(5, 40), deleteLimiter: rate.NewLimiter(5, 40),
	}
}

// CheckUserData implements nodeclass.Templates.
func (*Templates) CheckUserData(class *nodeclass.Resolved) error {
	_, err := renderTemplate(class, dryRunNode(class), &class.InstanceTypes[0])
	return err
}

// DeleteAllOf implements nodeclass.Templates.
func (t *Templates) DeleteAllOf(ctx context.Context, client *api.Client, class string) error {
	return t.deleteWhere(ctx, client, func(use templateUse) bool { return use.class == class })
}

// DeleteIdle deletes the cluster's templates that no launch has used lately.
func (t *Templates) DeleteIdle(ctx context.Context, client *api.Client) error {
	return t.deleteWhere(ctx, client, func(use templateUse) bool { return time.Since(use.lastUsed) >= templateIdleTime })
}

// ensureAll creates, in parallel, those of a class's templates that are not known to exist.
func (t *Templates) ensureAll(ctx context.Context, client *api.Client, class string, contents map[string]api.Template) error {
	var group errgroup.Group
	for name, content := range contents {
		group.Go(func() error {
			return reconcile.Safely(func() error { return t.ensure(ctx, client, class, name, content) })
		})
	}
	return group.Wait()
}

func (t *Templates) ensure(ctx context.Context, client *api.Client, class, name string, content api.Template) error {
	_, err, _ := t.creating.Do(name, func() (any, error) {
		if t.markUsed(name) {
			return nil, nil
		}
		if err := t.createLimiter.Wait(ctx); err != nil {
			return nil, err
		}
		if err := client.CreateTemplate(ctx, name, content); err != nil {
			return nil, err
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.existing[name] = templateUse{class, time.Now()}
		return nil, nil
	})
	return err
}

// markUsed reports false if the template is not known to exist.
func (t *Templates) markUsed(name string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	use, exists := t.existing[name]
	if exists {
		t.existing[name] = templateUse{use.class, time.Now()}
	}
	return exists
}

// forget makes the next launch that needs a template create it.
func (t *Templates) forget(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.existing, name)
}

// deleteWhere lists the cluster's templates, and deletes the unwanted. One that another process made
// counts as used at the time when it is first listed.
func (t *Templates) deleteWhere(ctx context.Context, client *api.Client, unwanted func(templateUse) bool) error {
	listed, err := client.Templates(ctx, t.clusterName)
	if err != nil {
		return err
	}
	var names []string
	t.mu.Lock()
	for name, class := range listed {
		if _, known := t.existing[name]; !known {
			t.existing[name] = templateUse{class, time.Now()}
		}
	}
	for name, use := range t.existing {
		if unwanted(use) {
			names = append(names, name)
		}
	}
	t.mu.Unlock()

	var errs []error
	for _, name := range names {
		if err := t.deleteLimiter.Wait(ctx); err != nil {
			return err
		}
		if err := client.DeleteTemplate(ctx, name); err != nil {
			errs = append(errs, err)
		} else {
			t.forget(name)
		}
	}
	return errors.Join(errs...)
}
