// Package sandbox runs the product on one machine: a real control plane and the real binary as
// child processes, with AWS and the nodes simulated in this process. It all listens on loopback.
//
// # What runs
//
//   - Control plane: Real etcd, kube-apiserver and kube-controller-manager, and the stock kube-scheduler unless
//     --replace-default is given.
//   - Product: The real binary in its own process, under a service account with the RBAC of manifests/rbac. It is
//     restarted when it ends.
//   - AWS: A simulator of the EC2, SSM, IAM, EKS, Pricing and SQS wire protocols, which enforces the IAM policy of
//     manifests/aws.
//   - Nodes: Simulated kubelets, cloud controller, EBS CSI driver, device plugins and DRA drivers. No container runs.
//
// Everything listens on 127.0.0.1. Children inherit no environment, so no real credentials reach them, and none
// outlives the sandbox, even if that is killed.
//
// # Faults
//
// make soak is built from these, and any test may use them:
//
//   - To fail, throttle, delay or lose the reply to a call to AWS, use AWS.Inject; the fault's Struck says when a call
//     met it.
//   - To sell out, lag, interrupt, or repeat a message, use AWS.SellOut, SetLag, Interrupt, RepeatMessage.
//   - To keep a node from registering, make it NotReady, or give it a GPU fault that reboots do or do not clear, use
//     Kubelets.SetBehaviour.
//   - To kill the product or the API server, use Replica.Crash, ControlPlane.RestartAPIServer.
//   - To see or spoil each of the product's requests, use Options.BeforeAPI, Options.BeforeAWS, in a sandbox of the
//     test's own.
package sandbox
