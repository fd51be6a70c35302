import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { withSpec } from "../../plan/edit.ts";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { asAdopted } from "../distributions/adopted/cluster.ts";
import { planFromDocument } from "../load.ts";
import { clusterRefusals } from "./cluster.ts";
import { partialUpgradeRefusals } from "./version-skew.ts";

const planOf = (kubernetes = {}, worker = {}) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [
        { name: "cp", address: "192.0.2.1", roles: ["control-plane"] },
        { name: "w", address: "192.0.2.2", roles: ["worker"], ...worker },
      ],
      kubernetes: { version: "v1.32.3", network: { plugin: "bridge" }, ...kubernetes },
    },
  });

const found = (plan, { running = "v1.32.3", worker = {}, membership = { plan: "p" } } = {}) =>
  plan.spec.nodes.map((node) => {
    const own = node.name === "cp" ? { controlPlane: true, apiServerVersion: running } : worker;
    const kubernetes = { joined: true, managed: true, kubeletVersion: running, caHash: "a", ...own };
    return { plan, node, facts: create(FactsSchema, { kubernetes, membership }) };
  });

const refused = (plan, facts) =>
  clusterRefusals(plan, planOf(), found(plan, facts)).map(({ message, remedy }) => `${message}. ${remedy}`);

it("accepts the same plan, a patch and the next minor", () => {
  for (const version of ["v1.32.3", "v1.32.9", "v1.33.0"]) expect(refused(planOf({ version }))).toEqual([]);
});

it.each([
  [planOf({ version: "v1.32.2" }), {}, "is a downgrade from v1.32.3"],
  [planOf({ version: "v1.35.1" }), {}, "Apply v1.33.x, then v1.34.x, then v1.35.1"],
  [planOf({ endpoint: "other.test" }), {}, "kubernetes.endpoint cannot change"],
  [planOf({ network: { plugin: "bridge", serviceCIDR: "10.96.0.0/16" } }), {}, "network.serviceCIDR cannot change"],
  [planOf({}, { roles: ["control-plane"] }), {}, "joined as a worker"],
  [planOf({}, { internalAddress: "192.0.2.9" }), {}, "joined with the address 192.0.2.2"],
  [planOf(), { worker: { caHash: "b" } }, "in another cluster than cp"],
  [planOf(), { membership: { plan: "other" } }, "belongs to the plan other"],
])("refuses, by name, what a running cluster cannot do (%#)", (plan, facts, text) => {
  expect(refused(plan, facts)).toContainEqual(expect.stringContaining(text));
});

it("lets any field change while no node has joined", () => {
  const plan = planOf({ endpoint: "other.test", version: "v1.30.0" });
  const fresh = plan.spec.nodes.map((node) => ({ plan, node, facts: create(FactsSchema) }));
  expect(clusterRefusals(plan, planOf(), fresh)).toEqual([]);
});

it("keeps a limited upgrade from putting a worker ahead of a control plane", () => {
  const plan = planOf({ version: "v1.33.0" });
  expect(partialUpgradeRefusals(plan, found(plan), new Set(["cp"]))).toMatchObject([{ nodes: ["cp"] }]);
  expect(partialUpgradeRefusals(plan, found(plan), new Set(["w"]))).toEqual([]);
});

it.each([
  ["3.5.30", 0],
  ["3.6.5", 1],
  ["3.4.30", 1],
  ["3.7.0", 1],
])("judges etcd's step from 3.5.16 to %s", (version, refusals) => {
  const apart = (release) => planOf({ etcd: { version: release } }, { roles: ["worker", "etcd"] });
  const plan = apart(version);
  expect(clusterRefusals(plan, apart("3.5.16"), found(plan, { worker: { etcdMember: true } }))).toHaveLength(refusals);
});

it.each([
  ["v3.28.6", 0],
  ["v3.29.7", 1],
  ["v3.30.5", 0],
])("judges Calico's step from v3.28.5 to %s by its CRDs", (version, refusals) => {
  const calico = (release) => planOf({ network: { plugin: "calico", version: release } });
  const plan = calico(version);
  expect(clusterRefusals(plan, calico("v3.28.5"), found(plan))).toHaveLength(refusals);
});

const withEtcd = (etcd) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "cp", address: "192.0.2.1", roles: ["control-plane", ...(etcd.external ? [] : ["etcd"])] }],
      kubernetes: { version: "v1.32.3", network: { plugin: "none" }, etcd },
    },
  });

it.each([true, false])("refuses to turn etcd.systemd to %s on a running cluster", (systemd) => {
  const plan = withEtcd({ systemd });
  expect(clusterRefusals(plan, withEtcd({ systemd: !systemd }), found(plan))).toMatchObject([
    { message: expect.stringContaining("kubernetes.etcd cannot change") },
  ]);
});

it.each([{ external: { endpoints: ["https://192.0.2.1:2379"] } }, { systemd: true }])(
  "lets the plan of an adopted cluster do what the warnings about its etcd ask (%#)",
  (etcd) => {
    const plan = withEtcd(etcd);
    const adopted = found(plan);
    for (const { facts } of adopted) facts.kubernetes.managed = false;
    const asWritten = withSpec(asAdopted(plan, adopted[0]), plan.spec);
    expect(clusterRefusals(asWritten, withEtcd({ systemd: true, version: "v3.6.5" }), adopted)).toEqual([]);
  },
);

const manifest = (values = {}) => ({ plugin: "calico", installFrom: "manifest", version: "v3.27.4", values });

it.each([
  [manifest(), { plugin: "calico" }, ["installFrom"]],
  [{ plugin: "calico" }, manifest(), ["installFrom"]],
  [{ plugin: "calico" }, { plugin: "calico", installFrom: "chart" }, []],
  [{ plugin: "none" }, manifest(), []],
  [
    manifest(),
    manifest({ encapsulation: "VXLAN", natOutgoing: false }),
    ["values.encapsulation", "values.natOutgoing"],
  ],
  [manifest(), { ...manifest({ encapsulation: "IPIP", mtu: 1400 }), version: "v3.28.5" }, []],
])("judges the network's change from %j to %j", (before, network, fields) => {
  const plan = planOf({ network });
  expect(clusterRefusals(plan, planOf({ network: before }), found(plan)).map(({ message }) => message)).toEqual(
    fields.map((field) => expect.stringContaining(`network.${field} cannot change`)),
  );
});
