import type { KubeVipReady } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { isReady, type Pod, SYSTEM } from "../../kubernetes/objects.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { Action } from "../resource.ts";

type MountingPod = Pod & { spec: { volumes?: { hostPath?: { path: string } }[] } };

export const kubeVipReady: Action<KubeVipReady> = {
  readOnly: true,
  guard: async () => ({ summary: "wait for kube-vip" }),
  run({ node, image, server, timeoutSeconds }, context) {
    const remedy =
      "Check loadBalancer.address and .interface, and see /var/log/pods/kube-system_kube-vip-* on the node.";
    return waitUntil(
      { ...context, what: `kube-vip to answer at ${server}`, remedy, seconds: timeoutSeconds },
      async () => {
        const api = await KubeApi.open(context, ADMIN_KUBECONFIG, server);
        const pod = await api.get<MountingPod>(`${SYSTEM}/pods/kube-vip-${node}`);
        // An earlier pod is about to drop the address.
        const isCurrent =
          pod?.spec.containers[0]?.image === image && pod.spec.volumes?.[0]?.hostPath?.path === ADMIN_KUBECONFIG;
        return isCurrent && isReady(pod) ? undefined : "the node's pod is not running as planned";
      },
    );
  },
};
