// Package takeover keeps the provisioner and Karpenter from ever acting at once, by holding
// Karpenter's lease for as long as the provisioner runs.
//
//	awaiting_take_over --(--take-over)--> awaiting_lease --(it is free)--> active
//
// The lease is not taken from Karpenter while the cluster uses a feature whose gate is off here.
//
// All replicas hold the lease under one name, and none releases it. A new leader therefore goes on at
// once, and a Karpenter that stands by gets no turn in between. It also makes the lease the record
// of who acted last. client-go's leader election cannot be used: it knows one lease, and takes it whenever it is free.
//
// The lease is looked for in every namespace, and made in kube-system if there is none. If it cannot be renewed, or
// another holder appears, the provisioner stops and the process exits. It gives up its own lease first, so the exit
// status is 0. Until the state is active, no pool, class, claim or node is written, and AWS is not called.
//
// # What becomes of what Karpenter left
//
//   - NodeClaims and nodes: we keep their labels, owners, finalizers, conditions and age. Objects are patched, so
//     fields that we do not know survive, unless they are in an item of a list that we rewrite, such as the
//     conditions.
//   - Hashes of pools and classes: we write our own, under another version, so none differs. A claim that was marked
//     Drifted stays so; an edit that Karpenter had yet to notice drifts nothing.
//   - A drain: we finish it, by its recorded deadline.
//   - A node tainted for a move that had not begun to drain: we lift the taint. A replacement that was bought stays as
//     an ordinary node.
//   - A claim without a provider ID: we launch it. An instance that Karpenter had started and not recorded is
//     terminated as a stray.
//   - Instance profiles: we go on using them.
//   - Launch templates: we make our own, and delete the old ones after ten minutes.
//
// Images, subnets and security groups are looked up afresh, and a node that no longer matches them drifts as it would
// have under Karpenter.
package takeover
