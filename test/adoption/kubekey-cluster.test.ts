import { basename } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import {
  createLab,
  describeLab,
  kubernetesImages,
  LabCluster,
  OPERATOR_ADDRESS,
  startRegistry,
  VERSIONS,
} from "../support/index.ts";
import { kubekeyFiles } from "./kubekey-file.ts";

const HUB = "hub.example.test:8080";
const login = { username: "robot$ci", password: 's3"cr\\et' };

describeLab("a KubeKey Cluster file", () => {
  it("builds a cluster from a plain-HTTP registry with a port and a login", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const registry = await startRegistry(lab, { port: 8080, login });
    for (const image of await kubernetesImages(VERSIONS.kubernetes)) {
      const name = basename(image.source).replace(/^pause:.*/, "pause:3.9");
      await registry.addImage(`${name.startsWith("coredns") ? "coredns" : "kubesphere"}/${name}`, image);
    }
    const node = await lab.up("node1", { variant: "containerd" });
    const files = await kubekeyFiles(lab, [node], {
      spec: { registry: { privateRegistry: HUB, auths: { [HUB]: { ...login, plainHTTP: true } } } },
      overlay: { registries: { [HUB]: { address: OPERATOR_ADDRESS } } },
    });

    const cluster = new LabCluster(lab, { hosts: [node] });
    const applied = await cluster.kkctl("apply", files);
    expect(applied.exitCode, applied.stderr).toBe(0);
    expect(await cluster.readiness()).toEqual({ node1: "True" });
    expect(await node.readFile("/etc/hosts")).toMatch(/^10\.99\.0\.1 hub\.example\.test$/m);
    const images = await cluster.kubectl(["get", "pods", "-A", "-o", "jsonpath={.items[*].spec.containers[*].image}"]);
    expect(images).toContain(`${HUB}/kubesphere/kube-apiserver:${VERSIONS.kubernetes}`);
    expect(images.split(" ").filter((image) => !image.startsWith(`${HUB}/`))).toEqual([]);
  });
});
