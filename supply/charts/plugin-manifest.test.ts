import { mkdtemp, rm } from "node:fs/promises";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { parseAllDocuments } from "yaml";
import { usesHelm } from "../../compile/addons/helm.ts";
import { addonSteps } from "../../compile/addons/steps.ts";
import { planFromDocument } from "../../compile/load.ts";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { formatImageRef } from "../../shared/registry/reference.ts";
import { resolveAddons } from "./resolve.ts";

const UNTOUCHED = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: kept, labels: {mode: 0644}}}";
const CALICO = `${UNTOUCHED}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: calico-config}
data: {calico_backend: bird, veth_mtu: "0", cni_network_config: '{"ipam": {"type": "calico-ipam"}}'}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: calico-node}
spec:
  template:
    spec:
      containers:
        - name: calico-node
          image: docker.io/calico/node:v3.27.4
          env: [{name: OTHER, value: stays}, {name: CALICO_IPV4POOL_IPIP, value: Always}]
          livenessProbe: {exec: {command: [probe, -felix-live, -bird-live]}}
          readinessProbe: {exec: {command: [probe, -bird-ready]}}
`;
const TYPHA = `${CALICO}---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: calico-typha}, spec: {replicas: 1}}`;
const FLANNEL = `{apiVersion: v1, kind: ConfigMap, metadata: {name: kube-flannel-cfg}, data: {net-conf.json: "{}"}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-flannel-ds}
spec:
  template:
    spec:
      initContainers:
        - {name: install-cni-plugin, image: "docker.io/flannel/flannel-cni-plugin:v1.1.2"}
        - {name: install-cni, image: "docker.io/flannel/flannel:v0.21.3"}
      containers:
        - {name: kube-flannel, image: "docker.io/flannel/flannel:v0.21.3", args: [--ip-masq], env: [{name: OTHER}]}
`;
const calico = (more = {}) => ({ plugin: "calico", version: "3.27.4", ...more });

/** A download server that gives these answers in turn, and what a plan with that server installs. */
async function site(...answers: string[]) {
  const asked: string[] = [];
  const server = createServer((request, response) => response.end(answers[asked.push(String(request.url)) - 1]));
  await new Promise<void>((listening) => server.listen(0, "127.0.0.1", listening));
  const folder = await mkdtemp(join(tmpdir(), "kkctl-plugin-"));
  onTestFinished(async () => {
    server.close();
    await rm(folder, { recursive: true });
  });
  const baseURL = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  async function install(network, more = {}) {
    const ipv6 = network.podCIDR && { internalAddressV6: "fd00::1" };
    const nodes = [{ name: "a", address: "192.0.2.1", ...ipv6, roles: ["control-plane"] }];
    const kubernetes = { version: "v1.30.4", network: { installFrom: "manifest", ...network } };
    const spec = { nodes, kubernetes, downloads: { baseURL }, ...more };
    const plan = planFromDocument({ metadata: { name: "p" }, spec });
    const sources = { store: new BlobStore(folder), provided: {}, proxy: {}, signal: new AbortController().signal };
    const { addons, published } = await resolveAddons(plan, sources as never);
    const [step] = addonSteps({ plan, node: plan.spec.nodes[0], resolved: { addons } } as never, false).network;
    const [text] = (step.kind.value as { manifests: string[] }).manifests;
    const objects = Object.fromEntries(
      parseAllDocuments(text).map((document) => [document.getIn(["metadata", "name"]), document.toJS()]),
    );
    const node = objects["calico-node"]?.spec.template.spec.containers[0];
    const env = node?.env.map(({ name, value }) => `${name}=${value}`);
    return { plan, addons, published, text, objects, node, env };
  }
  return { asked, install };
}

test("Calico gets the plan's range and image names, needs no Helm, and is fetched once", async () => {
  const { asked, install } = await site(CALICO);
  await install(calico());
  const { plan, addons, published, text, objects, node, env } = await install(calico(), {
    images: { registry: "r.test" },
  });
  const key = "raw.githubusercontent.com/projectcalico/calico/v3.27.4/manifests/calico.yaml";
  expect(asked).toEqual([`/${key}`]);
  expect([...published.keys()]).toEqual([key]);
  expect(usesHelm(plan)).toBe(false);
  expect(addons.get("calico")?.images.map(formatImageRef)).toEqual(["docker.io/calico/node:v3.27.4"]);
  expect(node.image).toBe("r.test/calico/node:v3.27.4");
  expect(env.slice(1)).toEqual([
    "OTHER=stays",
    "FELIX_IPINIPMTU=0",
    "FELIX_VXLANMTU=0",
    "IP_AUTODETECTION_METHOD=kubernetes-internal-ip",
    "CALICO_IPV4POOL_CIDR=10.233.64.0/18",
    "CALICO_IPV4POOL_BLOCK_SIZE=24",
    "CALICO_IPV4POOL_IPIP=Always",
    "CALICO_IPV4POOL_VXLAN=Never",
    "CALICO_IPV4POOL_NAT_OUTGOING=true",
  ]);
  expect(objects["calico-config"].data.calico_backend).toBe("bird");
  expect(node.livenessProbe.exec.command).toContain("-bird-live");
  expect(text).toContain(UNTOUCHED);
});

