package reconcile

import "sync"

// Mutex is for a lock that is held across a request to a server. Those who wait get it in the order in which they came.
// They wait on a channel, so that virtual time passes meanwhile, which it does not for a sync.Mutex. The zero value is unlocked.
type Mutex struct {
	once sync.Once
	held chan struct{}
}

// Lock waits for the lock.
func (m *Mutex) Lock() {
	m.once.Do(func() { m.held = make(chan struct{}, 1) })
	m.held <- struct{}{}
}

// Unlock frees it. Any goroutine may.
func (m *Mutex) Unlock() { <-m.held }
