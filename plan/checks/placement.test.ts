import { expect, test } from "vitest";
import { holdsQuorum } from "../../compile/core/target.ts";
import { asAdopted } from "../../compile/distributions/adopted/cluster.ts";
import { planFromDocument } from "../../compile/load.ts";
import { merged } from "../../shared/containerd/tables.ts";
import { etcdPlacement } from "../model/etcd.ts";

const node = (roles, name = "a", address = "10.0.0.1") => ({ name, address, roles });
const BASE = { nodes: [node(["control-plane"])], kubernetes: { version: "v1.34.3", network: { plugin: "none" } } };
const load = (spec) => planFromDocument({ metadata: { name: "p" }, spec: merged(BASE, spec) as never });
const etcd = (fields, roles = ["control-plane", "etcd"]) => ({ nodes: [node(roles)], kubernetes: { etcd: fields } });
const k3s = { kubernetes: { distribution: "k3s" } };
const readOnly = { images: { registry: "r.test", readOnly: true } };

test("etcd on the control planes is stacked, unless it runs under systemd", () => {
  expect(etcdPlacement(load(etcd({})))).toBe("stacked");
  expect(etcdPlacement(load(etcd({ systemd: true, version: "v3.5.24" })))).toBe("dedicated");
});

test("an adopted cluster's etcd members hold its quorum, though kkctl does not run them", () => {
  const plan = asAdopted(load({ nodes: [node(["control-plane"]), node(["worker", "etcd"], "b", "10.0.0.2")] }), {
    facts: {},
  });
  expect(holdsQuorum({ plan, node: plan.spec.nodes[1] })).toBe(true);
});

test.each([
  [etcd({ systemd: true }, ["control-plane"]), "no node has the role etcd"],
  [etcd({ systemd: true, external: { endpoints: ["https://e.test"] } }, ["control-plane"]), "kkctl does not run it"],
  [etcd({ version: "v3.5.24" }), "does not run under systemd"],
  [merged(etcd({ systemd: true }), k3s), "k3s cannot express kubernetes.etcd.systemd"],
  [{ images: { readOnly: true } }, "needs images.registry"],
  [merged(readOnly, { images: { namespace: "n" } }), "only images.rewrite"],
  [{ ...readOnly, nodes: [node(["control-plane", "registry"])] }, "runs this registry itself"],
  [{ ...readOnly, ...k3s }, "k3s cannot express images.readOnly"],
  [{ ...k3s, images: { registry: "r.test", namespace: "n" } }, "k3s cannot be told to pull r.test/n/mirrored-pause"],
])("%j is refused", (spec, reason) => expect(() => load(spec)).toThrow(reason));
