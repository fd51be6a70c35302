import { expect, test } from "vitest";
import { refuseOversized } from "./size-limits.ts";

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const flowBomb = times(12, (n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`)}]`);
const blockBomb = times(12, (n) => `a${n + 1}: &a${n + 1}\n${`  - *a${n}\n`.repeat(9)}`);
const big = `[${Array(2000).fill("x")}]`;
const uses = `uses: [${Array(1000).fill("*a")}]`;

test.each([
  ["brackets", `a: 1\nb: ${"[".repeat(100)}`, /nested/],
  ["dashes", "- ".repeat(100), /nested/],
  ["indentation", times(100, (n) => `${" ".repeat(n)}a:`).join("\n"), /nested/],
  ["aliases in brackets", `a0: &a0 x\n${flowBomb.join("\n")}`, /1000000 values/],
  ["aliases in blocks", `a0: &a0 x\n${blockBomb.join("")}`, /1000000 values/],
  ["one level too many", `a: ${"[".repeat(64)}x`, /nested/],
  ["aliases of an empty list", `a0: &a0 []\n${flowBomb.join("\n")}`, /1000000 values/],
  ["aliases of a block of text", `a: &a |\n${"  xxxx\n".repeat(10_000)}${uses}`, /16 MiB/],
  ["aliases of long text", `a: &a ${"x".repeat(100_000)}\n${uses}`, /16 MiB/],
  ["ranges", "spec:\n  roleGroups:\n    etcd:\n    - a[1:30000]\n    worker: ['b[1:30000]']", /50000 hosts/],
  ["ranges in JSON", '{"spec": {"roleGroups": {"worker": ["a[1:50001]"]}}}', /50000 hosts/],
])("%s are refused with no parsing", (_, text, expected) => {
  expect(() => refuseOversized(text, "f")).toThrow(expected);
});

test.each([
  ["what follows an anchor's value", `l:\n- k: &a 1\n  other: ${big}\n${uses}`],
  ["what follows an anchor's block", `l:\n- k: &a\n    x: 1\n  other: ${big}\n${uses}`],
  ["what follows an anchor in brackets", `l: [&a [1], ${big}]\n${uses}`],
  ["the value of an anchored key", `&a k: ${big}\n${uses}`],
  ["an anchor that was defined anew", `k: &a ${big}\nl: &a 1\n${uses}`],
  ["what follows an anchor's block of text", `l:\n- k: &a |\n    x\n  other: ${big}\n${uses}`],
  ["the last level", `a: ${"[".repeat(63)}x, []`],
  ["what an escape takes to write", `a: &a "${"\\U0000263A".repeat(10_000)}"\n${uses}`],
  ["brackets in text", `a: |\n  ${"[".repeat(100)}\nb: "${"{".repeat(100)}" # ${"[".repeat(100)}`],
  ["the last host of a range", "spec:\n  roleGroups:\n    worker:\n    - a[1:50000]"],
  ["a range after the groups", "spec:\n  roleGroups: {}\n  files:\n  - content: a[1:99999]"],
  ["a range in a chart's values", "spec:\n  addons:\n  - values:\n      roleGroups:\n      - a[1:99999]"],
  ["siblings", times(100, (n) => `a${n}:\n  - b: [1]\n    c: {d: 2}`).join("\n")],
])("%s does not count", (_, text) => {
  expect(() => refuseOversized(text, "f")).not.toThrow();
});
