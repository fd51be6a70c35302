export const kubeletDropIn = (fields) =>
  JSON.stringify({ apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", ...fields });

/** Settings that the kubelet reports otherwise than they are written, though all are in effect. */
export const KUBELET = {
  settings: {
    config: {
      maxPods: 50,
      imageMinimumGCAge: "90s",
      syncFrequency: "0s",
      eventBurst: 0,
      readOnlyPort: 0,
      protectKernelDefaults: false,
      podPidsLimit: -5,
      evictionHard: { "memory.available": "50Mi", "nodefs.available": "1%", "imagefs.available": "1%" },
      mergeDefaultEvictionSettings: true,
      logging: { flushFrequency: "3000ms", verbosity: 1, options: { text: { infoBufferSize: "0Ki" } } },
      featureGates: { GracefulNodeShutdown: true, RotateKubeletServerCertificate: true },
      registryPullQPS: 7,
      containerLogMaxFiles: 6,
    },
    extraArgs: {
      "config-dir": "/etc/kubelet.d",
      "feature-gates": "GracefulNodeShutdown=false",
      "registry-qps": "9",
      v: "0",
    },
  },
  files: [{ path: "/etc/kubelet.d/10-logs.conf", content: kubeletDropIn({ containerLogMaxFiles: 7 }) }],
};

export async function kubeletConfigOf(cluster, node) {
  return JSON.parse(await cluster.kubectl(["get", `--raw=/api/v1/nodes/${node}/proxy/configz`])).kubeletconfig;
}

/** Runs each failure's commands on the nodes that it names. */
export async function runRemedies(lab, problems) {
  for (const { nodes, remedy } of problems.filter(({ code }) => code === "not-in-effect")) {
    for (const host of lab.hosts.filter(({ name }) => nodes.includes(name))) {
      for (const [, command] of remedy.matchAll(/`([^`]+)`/g)) await host.exec(command);
    }
  }
}
