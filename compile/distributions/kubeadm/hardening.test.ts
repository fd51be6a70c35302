import { create } from "@bufbuild/protobuf";
import { expect, it } from "vitest";
import { parse } from "yaml";
import { ENCRYPTION_CONFIG } from "../../../shared/encryption.ts";
import { FactsSchema } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { createAuthority } from "../../../shared/tls/issue.ts";
import { encryptionRefusals } from "../../cluster/encryption.ts";
import { settingProblems } from "../../cluster/setting-problems.ts";
import { planFromDocument } from "../../load.ts";
import { compileNode } from "../../node.ts";
import { clusterConfiguration } from "./config.ts";

const OIDC = { issuer: "https://login.example.test/", clientID: "kubernetes" };
const CA = await createAuthority("issuer");

function targetOf(kubernetes, { owned = [], files = [] } = {}) {
  const nodes = ["n1", "n2"].map((name, at) => ({ name, address: `192.0.2.${at + 1}`, roles: ["control-plane"] }));
  const spec = { nodes, files, kubernetes: { version: "v1.34.3", network: { plugin: "none" }, ...kubernetes } };
  const plan = planFromDocument({ metadata: { name: "p" }, spec });
  const resolved = {
    addresses: new Map(),
    podSubnets: new Map(),
    blobs: { has: () => true, get: () => ({ digest: "sha256:0" }) },
  };
  return { plan, node: plan.spec.nodes[0], facts: create(FactsSchema, { owned }), resolved };
}

function flagsOf(kubernetes) {
  const { extraArgs = [] } = clusterConfiguration(targetOf(kubernetes)).apiServer;
  return Object.fromEntries(extraArgs.map(({ name, value }) => [name, value]));
}

it("gives the API server a policy that it can see, and a log that it can rotate", () => {
  const audit = { policy: { rules: [{ level: "Metadata" }] }, keepDays: 7 };
  const [target, flags] = [targetOf({ audit }), flagsOf({ audit })];
  const file = compileNode(target).install.find(({ id }) => id === `file:${flags["audit-policy-file"]}`);
  expect(parse(file.kind.value.body.value.toString())).toEqual({
    apiVersion: "audit.k8s.io/v1",
    kind: "Policy",
    ...audit.policy,
  });
  expect(flags["audit-log-maxage"]).toBe("7");
  expect(clusterConfiguration(target).apiServer.extraVolumes).toMatchObject([
    { hostPath: "/etc/kkctl/api-server", readOnly: true },
    { hostPath: "/var/log/kubernetes/audit", readOnly: false },
  ]);
  // kubeadm's upgrade starts the new API server before the node gets its other steps.
  expect(target.plan.distribution.stage(target)).toContainEqual(file);
});

it("restarts the API server for a new policy, and only then removes the old one", () => {
  const [was, audit] = [flagsOf({ audit: {} })["audit-policy-file"], { policy: { rules: [{ level: "None" }] } }];
  expect(flagsOf({ audit })["audit-policy-file"]).not.toBe(was);
  const { install, settle } = compileNode(targetOf({ audit }, { owned: [`file:${was}`] }));
  expect(install.map(({ id }) => id)).not.toContain(`file:${was}`);
  expect(settle.slice(0, 2)).toMatchObject([
    { id: "kubeadm:control-plane" },
    { id: `file:${was}`, kind: { case: "release" } },
  ]);
});