test("Calico with VXLAN, both families and Typha", async () => {
  const { asked, install } = await site(TYPHA);
  const values = { encapsulation: "VXLANCrossSubnet", mtu: 1400, natOutgoing: false, typhaReplicas: 3 };
  const ranges = { podCIDR: "10.1.0.0/16,fd00:1::/56", serviceCIDR: "10.2.0.0/16,fd00:2::/112" };
  const { objects, node, env } = await install(calico({ values, ...ranges }));
  expect(asked[0]).toMatch(/calico-typha\.yaml$/);
  expect(env).toEqual(
    expect.arrayContaining([
      ...["CALICO_IPV4POOL_IPIP=Never", "CALICO_IPV4POOL_VXLAN=CrossSubnet", "CALICO_IPV4POOL_NAT_OUTGOING=false"],
      ...["CALICO_IPV6POOL_CIDR=fd00:1::/56", "CALICO_IPV6POOL_BLOCK_SIZE=116", "FELIX_IPV6SUPPORT=true"],
    ]),
  );
  const { data } = objects["calico-config"];
  expect(data).toMatchObject({ calico_backend: "vxlan", veth_mtu: "1400" });
  expect(JSON.parse(data.cni_network_config).ipam).toMatchObject({ assign_ipv4: "true", assign_ipv6: "true" });
  expect([...node.livenessProbe.exec.command, ...node.readinessProbe.exec.command].join()).not.toContain("bird");
  expect(objects["calico-typha"].spec.replicas).toBe(3);
});

test("Flannel gets the plan's range and backend", async () => {
  const { install } = await site(FLANNEL);
  const { objects } = await install({ plugin: "flannel", version: "v0.21.3", values: { backend: "host-gw" } });
  expect(JSON.parse(objects["kube-flannel-cfg"].data["net-conf.json"])).toEqual({
    Network: "10.233.64.0/18",
    Backend: { Type: "host-gw" },
  });
});

test("Flannel gets the plan's MTU, and its pods change with it", async () => {
  const { install } = await site(FLANNEL);
  const objectsWith = async (values) => (await install({ plugin: "flannel", version: "v0.21.3", values })).objects;
  const [plain, low, lower] = [
    await objectsWith({}),
    await objectsWith({ mtu: 1400 }),
    await objectsWith({ mtu: 1300 }),
  ];
  expect(JSON.parse(low["kube-flannel-cfg"].data["net-conf.json"]).Backend).toEqual({ Type: "vxlan", MTU: 1400 });
  expect(new Set([plain, low, lower].map((objects) => JSON.stringify(objects["kube-flannel-ds"]))).size).toBe(3);
});

test("Flannel refuses an MTU with host-gw, which would not use it", async () => {
  const network = { plugin: "flannel", version: "v0.21.3", values: { backend: "host-gw", mtu: 1400 } };
  await expect((await site(FLANNEL)).install(network)).rejects.toThrow("host-gw takes the MTU of the node's interface");
});

test("Flannel's tunnel uses the nodes' internal addresses where the plan has them, and not the default route's", async () => {
  const { install } = await site(FLANNEL);
  const flanneld = async (more) =>
    (await install({ plugin: "flannel", version: "v0.21.3" }, more)).objects["kube-flannel-ds"].spec.template.spec
      .containers[0];
  const nodes = [{ name: "a", address: "192.0.2.1", internalAddress: "10.0.0.1", roles: ["control-plane"] }];
  expect(await flanneld({ nodes })).toMatchObject({
    args: ["--ip-masq", "--iface=$(NODE_IP)"],
    env: [{ name: "OTHER" }, { name: "NODE_IP", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } }],
  });
  expect(await flanneld({})).toMatchObject({ args: ["--ip-masq"] });
});

test.each([
  ["v0.23.0", "v0.22.3"],
  ["v0.26.3", "v0.26.2"],
  ["v0.26.5", "v0.26.4"],
  ["v0.27.1", "v0.27.0"],
  ["v0.28.0", "v0.27.4"],
])("Flannel %s runs its own image, though its manifest names %s", async (version, named) => {
  const { install } = await site(FLANNEL.replaceAll("v0.21.3", named));
  const { addons, text } = await install({ plugin: "flannel", version });
  expect(text).not.toContain(named);
  expect(addons.get("flannel")?.images.map(formatImageRef).sort()).toEqual([
    "docker.io/flannel/flannel-cni-plugin:v1.1.2",
    `docker.io/flannel/flannel:${version}`,
  ]);
});

test.each(["v0.21.3", "v0.24.1", "latest"])("a manifest of Flannel %s is not taken for v0.24.0", async (named) => {
  const { install } = await site(FLANNEL.replaceAll("v0.21.3", named));
  await expect(install({ plugin: "flannel", version: "v0.24.0" })).rejects.toThrow("which is another version");
});

test.each([
  [FLANNEL, "lacks DaemonSet/calico-node"],
  [CALICO.replace("veth_mtu", "other"), "lacks veth_mtu"],
  [CALICO.replace("v3.27.4", "v3.27.3"), "which is another version"],
])("a manifest that is not the expected one is refused: %#", async (text, reason) => {
  await expect((await site(text)).install(calico())).rejects.toThrow(reason);
});

test("an error page is not remembered", async () => {
  const { install } = await site("<html>Log in</html>", CALICO);
  await expect(install(calico())).rejects.toThrow("lacks apiVersion");
  expect((await install(calico())).node.name).toBe("calico-node");
});

test("a downloads folder is the only source", async () => {
  const { install } = await site();
  await expect(install(calico(), { downloads: { folder: "files" } })).rejects.toThrow("folder files lacks raw.");
});
