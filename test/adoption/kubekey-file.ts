import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { stringify } from "yaml";
import { merge } from "../lab/plan.ts";
import { labPlan, VERSIONS } from "../support/index.ts";

export const ENDPOINT = "lb.kubesphere.local";

/** Writes a KubeKey Cluster file. The first host has every role. */
export async function kubekeyFile(lab, hosts, spec) {
  const names = hosts.map(({ name }) => name);
  const cluster = {
    hosts: hosts.map(({ name, address }) => ({
      ...{ name, address, internalAddress: address },
      ...{ user: "root", privateKeyPath: lab.sshKey },
    })),
    roleGroups: { etcd: [names[0]], "control-plane": [names[0]], worker: names },
    controlPlaneEndpoint: { domain: ENDPOINT, address: "", port: 6443 },
    kubernetes: { version: VERSIONS.kubernetes, clusterName: "cluster.local", containerManager: "containerd" },
    etcd: { type: "kubekey" },
    network: { plugin: "calico", kubePodsCIDR: "10.233.64.0/18", kubeServiceCIDR: "10.233.0.0/18" },
  };
  const header = { apiVersion: "kubekey.kubesphere.io/v1alpha2", kind: "Cluster", metadata: { name: "sample" } };
  const path = join(await lab.tempDir("kubekey"), "config-sample.yaml");
  await writeFile(path, stringify({ ...header, spec: merge(cluster, spec) }, { aliasDuplicateObjects: false }));
  return path;
}

/** A KubeKey Cluster file and an overlay of the lab's settings, as one argument. */
export async function kubekeyFiles(lab, hosts, { spec, overlay }) {
  // The lab has no image of the DNS cache.
  const path = await kubekeyFile(lab, hosts, merge({ kubernetes: { nodelocaldns: false } }, spec));
  const onlyTheLabs = merge({ nodes: undefined, ssh: undefined, kubernetes: { version: undefined } }, overlay);
  return `${path},${(await labPlan(lab, { name: "sample", hosts, kubernetes: true, spec: onlyTheLabs })).path}`;
}
