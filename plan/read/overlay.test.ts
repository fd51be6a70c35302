import { create } from "@bufbuild/protobuf";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { stringify } from "yaml";
import { planFromInput } from "../../compile/load.ts";
import { PlanInputSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { fixture, loadTexts } from "../../test/import/load.ts";

const BASE = `metadata: {name: base}
spec:
  ssh: {user: ops, password: {env: PASSWORD}}
  nodes:
    - {name: cp1, address: 10.0.0.1, roles: [control-plane]}
    - {name: w1, address: 10.0.0.2, roles: [worker], labels: {zone: a}}
    - {name: w2, address: 10.0.0.3, roles: [worker]}
  kubernetes:
    version: v1.34.3
    network: {plugin: cilium, values: {debug: {enabled: true}}}
    kubelet: {config: {maxPods: 50, podPidsLimit: 100}}
  sysctls: {vm.swappiness: 1}
  kernelModules: [sctp]
  packages: [curl, {name: jq, version: "1.7"}]
  services: [chrony]
  files:
    - {path: /etc/motd, content: base, mode: "0600"}
    - {path: /etc/role, content: worker, select: {roles: [worker]}}
    - {path: /etc/role, content: control, select: {roles: [control-plane]}}
  addons:
    - {name: web, chart: {path: web}, values: {replicas: 1, probe: {port: 80}}}
  pools:
    - {name: a, select: {labels: {zone: a}}, sysctls: {vm.swappiness: 2}}
`;

const specOf = (...overlays) => loadTexts([BASE, ...overlays.map((spec) => `spec:\n  ${spec}\n`)]).document.spec;
const { nodes, files, kubernetes } = specOf();
const place = ({ file, line, field }) => `${file}:${line} ${field}`;

function mistakes(...texts) {
  try {
    loadTexts(texts);
    return [];
  } catch (caught) {
    return caught.problems.map(({ source, message, remedy }) => `${place(source)} ${message}. ${remedy}`);
  }
}

test.each([
  ["sysctls: {fs.file-max: 9}", { sysctls: { "vm.swappiness": "1", "fs.file-max": "9" } }],
  ["sysctls: {$patch: replace, fs.file-max: 9}", { sysctls: { "fs.file-max": "9" } }],
  ["sysctls: {vm.swappiness: null}", { sysctls: {} }],
  ["sysctls: {$patch: delete}", { sysctls: undefined }],
  ["sysctls: # nothing yet", {}],
  ["x-gone: &gone {$patch: delete}\n  sysctls: *gone", { sysctls: undefined }],
  ["ssh: {password: {file: pw}}", { ssh: { user: "ops", password: { file: "pw" } } }],
  ["ssh: {password: {exec: [pass, 1.10]}}", { ssh: { user: "ops", password: { exec: ["pass", "1.10"] } } }],
  ["ssh: {password: ~}", { ssh: { user: "ops" } }],
  ["kernelModules: [tun]", { kernelModules: ["tun"] }],
  ["kernelModules: [{$patch: merge}, tun]", { kernelModules: ["sctp", "tun"] }],
  ["packages: [jq, git]", { packages: ["curl", { name: "jq", version: "1.7" }, "git"] }],
  ["packages: git", { packages: ["curl", { name: "jq", version: "1.7" }, "git"] }],
  ["packages: []", { packages: [] }],
  ["packages: [{$patch: replace}, git]", { packages: ["git"] }],
  ["services: [{name: chrony.service, running: no}]", { services: [{ name: "chrony.service", running: false }] }],
  [
    "nodes: [{name: w3, address: 10.0.0.4, roles: worker}, {name: w1, labels: {gpu: 1}}, {name: w2, $patch: delete}]",
    {
      nodes: [
        nodes[0],
        { ...nodes[1], labels: { zone: "a", gpu: "1" } },
        { name: "w3", address: "10.0.0.4", roles: ["worker"] },
      ],
    },
  ],
  ["files: [{path: /etc/motd, source: m}]", { files: files.with(0, { path: "/etc/motd", source: "m", mode: "0600" }) }],
  [
    "files: [{path: /etc/role, content: x, select: {roles: control-plane}}]",
    { files: files.with(2, { ...files[2], content: "x" }) },
  ],
  ["files: [{path: /etc/role, $patch: delete, select: {roles: [worker]}}]", { files: files.toSpliced(1, 1) }],
  [
    "pools: [{name: a, select: {nodes: [w2]}}]",
    { pools: [{ name: "a", select: { nodes: ["w2"] }, sysctls: { "vm.swappiness": "2" } }] },
  ],
  [
    "addons: [{name: web, values: {probe: null, replicas: {$patch: delete}}}]",
    { addons: [{ name: "web", chart: { path: "web" }, values: { probe: null } }] },
  ],
  [
    "kubernetes: {kubelet: {config: {maxPods: null}}, network: {plugin: cilium}}",
    { kubernetes: { ...kubernetes, kubelet: { config: { podPidsLimit: 100 } } } },
  ],
  ["kubernetes: {network: {plugin: bridge}}", { kubernetes: { ...kubernetes, network: { plugin: "bridge" } } }],
])("%s", (overlay, changes) => {
  expect(specOf(overlay)).toEqual({ ...specOf(), ...changes });
});

test("a later overlay wins, and can bring back what an earlier one deleted", () => {
  const { sysctls } = specOf("sysctls: null", "sysctls: {a.b: 1, a.c: 1}", "sysctls: {a.b: 2}");
  expect(sysctls).toEqual({ "a.b": "2", "a.c": "1" });
});

test("a base need not be a whole plan, and keeps values for a plugin that an overlay is the first to name", () => {
  const base = "spec: {kubernetes: {version: v1.34.3, network: {values: {a: 1}}}}";
  const { plan } = loadTexts([base, "metadata: {name: p}\nspec: {kubernetes: {network: {plugin: cilium}}}"]);
  expect(plan.spec.kubernetes.network.values).toEqual({ a: 1 });
});

test("a plan over itself is that plan, however its sections are dealt out to files", () => {
  const { document } = loadTexts([BASE]);
  const sections = Object.entries(document.spec);
  const property = fc.property(fc.shuffledSubarray(sections), fc.shuffledSubarray(sections), (first, second) => {
    const rest = sections.filter((section) => !first.includes(section));
    const texts = [first, rest, second].map((part) => stringify({ ...document, spec: Object.fromEntries(part) }));
    expect(loadTexts(texts).document).toEqual(document);
  });
  fc.assert(property, { seed: 1, numRuns: 25 });
});

describe("mistakes point into the file that has them", () => {
  test.each([
    ["nodes:\n    - {name: w2, address: 10.0.0.1}", /^f2:3 spec.nodes\[0\].address .*also has the address/],
    ["nodes:\n    - {name: w9, roles: [worker]}", /^f2:3 spec.nodes\[0\] address is missing/],
    ["nodes: [{name: w1, $patch: delete}]\n  sysctl: {}", /^f2:3 spec.sysctl .*Did you mean "sysctls"/],
    ["nodes: [{name: w11, $patch: delete}]", /^f2:2 .*no entry "w11" to delete. Did you mean "w1"/],
    ["sysctls: {vm.swapiness: {$patch: delete}}", /^f2:2 .*no such field to delete/],
    ["sysctls: {$patch: remove}", /^f2:2 .*not delete or replace/],
    ["files: [{path: /etc/role, content: x}]", /^f2:2 .*have 2 entries for \/etc\/role/],
    ["ssh:\n    password:", /^f2:3 spec.ssh.password the value is empty/],
    ["ssh: {password:hunter2}", /^f2:2 spec.ssh.password "password" has no colon and space after it. Write/],
    ["kubernetes: {version: null}", /^f2:2 spec.kubernetes version is missing/],
  ])("%s", (overlay, expected) => {
    expect(mistakes(BASE, `spec:\n  ${overlay}\n`)).toEqual([expect.stringMatching(expected)]);
  });

  test("in the base, by the place that an entry has there", () => {
    const overlay = "spec: {nodes: [{name: w1, $patch: delete}], offline: maybe}";
    expect(mistakes(BASE.replace("10.0.0.3", "10.0.0.333"), overlay)).toEqual([
      expect.stringMatching(/^f1:7 spec.nodes\[2\].address /),
      expect.stringMatching(/^f2:1 spec.offline /),
    ]);
  });

  test("a node that an overlay lists twice is not merged with itself", () => {
    const overlay = "spec:\n  nodes:\n    - {name: w1}\n    - {name: w1, address: 10.0.0.9, roles: [worker]}";
    expect(mistakes(BASE, overlay)).toEqual([expect.stringMatching(/^f2:4 .*also named "w1"/)]);
  });

  test.each([
    ["", /no part of one/],
    ["kind: Plann\nspec: {offline: true}", /no part of one/],
    ["- offline", /no part of one/],
    ["spec: {}\n---\nspec: {}", /second document/],
  ])("the overlay %j is not passed over", (overlay, expected) => {
    expect(mistakes(BASE, overlay)).toEqual([expect.stringMatching(expected)]);
  });

  test("on the coordinator too", () => {
    const overlay = "spec:\n  files:\n    - {path: /etc/motd, $patch: delete}\n    - {path: /etc/new, content: x}";
    const { document, places } = loadTexts([BASE, overlay]);
    const plan = planFromInput(create(PlanInputSchema, { document: JSON.stringify(document), ...places }));
    expect([0, 2].map((index) => place(plan.locate("files", index)))).toEqual([
      "f1:18 spec.files[1]",
      "f2:4 spec.files[1]",
    ]);
  });
});

describe("what says nothing", () => {
  const base = (spec) => `metadata: {name: p}\nspec: {nodes: [{name: n1, address: 192.0.2.1}], ${spec}}`;

  test("a bare name keeps the entry's fields", () => {
    const { spec } = loadTexts([base('packages: [{name: jq, version: "1.0"}]'), "spec: {packages: [jq]}"]).plan;
    expect(spec.packages).toMatchObject([{ name: "jq", version: "1.0" }]);
  });

  test("a null for a key that the base lacks deletes nothing", () => {
    const { spec } = loadTexts([base("sysctls: {vm.a: 1}"), "spec: {sysctls: {vm.b: null}}"]).plan;
    expect(Object.keys(spec.sysctls)).toEqual(["vm.a"]);
  });
});

describe("over KubeKey's files", () => {
  const FULL = fixture("cluster-full");
  const ADDON = "{name: mine, chart: {path: mine}}";
  const addonsOf = (...overlays) => loadTexts([FULL, ...overlays]).plan.spec.addons.map(({ name }) => name);

  test("a list other than nodes replaces KubeKey's, unless it is told to merge", () => {
    expect(addonsOf()).not.toEqual([]);
    expect(addonsOf(`spec: {addons: [${ADDON}]}`)).toEqual(["mine"]);
    expect(addonsOf(`spec: {addons: [{$patch: merge}, ${ADDON}]}`)).toEqual([...addonsOf(), "mine"]);
    expect(addonsOf(`spec: {addons: [{name: ${addonsOf()[0]}, $patch: delete}]}`)).toEqual(addonsOf().slice(1));
  });

  test("a null deletes nothing, as in the first release", () => {
    expect(addonsOf("spec: {addons: null}")).toEqual(addonsOf());
    expect(addonsOf("spec: {addons: {$patch: delete}}")).toEqual([]);
  });

  test("a node keeps its line when one before it is deleted", () => {
    const { plan: whole } = loadTexts([fixture("cluster")]);
    const overlay = `spec: {nodes: [{name: ${whole.spec.nodes[1].name}, $patch: delete}]}`;
    const { plan } = loadTexts([fixture("cluster"), overlay]);
    expect(plan.spec.nodes).toEqual(whole.spec.nodes.toSpliced(1, 1));
    expect(plan.locate("nodes", 1, "address")).toEqual(whole.locate("nodes", 2, "address"));
  });
});
