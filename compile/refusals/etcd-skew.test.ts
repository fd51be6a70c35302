import { create } from "@bufbuild/protobuf";
import { describe, expect, it } from "vitest";
import { FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import { planFromDocument } from "../load.ts";
import { clusterRefusals } from "./cluster.ts";

const planOf = (version, fields = {}) =>
  planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [1, 2].map((n) => ({ name: `cp${n}`, address: `192.0.2.${n}`, roles: ["control-plane", "etcd"] })),
      kubernetes: { version, network: { plugin: "none" }, ...fields },
    },
  });

/** `members` has what each control plane reports. */
function refused(plan, before, members) {
  const found = plan.spec.nodes.map((node, index) => {
    const { etcdVersion, kubeletVersion } = members[index] ?? members[0];
    const kubernetes = { joined: true, managed: true, controlPlane: true, kubeletVersion };
    return { plan, node, facts: create(FactsSchema, { kubernetes, etcdVersion, membership: { plan: "p" } }) };
  });
  return clusterRefusals(plan, before, found).map(({ message, remedy }) => `${message}. ${remedy}`);
}

const on = (...versions) => versions.map((etcdVersion) => ({ etcdVersion }));

describe.each([
  ["stacked", "imageTag", {}],
  ["under systemd", "version", { systemd: true }],
])("etcd, %s", (_, field, placement) => {
  const at = (version, release) => planOf(version, { etcd: { ...placement, [field]: release } });

  it.each([
    ["v1.33.4", "v3.5.21", "v1.34.3", "v3.5.26"],
    ["v1.36.2", "v3.6.8", "v1.37.1", "v3.6.11"],
  ])("of %s (%s) reaches %s by the remedy, which asks for %s first", (old, running, next, least) => {
    const [refusal, ...others] = refused(at(next), at(old), on(running));
    expect([refusal, others]).toEqual([expect.stringContaining(`every member must run ${least} or later`), []]);
    const [, stone] = new RegExp(`set kubernetes.etcd.${field} to (\\S+) and apply`).exec(refusal);
    expect(refused(at(old, stone), at(old), on(running))).toEqual([]);
    expect(refused(at(next), at(old, stone), on(`v${/\d+\.\d+\.\d+/.exec(stone)}`))).toEqual([]);
    expect(refused(at(next, running), at(old), on(running)), "etcd stays behind").toEqual([]);
  });

  it("is judged by what its members run, and by the last plan only where they do not say", () => {
    const pinned = at("v1.33.4", "v3.5.32");
    expect(refused(at("v1.34.3"), pinned, on("v3.5.32", "v3.5.21"))).toHaveLength(1);
    expect(refused(at("v1.34.3"), undefined, on("v3.5.21"))).toHaveLength(1);
    expect(refused(at("v1.34.3"), at("v1.33.4"), on(""))).toHaveLength(1);
    expect(refused(at("v1.34.3"), pinned, on(""))).toEqual([]);
  });

  it("goes on once a member has reached the new minor version", () => {
    expect(refused(at("v1.34.3"), at("v1.33.4"), on("v3.6.5", "v3.5.21"))).toEqual([]);
  });

  it("skips no minor version when the plan stops holding it back", () => {
    expect(refused(at("v1.37.1"), at("v1.37.1", "v3.5.32"), on("v3.5.32"))).toEqual([
      expect.stringContaining("a release of 3.6 and apply that first"),
    ]);
  });
});

it("does not move an etcd under systemd to a default that has moved", () => {
  const plan = planOf("v1.37.1", { etcd: { systemd: true } });
  expect(refused(plan, plan, on("v3.6.8"))).toEqual([expect.stringContaining("etcd.version to v3.6.8")]);
  expect(refused(plan, plan, on(""))).toEqual([expect.stringContaining("kkctl agent upgrade")]);
  expect(refused(plan, plan, on("v3.7.0"))).toEqual([]);
});

it("takes an image tag that names no release", () => {
  expect(refused(planOf("v1.34.3", { etcd: { imageTag: "site" } }), planOf("v1.33.4"), on("v3.5.21"))).toEqual([]);
});

it.each([
  [["v1.33.7+k3s1"], "v1.34.3+k3s1", true],
  [["v1.33.7+k3s3", "v1.33.4+k3s1"], "v1.34.3+k3s1", true],
  [["v1.32.11+k3s1"], "v1.33.13+k3s1", true],
  [["v1.33.7+k3s1"], "v1.33.7+k3s3", false],
  [["v1.33.7+k3s3"], "v1.34.3+k3s1", false],
  [["v1.32.13+k3s1"], "v1.33.13+k3s1", false],
  [["v1.34.3+k3s1", "v1.33.4+k3s1"], "v1.34.3+k3s1", false],
])("judges the etcd of k3s from %j to %s", (servers, wanted, isRefused) => {
  const members = servers.map((kubeletVersion) => ({ kubeletVersion }));
  expect(refused(planOf(wanted, { distribution: "k3s" }), undefined, members)).toEqual(
    isRefused ? [expect.stringContaining(`Apply v1.33.7+k3s3, then ${wanted}.`)] : [],
  );
});
