import { expect, test } from "vitest";
import { refusalOf } from "../../test/import/load.ts";

const refusal = (...scripts) =>
  refusalOf([
    JSON.stringify({
      metadata: { name: "p" },
      spec: {
        nodes: [{ name: "n1", address: "192.0.2.1" }],
        scripts: scripts.map((script) => ({ name: "a", run: "true", ...script })),
      },
    }),
  ]).join("\n");

test("a script that could not be told apart, or whose turn would never come, is refused", () => {
  expect(refusal({}, { name: "b" })).toBe("");
  expect(refusal({}, {})).toMatch(/two scripts are named "a"/);
  expect(refusal({ files: [{ source: "a/x" }, { source: "b/x/" }] })).toMatch(/two files named x/);
  expect(refusal({ when: "afterAddons" })).toMatch(/afterAddons needs a cluster/);
  expect(refusal({ when: "afterAddons", addon: "web" })).toMatch(/no add-on is named "web"/);
  expect(refusal({ addon: "web" })).toMatch(/which side of the add-on/);
  expect(refusal({ select: { nodes: ["n2"] } })).toMatch(/no node is named "n2"/);
});
