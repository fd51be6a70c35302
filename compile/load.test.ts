import { create } from "@bufbuild/protobuf";
import { describe, expect, test } from "vitest";
import { secretsOf } from "../plan/secrets.ts";
import { KkError } from "../shared/errors.ts";
import { PlanInputSchema } from "../shared/gen/kkctl/v1/coordinator_pb.ts";
import { loadPlan, planFromDocument, planFromInput } from "./load.ts";

const HEAD = "metadata: {name: p}\nspec:\n";
const NODES = "  nodes: [{name: a, address: 10.0.0.1}]\n";
const CLUSTER = "  nodes: [{name: a, address: 10.0.0.1, roles: [control-plane]}]\n";

const load = (text) => loadPlan(Buffer.from(text), "plan.yaml");
const specOf = (settings) => load(HEAD + NODES + settings).spec;

function problemsOf(text) {
  try {
    load(text);
  } catch (caught) {
    if (caught instanceof KkError) return caught.problems;
    throw caught;
  }
  throw new Error("the plan was accepted");
}
const placesOf = (text) => problemsOf(text).map(({ source }) => `${source!.line} ${source!.field}`);
const adviceOf = (text) => problemsOf(text).map(({ message, remedy }) => `${message}. ${remedy}`);

describe("the schema decides types", () => {
  test.each(["1.30", "007", "true", "0x1F", "1e3", "no", "2024-01-01"])("%s stays as typed in a label", (typed) => {
    const { nodes } = load(`${HEAD}  nodes: [{name: a, address: h, labels: {k: ${typed}}}]`).spec;
    expect(nodes[0]!.labels).toEqual({ k: typed });
  });

  test.each(["0644", "644", '"0644"', "0o644"])("the mode %s is octal", (mode) => {
    expect(specOf(`  files: [{path: /a, content: x, mode: ${mode}}]`).files[0]!.mode).toBe(0o644);
  });

  test("an unquoted 1.30 is not read as 1.3", () => {
    expect(adviceOf(`${HEAD}${CLUSTER}  kubernetes: {version: 1.30, network: {plugin: none}}`)).toEqual([
      expect.stringMatching(/"1\.30" is not a full version.*1\.30\.0/),
    ]);
  });

  test("numbers and booleans are read from their usual spellings", () => {
    const spec = specOf('  ssh: {port: "2222", password: 007}\n  offline: no\n  rollout: {canary: "2", batch: 10%}');
    expect(spec).toMatchObject({ ssh: { port: 2222, password: "007" }, offline: false });
    expect(spec.rollout).toMatchObject({ canary: { count: 2 }, batch: { percent: 10 } });
  });

  test("settings that are passed through keep YAML's types", () => {
    const { containerd } = specOf('  containerd: {config: {a: 1.5, b: true, c: "1", d: ["no", 2]}}');
    expect(containerd!.config).toEqual({ a: 1.5, b: true, c: "1", d: ["no", 2] });
  });

  test.each(["0644", "off", ".inf", "12345678901234567890"])("%s is not passed through changed", (number) => {
    expect(placesOf(`${HEAD}${NODES}  containerd: {config: {a: ${number}}}`)).toEqual(["4 spec.containerd.config.a"]);
  });

  test("one value stands for a list of one", () => {
    expect(specOf("  packages: curl").packages).toEqual([{ name: "curl" }]);
  });
});

