import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { merged, type Table } from "../../../shared/containerd/tables.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { CA_CERTIFICATE, KUBELET_KUBECONFIG, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { atLeast } from "../../../shared/values/version.ts";
import { podResolvers } from "../../cluster/dns.ts";
import { unitCommandLine, yamlDocuments } from "../../core/encoding.ts";
import type { Plan } from "../../core/plan.ts";
import { criEndpoint } from "../../core/runtime.ts";
import { fileStep } from "../../core/steps.ts";
import { addressesOf, type Target } from "../../core/target.ts";
import { kubeadmImageSettings } from "./images.ts";

// kubeadm rewrites /var/lib/kubelet/config.yaml from one setting for the whole cluster. With a file of its own, a
// kubelet change can differ by node, go to a canary first and be rolled back.
const CONFIG = "/etc/kkctl/kubelet.yaml";

export function kubeletConfiguration(plan: Plan, ofNode: Readonly<Table> = {}): Readonly<Table> {
  const { domain, kubelet } = kubernetesOf(plan);
  const base = {
    apiVersion: "kubelet.config.k8s.io/v1beta1",
    kind: "KubeletConfiguration",
    authentication: {
      anonymous: { enabled: false },
      webhook: { enabled: true },
      x509: { clientCAFile: CA_CERTIFICATE },
    },
    authorization: { mode: "Webhook" },
    cgroupDriver: "systemd",
    clusterDNS: podResolvers(plan),
    clusterDomain: domain,
    healthzBindAddress: "127.0.0.1",
    healthzPort: 10248,
    rotateCertificates: true,
    staticPodPath: "/etc/kubernetes/manifests",
    ...ofNode,
  };
  return merged(base, kubelet.config);
}

export function kubeletSteps(target: Target): Step[] {
  const { plan } = target;
  const options = { restart: [KUBELET_UNIT], source: plan.locate("kubernetes", "kubelet") };
  return [
    fileStep(CONFIG, yamlDocuments(nodeConfiguration(target)), options),
    fileStep(`/etc/systemd/system/${KUBELET_UNIT}`, unitFile(target), options),
  ];
}

export function nodeConfiguration({ plan, facts }: Target): Readonly<Table> {
  return kubeletConfiguration(plan, { resolvConf: facts.host?.resolvConf || "/etc/resolv.conf" });
}

export function kubeletArgv(target: Target): string[] {
  return ["/usr/local/bin/kubelet", ...Object.entries(flags(target)).map(([name, value]) => `--${name}=${value}`)];
}

function flags(target: Target): Record<string, string> {
  const { plan, node, resolved } = target;
  const { version, kubelet } = kubernetesOf(plan);
  const { pause } = kubeadmImageSettings(plan, resolved);
  return {
    config: CONFIG,
    kubeconfig: KUBELET_KUBECONFIG,
    "bootstrap-kubeconfig": "/etc/kubernetes/bootstrap-kubelet.conf",
    "hostname-override": node.name,
    "node-ip": addressesOf(target, node).join(","),
    "root-dir": kubelet.dataDir,
    ...(plan.runtime.kubeletFlags?.(target) ?? {
      "container-runtime-endpoint": criEndpoint(plan.runtime),
      ...(atLeast(version, 1, 24) ? {} : { "container-runtime": "remote" }),
    }),
    // This flag keeps the sandbox image from being collected, until the runtime's pin takes over.
    ...(atLeast(version, 1, 30) ? {} : { "pod-infra-container-image": pause }),
    ...kubelet.extraArgs,
  };
}

function unitFile(target: Target): string {
  return `[Unit]
Description=Kubernetes node agent
Wants=network-online.target ${target.plan.runtime.unit}
After=network-online.target ${target.plan.runtime.unit}
StartLimitIntervalSec=0

[Service]
ExecStart=${unitCommandLine(kubeletArgv(target))}
Restart=always
RestartSec=2

[Install]
WantedBy=multi-user.target
`;
}
