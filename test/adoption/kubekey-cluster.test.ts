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

/** All that KubeKey v3.1.12 pushes for this cluster, but for its network plugin and DNS cache. */
const PUSHED = [
  ...["apiserver", "controller-manager", "scheduler", "proxy"].map(
    (name) => `kubesphere/kube-${name}:${VERSIONS.kubernetes}`,
  ),
  "kubesphere/pause:3.9",
  "coredns/coredns:1.9.3",
];

describeLab("a KubeKey Cluster file", () => {
  it("builds a cluster from a plain-HTTP registry with a port and a login, as KubeKey filled it", async () => {
    const lab = await createLab({ cluster: true });
    onTestFinished(() => lab.destroy());
    const registry = await startRegistry(lab, { port: 8080, login });
    const built = await kubernetesImages(VERSIONS.kubernetes);
    for (const name of PUSHED) {
      const component = basename(name).split(":")[0];
      await registry.addImage(
        name,
        built.find(({ source }) => source.includes(`/${component}:`)),
      );
    }
    const node = await lab.up("node1", { variant: "containerd" });
    const files = await kubekeyFiles(lab, [node], {
      spec: { registry: { privateRegistry: HUB, auths: { [HUB]: { ...login, plainHTTP: true } } } },
      overlay: {
        registries: { [HUB]: { address: OPERATOR_ADDRESS } },
        kubernetes: {
          dns: { imageTag: undefined },
          // The lab's etcd is older than kubeadm wants.
          etcd: { imageTag: undefined, version: VERSIONS.etcd },
          kubeadm: { ignorePreflightErrors: ["ExternalEtcdVersion"] },
        },
      },
    });

    const cluster = new LabCluster(lab, { hosts: [node] });
    const applied = await cluster.kkctl("apply", files);
    expect(applied.exitCode, applied.stderr).toBe(0);
    expect(await cluster.readiness()).toEqual({ node1: "True" });
    expect(await node.output("systemctl is-active kkctl-etcd")).toBe("active");
    expect(await cluster.kkctl("diff", files)).toMatchObject({ exitCode: 0 });
    expect(await cluster.kkctl("etcd", "backup")).toMatchObject({ exitCode: 0 });
    expect(await node.readFile("/etc/hosts")).toMatch(/^10\.99\.0\.1 hub\.example\.test$/m);
    const images = await cluster.kubectl(["get", "pods", "-A", "-o", "jsonpath={.items[*].spec.containers[*].image}"]);
    expect(images).toContain(`${HUB}/kubesphere/kube-apiserver:${VERSIONS.kubernetes}`);
    expect(images.split(" ").filter((image) => !image.startsWith(`${HUB}/`))).toEqual([]);
  });
});
