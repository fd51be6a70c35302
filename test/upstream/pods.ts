// What the suites ask of a pod network, in a cluster with the nodes `cp` and `worker`.
import { expect } from "vitest";
import { eventually, type LabCluster, webPod, webService } from "../support/index.ts";

const WAIT = { timeout: 180_000, interval: 1000 };

function fetchFrom(cluster: LabCluster, pod: string, path = ""): Promise<string> {
  const url = `http://server.default.svc.cluster.local:8080/${path}`;
  return cluster.kubectl(["exec", pod, "--", "wget", "-qO-", "-T3", url]);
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
