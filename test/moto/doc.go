// Package moto runs the AWS provider against moto, an emulator that does not share this project's
// beliefs about AWS. Run it with `make test-moto`.
//
// # Labels and allocatable
//
// make test-moto CATALOG=FILE sizes moto's description of each instance type, and compares every label, capacity and
// allocatable figure with a catalogue's. It fails on a difference that it has no explanation for.
//
// A catalogue of Karpenter's figures (its AWS provider's instance type reference, July 2026) shares 1,152 types with
// moto, and 30,852 of their 30,953 values are equal. Those include all of CPU, memory, storage and pods. The other
// 101:
//
//   - 43 types: we have instance-network-bandwidth on old types such as t2 and m4. The cause is that we read EC2's
//     baseline; Karpenter's table has none.
//   - 5 types: instance-network-bandwidth of some i7i, i8g and i8ge sizes. The cause is that Karpenter's table and
//     moto's description disagree.
//   - 6 types: instance-ebs-bandwidth of the largest c8gn, m8gn and r8gn is half of Karpenter's. The cause is that
//     moto's description says so; on AWS we read EC2's.
//   - 5 types: g6f and gr6f have one nvidia.com/gpu, not none. The cause is that we count a fractional GPU as EC2's
//     logical count does.
//   - 16 types: we have vpc.amazonaws.com/pod-eni on hpc7g, i4i.large and some metal sizes. The cause is that our
//     table is from the VPC resource controller, which advertises the resource.
//
// The same test checks the built-in table's 296 types. They agree except in network and EBS bandwidth, which the table
// estimates from vCPUs, and in five clock speeds. To plan with pools that select on those labels, export your
// account's catalogue with karpenter-scheduler catalog.
package moto
