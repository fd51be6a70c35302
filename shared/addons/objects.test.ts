import { expect, test } from "vitest";
import { parse } from "yaml";
import { valuesIn } from "./documents.ts";
import { objectsIn, withKeepPolicy } from "./objects.ts";

test("objects keep their text, lists are opened, and the namespace has a default", () => {
  const first = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {mode: 0644}\n";
  const list = "{kind: List, items: [{apiVersion: v1, kind: Service, metadata: {name: b, namespace: other}}]}";
  expect(objectsIn(`# note\n---\n${first}---\n# empty\n---\n${list}`, "home")).toMatchObject([
    { ref: { kind: "ConfigMap", name: "a", namespace: "home" }, text: first },
    { ref: { kind: "Service", name: "b", namespace: "other" } },
  ]);
});

test("what is no object is refused by its line, and its text is not quoted", () => {
  expect(() => objectsIn("\n\npassword: hunter2", "")).toThrow(/^the object at line 3 lacks apiVersion/);
  expect(() => objectsIn("a: 1\npassword: hunter2: x", "")).toThrow(/^line 2 is not YAML \(\w+\)$/);
});

test.each([
  ["metadata:\n  name: d\n", {}],
  ["metadata: {name: d}\n", {}],
  ["metadata:\n  annotations:\n  name: d\n", {}],
  ["metadata:\n  name: d\n  annotations: null # none\n", {}],
  ["metadata:\n  name: d\n  annotations:\n\n    \n", {}],
  ["metadata:\n  name: d\n  annotations: {}\n", {}],
  ["metadata:\n  name: d\n  annotations:\n    # why\n    a: b\n", { a: "b" }],
  ['"metadata": {"name": "d", "annotations": {"a": "b"}}\n', { a: "b" }],
  ["metadata: {name: d, annotations: {helm.sh/resource-policy: keep}}\n", {}],
])("a volume claim with %j is marked to be kept", (metadata, others) => {
  expect(parse(withKeepPolicy(`kind: PersistentVolumeClaim\n${metadata}spec: {a: 1}\n`))).toEqual({
    kind: "PersistentVolumeClaim",
    metadata: { name: "d", annotations: { ...others, "helm.sh/resource-policy": "keep" } },
    spec: { a: 1 },
  });
});

test("other kinds are not marked", () => {
  const text = "kind: Deployment\nmetadata: {name: d}\n";
  expect(withKeepPolicy(text)).toBe(text);
});

test("an address is no secret, as an error about the network must name it", () => {
  expect(valuesIn(['{"MASTER_NODES": "192.0.2.11", "peer": "2001:db8::1", "url": "u:p@192.0.2.1"}'])).toEqual([
    "u:p@192.0.2.1",
  ]);
});

test("any longer value may be a secret, and no key is", () => {
  expect(valuesIn(["password: hunter2\nenabled: true", '{"pins": [12345678]}'])).toEqual(["hunter2", "12345678"]);
});
