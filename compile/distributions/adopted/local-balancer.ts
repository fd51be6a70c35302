import { endpointOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { FoundCluster } from "../../../shared/gen/kkctl/v1/adoption_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { KUBELET_KUBECONFIG, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { apiServerPort } from "../../cluster/endpoint.ts";
import { step } from "../../core/steps.ts";
import type { Target } from "../../core/target.ts";
import { isAdopted } from "./nodes.ts";

/**
 * Steps that lead a new worker's kubelet to its own HAProxy. Kubespray's endpoint is the address of the first control
 * plane, which is all that kubeadm gives a kubelet. That kube-proxy uses loopback shows that the certificates allow it.
 */
export function localBalancerSteps(target: Target, cluster: FoundCluster | undefined): Step[] {
  const { plan, node } = target;
  const local = ["127.0.0.1", "localhost"]
    .map((host) => `https://${host}:${apiServerPort(plan)}`)
    .find((url) => url === cluster?.kubeProxyServer);
  const isOneNode = cluster?.nodes.some(({ addresses }) => addresses.includes(endpointOf(plan).host));
  if (!local || !isOneNode || isAdopted(target) || isControlPlane(node)) return [];
  const value = {
    name: "lead the kubelet to the node's balancer",
    argv: ["sed", "-i", `s#server: .*#server: ${local}#`, KUBELET_KUBECONFIG],
    unless: ["grep", "-qF", `server: ${local}`, KUBELET_KUBECONFIG],
    timeoutSeconds: 60,
  };
  return [step("kubelet:balancer", { case: "command", value }, { restart: [KUBELET_UNIT] })];
}
