package plugin

// These end up in a pod's PodScheduled condition, and in its FailedScheduling events.
const (
	// Why no node was searched for.
	reasonNotServed  = "another scheduler holds the lease for this scheduler name"
	reasonAwaitsNode = "waiting for the node that was planned for the pod"
	reasonAwaitsGang = "waiting until the pod's whole gang has room"

	// Why Filter or Reserve rejected a node.
	reasonNodeLeaving   = "node(s) are being removed"
	reasonStarting      = "node(s) were not initialized yet"
	reasonHeld          = "node(s) held their room for other pods"
	reasonKeptForGang   = "node(s) were kept for a gang"
	reasonVolumes       = "node(s) held their volume attachments"
	reasonDevices       = "node(s) held their devices for other pods"
	reasonTainted       = "node(s) had untolerated taint(s)"
	reasonCapacityType  = "node(s) didn't have the capacity type that the pod's spot share lacks"
	reasonDenied        = "node(s) had a binding of such a pod denied by admission"
	reasonAsPlanned     = "node(s) were bought along with the pod's own, which is on its way"
	reasonNominated     = "node(s) held their room for a pod that another scheduler has nominated"
	reasonYielded       = "node(s) had room that another scheduler is about to give to its pod"
	reasonAntiAffinity  = "node(s) awaited pods that must be kept apart from this one"
	reasonPinnedReplica = "node(s) were in a zone that awaits a replica whose volume is there"

	// Why a pod was rejected while it waited at Permit.
	reasonGangIncomplete = "another member of the pod's gang has lost its node"

	// Why PostFilter did not let the pod preempt.
	reasonProvisionFirst         = "preemption: not while a node can be bought"
	reasonNoPreemptionAfterYield = "preemption: not while room is briefly kept for another pod"
)