it("keeps the issuer as it is written, and its names apart from the cluster's", () => {
  expect(flagsOf({ oidc: { ...OIDC, ca: CA.certificatePem } })).toMatchObject({
    "oidc-issuer-url": OIDC.issuer,
    "oidc-username-prefix": "oidc:",
    "oidc-groups-prefix": "oidc:",
    "oidc-ca-file": expect.stringMatching(/^\/etc\/kkctl\/api-server\//),
  });
  expect(flagsOf({ oidc: { ...OIDC, usernamePrefix: "" } })["oidc-username-prefix"]).toBe("-");
});

it("has cis turn on the audit log and encryption, unless the plan says otherwise", () => {
  const implied = ["audit-log-path", "encryption-provider-config"];
  expect(Object.keys(flagsOf({ hardening: "cis" }))).toEqual(expect.arrayContaining(implied));
  const flags = flagsOf({ hardening: "cis", audit: { enabled: false }, encryption: { enabled: false } });
  expect([flags.profiling, implied.filter((name) => name in flags)]).toEqual(["false", []]);
});

it("warns of a flag that departs from the benchmark", () => {
  const { plan } = targetOf({ hardening: "cis", scheduler: { extraArgs: { profiling: "true" } } });
  expect(settingProblems(plan)).toMatchObject([
    { warning: true, message: "the CIS benchmark wants profiling to be false" },
  ]);
});

const K3S = { distribution: "k3s", version: "v1.34.3+k3s1" };

it.each([
  [{ oidc: { ...OIDC, issuer: "http://login.example.test" } }, "is not an issuer's URL"],
  [{ oidc: { ...OIDC, issuer: "https://a.test/.well-known/openid-configuration" } }, "is not an issuer's URL"],
  [{ oidc: { ...OIDC, ca: CA.keyPem } }, "this is not a certificate"],
  [{ oidc: { ...OIDC, ca: CA.certificatePem + CA.keyPem } }, "has a private key"],
  [
    { oidc: OIDC, apiServer: { extraArgs: { "authentication-config": "/a/b" } } },
    "cannot stand beside kubernetes.oidc",
  ],
  [{ audit: { policy: { rules: [{ level: "Metadata", verb: ["get"] }] } } }, "verb"],
  [{ audit: {}, apiServer: { extraArgs: { "audit-log-path": "-" } } }, "cannot stand beside kubernetes.audit"],
  [{ hardening: "cis", apiServer: { extraArgs: { "encryption-provider-config": "/a/b" } } }, "kubernetes.encryption"],
  [{ encryption: {}, kubeadm: { clusterConfiguration: { apiServer: { extraArgs: [] } } } }, "would replace those"],
  ...Object.entries({ audit: {}, oidc: OIDC, encryption: {}, hardening: "cis" }).map(([field, value]) => [
    { ...K3S, [field]: value },
    `k3s cannot express kubernetes.${field}`,
  ]),
])("refuses bad settings, case %#", (kubernetes, message) => {
  expect(() => targetOf(kubernetes)).toThrow(message);
});

it("refuses a file of the plan in the place of the keys", () => {
  expect(() => targetOf({ encryption: {} }, { files: [{ path: ENCRYPTION_CONFIG, content: "" }] })).toThrow(
    "keeps the keys",
  );
});

const KEY = "key-20260101000000-0000000a";
const READS = { configFile: ENCRYPTION_CONFIG, keys: [KEY] };
const WRITES = { ...READS, writeKey: KEY };

it.each([
  ["one API server writes with a key", false, [WRITES, undefined], "could not read them"],
  ["one that is gone may have written with it", false, [READS], "could not read them"],
  ["turning it on stopped before all had the file", false, [READS, { keys: [KEY] }], undefined],
  ["the cluster has keys of its own", true, [{ configFile: "/etc/site/keys.yaml" }], "has its own --encryption"],
  ["the only file is gone", true, [{ configFile: ENCRYPTION_CONFIG }], "is gone from every control plane"],
  ["one of two files is gone", true, [{ configFile: ENCRYPTION_CONFIG }, WRITES], undefined],
  ["a file is damaged", true, [{ configFile: ENCRYPTION_CONFIG, failure: "damaged" }], "damaged"],
])("judges a plan when %s", (_, enabled, states, refusal) => {
  const { plan } = targetOf({ encryption: { enabled } });
  const found = states.map((encryption, at) => ({
    plan,
    node: plan.spec.nodes[at],
    facts: create(FactsSchema, { features: ["hardening"], kubernetes: { joined: true, encryption } }),
  }));
  expect(encryptionRefusals(plan, found).map(({ message }) => message)).toEqual(
    refusal ? [expect.stringContaining(refusal)] : [],
  );
});
