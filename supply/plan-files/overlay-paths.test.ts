import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { fixture } from "../../test/import/load.ts";
import { readPlan } from "./read-plan.ts";

const PEM = "-----BEGIN X-----\n";
const BASE = `metadata: {name: p}
spec:
  nodes: [{name: a, address: 10.0.0.1, roles: [control-plane]}]
  kubernetes: {version: v1.34.3, network: {plugin: bridge}}
  files: [{path: /a, source: text}]
`;

/** Writes the files, and reads the first two as a plan and its overlay. */
function read(files, options = undefined) {
  const root = mkdtempSync(join(tmpdir(), "kkctl-overlay-"));
  onTestFinished(() => rmSync(root, { recursive: true }));
  const paths = Object.entries(files).map(([name, content]) => {
    mkdirSync(dirname(join(root, name)), { recursive: true });
    writeFileSync(join(root, name), content);
    return join(root, name);
  });
  return readPlan(paths.slice(0, 2).join(), options);
}

test("each path starts at the file that has it, also within an entry that both have", async () => {
  const { plan } = await read({
    "base/plan.yaml": BASE,
    "prod/over.yaml": `spec:
      ssh: {key: id, password: {file: text}}
      files: [{path: /a, mode: "0600"}, {path: /b, source: text}]`,
    "base/text": "base",
    "prod/text": "prod",
    "prod/id": PEM,
  });
  expect(plan.spec.files.map(({ content }) => content)).toEqual(["base", "prod"]);
  expect(plan.spec.ssh).toMatchObject({ key: PEM, password: "prod" });
});

test("paths that are read later stay relative, to the first file's folder", async () => {
  const overlay = `spec:
    downloads: {folder: .}
    agent: {runtime: {amd64: node, arm64: ~/node}}
    bundle: {distributions: [{os: debian, version: 13, repositories: [{url: "http://r.test", keyring: key}]}]}
    addons:
      - {name: a, chart: {path: chart}, valuesFiles: [{file: /values}]}
      - {name: b, manifests: [{file: ../base}]}`;
  const { plan } = await read({ "base/plan.yaml": BASE, "prod/over.yaml": overlay }, { needs: [] });
  expect(plan.spec).toMatchObject({
    downloads: { folder: "../prod" },
    agent: { runtime: { amd64: "../prod/node", arm64: "~/node" } },
    bundle: { distributions: [{ repositories: [{ keyring: "../prod/key" }] }] },
    addons: [{ chart: { path: "../prod/chart" }, valuesFiles: [{ file: "/values" }] }, { manifests: [{ file: "." }] }],
  });
});

test("over KubeKey's file, a path that is beside that file is still found there", async () => {
  const overlay = "spec: {files: [{path: /a, source: a}, {path: /b, source: b}]}";
  const files = { "kk/c.yaml": fixture("cluster"), "prod/over.yaml": overlay, "kk/a": "kk", "prod/b": "prod" };
  const { plan } = await read(files, { needs: ["files"] });
  expect(plan.spec.files.map(({ content }) => content)).toEqual(["kk", "prod"]);
});

test("a list with an unset variable in it is refused", async () => {
  await expect(readPlan("base.yaml,")).rejects.toThrow(`a file's name is missing from "base.yaml,"`);
});
