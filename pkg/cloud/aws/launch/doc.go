// Package launch starts an instance for each NodeClaim, and never two, even if the process dies halfway.
//
// A launch goes through these steps:
//
//	choice.go    choose the offerings that would do for the claim
//	fleet.go     batch claims with equal choices into an attempt, which is one CreateFleet request
//	gang.go      for a gang, wait until the batch has all of its claims, and ask for all instances or none
//	record.go    write that request, with its client token, on the claims
//	sender.go    send it, or send it again after a timeout or a restart, and pair instances with claims
//	feedback.go  tell the catalog and the node class what EC2's answer has shown
//
// A claim that got no instance then chooses again among what is left.
//
// # Fleets
//
// Each launch is an instant EC2 Fleet of one capacity type: reserved first, then spot (price-capacity-optimized), then
// on-demand (lowest-price). It offers up to 60 types, each in the subnet of its zone that has the most free addresses,
// counting launches under way. Claims that ask for the same share a fleet, up to 100 of them. Among zones of equal
// price EC2 chooses, so a fleet's nodes may all land in one zone unless their pods ask to be spread. Where a
// NodeOverlay has set a price, the fleet gets priorities in place of these strategies.
//
// EC2 picks the deepest spot pools first and only then the cheapest, so a spot node may be of another type than
// planned, and cost more. A fleet is offered no spot pool that costs more than one of the claim's types does on
// demand, unless the pool has minValues. If only such spot is left, the claim fails and its pods are planned again. If
// the planned offering itself costs that much, the cheapest that is left is launched.
//
// Launch templates are named by their content. They are deleted after ten idle minutes, or with their class.
//
// The equal claims of a gang wait for each other and share one call, with MinTargetCapacity set to all of them. If EC2
// refuses that, the offerings stay open to other claims.
//
// Before the call, the whole request and its client token are written to the claims, in the annotation
// karpenter-scheduler/launch. After a timeout or a crash the same request is sent again, which launches nothing twice.
// Instances carry the token as a tag of the same name, by which they are found when EC2's answer cannot be relied on.
// An instance that EC2 does not show counts as pending for five minutes.
//
// # When EC2 refuses
//
// A fleet may launch some instances and refuse the rest. Every instance is kept, and every error is acted on. A claim
// then tries what else it allows, at once. If nothing is left it is deleted, and its pods are planned again, in
// another pool if need be. UnfulfillableCapacity beside any error but a lack of capacity is what EC2 gives for the
// overrides that it did not try, and is ignored. Each other answer has this effect:
//
//   - No capacity, or the type is not sold there: that type, zone and capacity type is blocked.
//   - A vCPU or other quota: that size and larger ones under the same quota are blocked, in all zones.
//   - The subnet is full: the subnet is blocked; another in its zone may serve.
//   - The reservation is full: it counts as empty.
//   - No service-linked role for spot: all spot is blocked.
//   - Some types are forbidden, or do not suit a setting, or their image is larger than the volume: those offerings
//     are blocked, and the class's dry run is repeated.
//   - The whole call is not authorized, or a setting is bad: the class is not Ready for a minute, or for as long as
//     its dry run fails.
//   - The template is missing: it is made again.
//   - The instance profile is unknown: retried, since IAM is slow to spread.
//   - Throttling, a server error, no answer: the same request is repeated, with backoff. A claim that runs out of time
//     this way does not pause its pool.
//   - Server errors to spot fleets for 30 seconds: all spot is blocked, or that fleet's offerings if other spot fleets
//     succeed.
//   - EC2 launches and then ends the instance, as when it may not use the EBS key: the reason is reported, and the
//     launch counts towards its pool's pause.
//   - Anything else: the offering is blocked after the third time.
//
// Nothing is launched from a blocked offering for three minutes. After that, one launch at a time probes the offering
// until one succeeds, or 30 minutes have passed. A launch probes all such offerings of its claim in one fleet. Other
// claims meanwhile use what else they allow, or wait for the answer if that is nothing. A block of a spot quota, or of
// all spot, ends without a probe.
//
// A request that gets only server errors is given up after 30 seconds for spot and five minutes otherwise, once a
// search by its token has been answered. An instance that EC2 shows only later has no claim, and is terminated as a
// stray. A request whose claims have all been deleted is never sent again: its instances are only searched for, until
// five minutes after the last unanswered call.
package launch
