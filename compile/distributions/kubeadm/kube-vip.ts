import { isIP } from "node:net";
import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { nameImage } from "../../../plan/model/image-names.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ADMIN_KUBECONFIG } from "../../../shared/kubeadm.ts";
import { formatImageRef, type ImageRef } from "../../../shared/registry/reference.ts";
import { containsAddress, networkOf, withoutPrefix } from "../../../shared/values/cidr.ts";
import { formatHostPort } from "../../../shared/values/host.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { apiServerPort, balancerOf } from "../../cluster/endpoint.ts";
import { yamlDocuments } from "../../core/encoding.ts";
import { fileStep, step } from "../../core/steps.ts";
import type { Target, WantedImage } from "../../core/target.ts";

const DEFAULT_TAG = "v1.0.1";
const MANIFEST = "/etc/kubernetes/manifests/kube-vip.yaml";
const SUPER_ADMIN = "/etc/kubernetes/super-admin.conf";

export function kubeVipImages(spec: Spec): WantedImage[] {
  if (spec.kubernetes?.loadBalancer.type !== "kube-vip") return [];
  return [
    { source: sourceOf(spec), field: ["kubernetes", "loadBalancer"], neededOn: ({ node }) => isControlPlane(node) },
  ];
}

/**
 * Steps that start kube-vip for `kubeadm init`, which may need its address. From 1.29 it uses super-admin.conf, as
 * admin.conf gets its rights only late in that command.
 */
export function kubeVipBeforeInit(first: Target): Step[] {
  if (balancerOf(first.plan) !== "kube-vip") return [];
  return [manifestStep(first, atLeast(kubernetesOf(first.plan).version, 1, 29) ? SUPER_ADMIN : ADMIN_KUBECONFIG)];
}

/** Steps that run kube-vip on a control plane that has joined, and so has admin.conf. */
export function kubeVipSteps(target: Target): Step[] {
  const { plan, node } = target;
  if (balancerOf(plan) !== "kube-vip" || !isControlPlane(node)) return [];
  const { loadBalancer, readyTimeout: timeoutSeconds } = kubernetesOf(plan);
  const server = `https://${formatHostPort({ host: loadBalancer.address ?? "", port: apiServerPort(plan) })}`;
  const value = { node: node.name, image: imageOf(plan.spec), server, timeoutSeconds };
  return [manifestStep(target, ADMIN_KUBECONFIG), step("kubernetes:kube-vip", { case: "kubeVipReady", value })];
}

function sourceOf({ kubernetes }: Spec): ImageRef {
  const tag = kubernetes?.loadBalancer.imageTag ?? DEFAULT_TAG;
  return { registry: { host: "ghcr.io" }, repository: "kube-vip/kube-vip", tag };
}

function imageOf(spec: Spec): string {
  return formatImageRef(nameImage(sourceOf(spec), spec.images));
}

function manifestStep(target: Target, kubeconfig: string): Step {
  const container = {
    name: "kube-vip",
    image: imageOf(target.plan.spec),
    imagePullPolicy: "IfNotPresent",
    args: ["manager"],
    env: Object.entries(environmentOf(target)).map(([name, value]) => ({ name, value })),
    securityContext: { capabilities: { add: ["NET_ADMIN", "NET_RAW"], drop: ["ALL"] } },
    volumeMounts: [{ name: "kubeconfig", mountPath: ADMIN_KUBECONFIG, readOnly: true }],
  };
  const pod = {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: "kube-vip", namespace: "kube-system" },
    spec: {
      hostNetwork: true,
      priorityClassName: "system-node-critical",
      // It holds its lease through the node's own API server, under this name.
      hostAliases: [{ ip: "127.0.0.1", hostnames: ["kubernetes"] }],
      containers: [container],
      // With no type, a folder would be made where kubeadm has yet to write the file.
      volumes: [{ name: "kubeconfig", hostPath: { path: kubeconfig, type: "File" } }],
    },
  };
  return fileStep(MANIFEST, yamlDocuments(pod), {
    mode: 0o600,
    source: target.plan.locate("kubernetes", "loadBalancer"),
  });
}

/** kube-vip would take the default route's interface, and announce a move where the address's neighbours cannot hear it. */
function interfaceBeside(address: string, { facts: { host } }: Target): string | undefined {
  const neighbours = (host?.addresses ?? []).filter((entry) => containsAddress(networkOf(entry), address));
  const own = neighbours.map(withoutPrefix).find((other) => other !== address);
  return own && host?.interfaces[own];
}

function environmentOf(target: Target): Record<string, string> {
  const { plan, node } = target;
  const { address = "", interface: device = interfaceBeside(address, target) } = kubernetesOf(plan).loadBalancer;
  const maskVariable = /^v?0\.[0-8]\./.test(sourceOf(plan.spec).tag ?? "") ? "vip_cidr" : "vip_subnet";
  return {
    address,
    port: String(apiServerPort(plan)),
    [maskVariable]: isIP(address) === 6 ? "128" : "32",
    ...(device ? { vip_interface: device } : {}),
    vip_nodename: node.name,
    vip_arp: "true",
    cp_enable: "true",
    cp_namespace: "kube-system",
    vip_leaderelection: "true",
    vip_leasename: "plndr-cp-lock",
    vip_leaseduration: "15",
    vip_renewdeadline: "10",
    vip_retryperiod: "2",
  };
}
