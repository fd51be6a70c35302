// What the suites ask of a pod network, in a cluster with the nodes `cp` and `worker`.
import { expect } from "vitest";
import { eventually, type Host, type LabCluster, webPod, webService } from "../support/index.ts";

const WAIT = { timeout: 180_000, interval: 1000 };

function fetchFrom(cluster: LabCluster, pod: string, path = ""): Promise<string> {
  const url = `http://server.default.svc.cluster.local:8080/${path}`;
  return cluster.kubectl(["exec", pod, "--", "wget", "-qO-", "-T3", url]);
}

/** All that a plugin may leave in a node's network. */
export async function networkOf(host: Host): Promise<string[]> {
  const listed = await host.output(`set +e; exec 2>/dev/null
    ip -brief link | cut -d' ' -f1; ip -4 -brief address; ip route; ls /etc/cni/net.d
    iptables-save | grep '^-A'; iptables-legacy-save | grep '^-A'; nft list tables | grep -E 'kube|cali|flannel'
    ipset list -name`);
  return listed.split("\n");
}

export function networkPolicy(name: string, namespace: string, spec: object): object {
  return { apiVersion: "networking.k8s.io/v1", kind: "NetworkPolicy", metadata: { name, namespace }, spec };
}

/** A pod reaches one on the other node by its Service's name, and keeps its own address on the way. */
export async function expectPodsTalk(cluster: LabCluster, wait = WAIT): Promise<void> {
  const objects = [webPod("client", "cp"), webPod("server", "worker"), webService("server")];
  await eventually(() => cluster.create(...objects), wait);
  await eventually(async () => expect(await fetchFrom(cluster, "client")).toBe("server"), wait);
  const address = await cluster.kubectl(["get", "pod", "client", "-o=jsonpath={.status.podIP}"]);
  expect(await fetchFrom(cluster, "client", "cgi-bin/peer")).toContain(address);
}

/** After `expectPodsTalk`, a policy shuts its client out and lets another pod in. */
export async function expectPolicyEnforced(cluster: LabCluster, wait = WAIT): Promise<void> {
  const ingress = [{ from: [{ podSelector: { matchLabels: { app: "friend" } } }] }];
  const policy = networkPolicy("server", "default", { podSelector: { matchLabels: { app: "server" } }, ingress });
  await cluster.create(policy, webPod("friend", "cp"));
  await eventually(() => expect(fetchFrom(cluster, "client")).rejects.toThrow("timed out"), wait);
  await eventually(async () => expect(await fetchFrom(cluster, "friend")).toBe("server"), wait);
}
