import { expect, it } from "vitest";
import { findViolations } from "./import-rules.ts";

const check = (files: Record<string, string>) => findViolations(new Map(Object.entries(files)));

it.each([
  ["shared/a.ts", 'import { b } from "./b.ts";'],
  ["shared/a.ts", 'import manifest from "../package.json" with { type: "json" };'],
  ["agent/a/b.ts", 'import { c } from "../../shared/c.ts";'],
  ["cli/a.ts", 'import { b } from "../client/b.ts";'],
  ["compile/a.ts", 'import { b } from "../plan/model/b.ts";'],
  ["compile/variants.ts", 'import { b } from "./runtimes/b/index.ts";'],
  ["coordinator/nats/a.ts", 'import { connect } from "nats";'],
  ["coordinator/api/a.ts", 'import { Server } from "@grpc/grpc-js";'],
  ["agent/a.test.ts", 'import { b } from "../test/support/index.ts";'],
  ["agent/a.ts", '// import("nats")\n/*\nimport "nats";\n*/\nconst text = `\nimport "nats";`;'],
])("allows in %s: %s", (path, source) => {
  expect(check({ [path]: source })).toEqual([]);
});

it.each([
  ["shared/a.ts", 'import { b } from "../agent/b.ts";', "shared imports only shared"],
  ["shared/a.ts", 'import type {\n  B,\n} from "../cli/b.ts";', "shared imports only shared"],
  ["agent/a.ts", 'export * from "../coordinator/index.ts";', "agent imports only"],
  ["agent/a.ts", 'import "../shared/../test/b.ts";', "agent imports only"],
  ["coordinator/a.ts", 'const b = await import("../agent/b.ts");', "coordinator imports only"],
  ["cli/a.ts", 'import { b } from "../coordinator/b.ts";', "cli imports only"],
  ["plan/a.ts", 'import type { B } from "../compile/b.ts";', "plan imports only"],
  ["compile/graph/a.ts", 'import { b } from "../distributions/k3s/b.ts";', "names a variant"],
  ["cli/a.ts", 'import { b } from "./b.js";', "imports end in .ts"],
  ["coordinator/a.ts", 'import type { KV } from "nats/lib/kv";', "only coordinator/nats"],
  ["plan/a.ts", 'import type { Client } from "@grpc/grpc-js";', "no NATS or gRPC"],
])("refuses in %s: %s", (path, source, rule) => {
  expect(check({ [path]: source })).toEqual([expect.stringContaining(rule)]);
});

it("follows the compiler's imports to gRPC, through cycles but not through types", () => {
  const files = {
    "compile/a.ts": '/** "/*" */\nimport { b } from "../shared/b.ts";',
    "compile/types.ts": 'import type { B } from "../shared/b.ts";',
    "shared/b.ts": 'import "./c.ts";',
    "shared/c.ts": 'import "./b.ts";\nimport { Server } from "@grpc/grpc-js";',
  };
  expect(check(files)).toEqual([
    "compile/a.ts:2: imports shared/b.ts, but plan, compile and kubekey load no NATS or gRPC " +
      "(shared/b.ts -> shared/c.ts -> @grpc/grpc-js)",
  ]);
});

it.each([
  ["two folders", { "agent/a/x.ts": "../b/y.ts", "agent/b/z.ts": "../a/w.ts" }],
  [
    "three deep folders",
    { "agent/r/a/x.ts": "../b/x.ts", "agent/r/b/y.ts": "../c/d/x.ts", "agent/r/c/y.ts": "../a/y.ts" },
  ],
  ["a folder and a file beside it", { "agent/table.ts": "./a/x.ts", "agent/a/y.ts": "../table.ts" }],
])("refuses a cycle of %s, also through types", (_, imports) => {
  const files = Object.entries(imports).map(([path, target]) => [path, `import type { T } from "${target}";`]);
  expect(check(Object.fromEntries(files))).toEqual([expect.stringContaining("is in a cycle")]);
});

it("allows a folder between an interface and a table of its own parent", () => {
  expect(check({ "agent/table.ts": 'import "./a/x.ts";', "agent/a/x.ts": 'import "../shape.ts";' })).toEqual([]);
});
