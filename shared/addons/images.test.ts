import { expect, test } from "vitest";
import { formatImageRef } from "../registry/reference.ts";
import { documentsIn } from "./documents.ts";
import { imagesOf, withImagesRenamed } from "./images.ts";

const imagesIn = (text) => documentsIn(text).flatMap(imagesOf);
const found = (text) => imagesIn(text).map(({ source }) => formatImageRef(source));
const pod = (container) => `kind: Pod\nmetadata: {name: p}\nspec:\n  containers:\n    - ${container}\n`;
const NAMES = { "docker.io/library/nginx:latest": "r.test/library/nginx:latest", "q.test/a/b:1": "r.test/a/b:1" };

test("containers are found at any depth, and custom resources' full names too", () => {
  const text = `
kind: CronJob
spec: {jobTemplate: {spec: {template: {spec: {initContainers: [{image: nginx}], containers: [{image: "q.test/a/b:1"}]}}}}}
---
---
kind: Prometheus
spec: {image: q.test/c/d:2}`;
  expect(found(text)).toEqual(["docker.io/library/nginx:latest", "q.test/a/b:1", "q.test/c/d:2"]);
});

test.each([
  "kind: Machine\nspec: {image: ubuntu-24.04}",
  "kind: ConfigMap\ndata: {image: q.test/a/b:1}",
  "kind: Pod\nmetadata: {annotations: {image: q.test/a/b:1}}",
  pod("image: auto"),
])("%j has no image", (text) => expect(found(text)).toEqual([]));

test("a hook's image is told apart", () => {
  const hook = pod("image: nginx").replace("name: p", "name: p, annotations: {helm.sh/hook: pre-install}");
  expect(imagesIn(`${hook}---\n${pod("image: nginx")}`)).toMatchObject([
    { object: "Pod/p", hook: true },
    { hook: false },
  ]);
});

test.each([
  ["image: nginx # why", 'image: "r.test/library/nginx:latest" # why'],
  [
    "{name: nginx, image: 'nginx', mode: 0644, on: yes}",
    '{name: nginx, image: "r.test/library/nginx:latest", mode: 0644, on: yes}',
  ],
  ["image: >-\n        nginx\n      name: c", 'image: "r.test/library/nginx:latest"\n      name: c'],
  ["args: [--sidecar=q.test/a/b:1, q.test/other:1]", 'args: ["--sidecar=r.test/a/b:1", q.test/other:1]'],
  ["env: [{value: q.test/a/b:1}]", 'env: [{value: "r.test/a/b:1"}]'],
  ["image: r.test/a/b:1", "image: r.test/a/b:1"],
])("renaming changes only the name in %j", (before, after) => {
  expect(withImagesRenamed(pod(before), NAMES)).toBe(pod(after));
});

test("an image with no new name is refused, since it would be pulled from its publisher", () => {
  expect(() => withImagesRenamed(pod("image: redis:7"), NAMES)).toThrow("Pod/p uses docker.io/library/redis:7");
});