describe("mistakes", () => {
  test("come all at once, in order, those across fields among them", () => {
    const text = `metadata: {name: Prod}
spec:
  nodes:
    - {name: a, address: 10.0.0.1, arch: sparc}
    - {name: b, adress: 10.0.0.2}
    - {name: a, address: 10.0.0.1}
  files:
    - {path: etc/a, content: x}
    - {path: /b, content: x, source: y}
    - {path: /c, content: x, select: {nodes: [c]}}
    - {path: /b, content: x, mode: 99}
  rollout: {}
  rollout: {batch: many}
`;
    expect(placesOf(text)).toEqual([
      "1 metadata.name",
      "4 spec.nodes[0].arch",
      "5 spec.nodes[1].adress",
      "5 spec.nodes[1].address",
      "6 spec.nodes[2].name",
      "6 spec.nodes[2].address",
      "8 spec.files[0].path",
      "9 spec.files[1].source",
      "10 spec.files[2].select.nodes[0]",
      "11 spec.files[3].mode",
      "11 spec.files[3].path",
      "13 ",
      "13 spec.rollout.batch",
    ]);
    for (const found of problemsOf(text)) expect(found.remedy).toMatch(/\w.*[.?]$/);
  });

  test("a broken field raises no false alarm in another", () => {
    const text = `${HEAD}  nodes: [{name: A, address: h}]\n  packages: [{name: x, select: {nodes: [a]}}]`;
    expect(placesOf(text)).toEqual(["3 spec.nodes[0].name"]);
  });

  test("an unknown key gets the nearest known one", () => {
    expect(adviceOf(`${HEAD}${NODES}  registries: {r.test: {plain_http: true}}`)).toEqual([
      '"plain_http" is not a known field. Did you mean "plainHTTP"?',
    ]);
  });

  test("roles and `kubernetes` must agree", () => {
    expect(placesOf(HEAD + CLUSTER)).toEqual(["3 spec.nodes[0].roles"]);
    expect(placesOf(`${HEAD}${NODES}  kubernetes: {version: 1.34.3, network: {plugin: none}}`)).toContain(
      "3 spec.nodes",
    );
  });

  test("one path may be written differently on different nodes", () => {
    const files = "[{path: /a, content: x, select: {os: debian}}, {path: /a, content: y, select: {os: rhel}}]";
    expect(specOf(`  files: ${files}`).files).toHaveLength(2);
  });

  test.each(['mode: "0600"', "owner: ops", "group: ops", "sensitive: true"])("a block cannot have %s", (field) => {
    const text = `${HEAD}${NODES}  files: [{path: /a, block: true, content: x, ${field}}]`;
    expect(placesOf(text)).toEqual([`4 spec.files[0].${field.split(":")[0]}`]);
  });

  test.each(["/", "/var/lib", "/home", "/srv"])("the kubelet cannot have %s, which a reset would empty", (folder) => {
    const withFolder = (dataDir) =>
      `${HEAD}${CLUSTER}  kubernetes: {version: 1.34.3, network: {plugin: none}, kubelet: {dataDir: ${dataDir}}, etcd: {backup: {folder: /srv/snapshots}}}`;
    expect(placesOf(withFolder(folder))).toEqual(["4 spec.kubernetes.kubelet.dataDir"]);
    expect(() => load(withFolder(`${folder}/kubelet`))).not.toThrow();
  });

  test("a block may not hold its own markers", () => {
    const files = '[{path: /a, block: true, content: "x\\n# END kkctl plan\\n"}]';
    expect(placesOf(`${HEAD}${NODES}  files: ${files}`)).toEqual(["4 spec.files[0].content"]);
  });

  test("nodes may share an address if their agents' ports differ", () => {
    const text = `${HEAD}  nodes: [{name: a, address: h}, {name: b, address: h, agentPort: 9}]`;
    expect(load(text).spec.nodes).toHaveLength(2);
  });

  test.each([
    "ssh: {password: *hunter2}",
    "ssh: {password: !hunter2 }",
    "ssh: {password: &hunter2 }",
    "ssh: {password: @hunter2}",
    "ssh: {password: [hunter2]}",
    "ssh: {password: {hunter2}}",
    "ssh: {password: abc,hunter2}",
    "ssh: {password:hunter2}",
    "ssh: {pasword: hunter2}",
    'ssh: {password: "a"hunter2}',
    "ssh:\n    password: a: hunter2",
    "mirrors: {docker.io: [https://me:hunter2@r.test]}",
    "mirrors: {docker.io: [https://me:hunter2/x@r.test]}",
    "registries: {me:hunter2@r.test: {plainHTTP: maybe}}",
    "proxy: {http: me:hunter2@r.test}",
  ])("%s is refused without its secret", (settings) => {
    expect(JSON.stringify(problemsOf(`${HEAD}${NODES}  ${settings}`))).not.toContain("hunter2");
  });

  test.each(["password:", "password: ''", "password: #abc"])("an empty secret is refused: %s", (line) => {
    expect(placesOf(`${HEAD}${NODES}  ssh:\n    ${line}\n`)).toEqual(["5 spec.ssh.password"]);
  });
});

test("a plan that was sent keeps its lines", () => {
  const document = JSON.stringify({ metadata: { name: "p" }, spec: { nodes: [{ name: "a", address: "h" }] } });
  const plan = planFromInput(create(PlanInputSchema, { document, file: "f", lines: { "spec.nodes[0]": 7 } }));
  expect(plan.locate("nodes", 0, "arch")).toMatchObject({ file: "f", line: 7, field: "spec.nodes[0].arch" });
});

test("secretsOf finds passwords in every form, and no user name", () => {
  const plan = planFromDocument({
    metadata: { name: "p" },
    spec: {
      nodes: [{ name: "a", address: "h", ssh: { password: "by-ssh" } }],
      registries: { "r.test": { username: "robot", password: "pull" } },
      proxy: { http: "http://u:p%40ss@proxy.test" },
      files: [{ path: "/a", content: "token\n", sensitive: true }],
    },
  });
  expect(secretsOf(plan).sort()).toEqual(["by-ssh", btoa("robot:pull"), "p%40ss", "p@ss", "pull", "token"].sort());
});
