import { expect, it } from "vitest";
import { documentsIn } from "./documents.ts";
import { withImagesRenamed } from "./images.ts";
import { objectsIn } from "./objects.ts";

/** An object with a quoted text that goes on at its key's indentation, as KubeSphere's chart has one. */
const pod = (quoted) => `apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    rules: ${quoted}
    after: kept
spec: {containers: [{image: "a/web:1"}]}
`;

it.each([
  [`'{"a":"it''s",\n    "b":1}'`, `{"a":"it's", "b":1}`],
  [`"one \\"two\\"\nthree\r\n  four" # comment`, `one "two" three four`],
])("reads the quoted text %j as Go does, and edits what follows in its place", (quoted, value) => {
  const text = `${pod(quoted)}---\n${pod(quoted)}`;
  const annotations = documentsIn(text).map((document) => document.toJS().metadata.annotations);
  expect(annotations).toEqual([1, 2].map(() => ({ rules: value, after: "kept" })));
  expect(withImagesRenamed(text, { "docker.io/a/web:1": "r.test/web:1" })).toBe(text.replaceAll("a/web", "r.test/web"));
  const [endsWithIt] = objectsIn(text.slice(0, text.indexOf("    after")), "default");
  expect(endsWithIt.text).toContain(quoted);
});

it.each([
  ["a quote that only the next document closes", "a: 'one\n---\nb: two'\n", 1],
  ["a quote that runs into the next one", "a: 'one\nb: 'two'\n", 1],
  ["a mistake after such a text", "a:\n  b: 'one\n  two'\nc: 1\n\td: 2\n", 5],
])("names the line of %s", (_, text, line) => {
  expect(() => documentsIn(text)).toThrow(`line ${line} is not YAML`);
});
