// Package interruption removes the nodes that the cloud is about to take away, or reports as broken.
// No budget applies, because they go in any case; their drain still respects what protects pods.
// A node that fails a status check may recover, so disruption.Breaker and the annotation do-not-repair can keep it.
// Maintenance that is more than an hour away only makes the node drift, and the latest word on its time counts (maintenance.go).
//
// # Messages
//
// Status checks, scheduled maintenance and capacity blocks are also polled every minute, with or without a queue.
//
// A notice is stored on the claim, also during a drain, so it outlasts a failover. Only a more urgent one replaces it.
// A message is deleted only once it has been acted on. Duplicate and reordered messages change nothing, and malformed
// and foreign ones are discarded. While a launch is under way, a message under a minute old about an unknown instance
// stays in the queue, since the instance may prove to be ours.
package interruption
