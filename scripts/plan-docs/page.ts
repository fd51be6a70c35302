import { LIMITS } from "../../plan/limits.ts";
import { declaredSchema, editorSchema } from "./json-schema.ts";
import { fieldTables } from "./reference.ts";

const count = (value: number): string => value.toLocaleString("en-US");

/** The generated files, by path from the repository's root. */
export function planDocs(): Record<string, string> {
  return {
    "docs/reference/plan.md": page(),
    "docs/plan.schema.json": `${JSON.stringify(editorSchema(), undefined, 2)}\n`,
  };
}

function page(): string {
  return `<!-- Written by \`npm run docs:plan\` from the plan's schema and scripts/plan-docs. -->

# The plan

A plan is one YAML or JSON file that describes a fleet. This page lists [all its fields](#fields). To start a plan and
have all its mistakes reported at once, run:

\`\`\`sh
kkctl init > plan.yaml
kkctl validate plan.yaml
\`\`\`

For completion in an editor, copy [plan.schema.json](../plan.schema.json) beside the plan and make this its first line:

\`\`\`yaml
# yaml-language-server: $schema=plan.schema.json
\`\`\`

## Types

A **secret** is text, \`{env: NAME}\`, \`{file: PATH}\` or
[\`{exec: [PROGRAM, ARGUMENT]}\`](../guides/environments.md#take-a-secret-from-a-program). The last line end of a file or of
a program's output is dropped. Where the field is a key or a certificate, text that is not PEM is taken as a path.

A **selector**, such as \`select: {roles: [worker], labels: {zone: a}}\`, limits an entry to some nodes. It can have
\`nodes\` (their names), \`roles\`, \`labels\` and \`os\` (an \`ID\` or \`ID_LIKE\` from os-release). A node must match every one of
these that you give.

A field that is **passed through** holds another program's settings, in YAML's own types.

Durations are written as \`90s\`, \`5m\`, \`12h\` or \`30d\`. Paths on your own machine are relative to the file that has them, and
may start with \`~\`. Only \`kkctl\` reads those files and the environment variables, and it sends no node's SSH secret to
the coordinator.

## Fields

The fields of every table but the first are under \`spec\`. \`[]\` stands for an item of a list, and \`KEY\` for a key that
you choose.

${fieldTables(declaredSchema())}
## How a plan is read

kkctl accepts a value in another form wherever its meaning is clear.

| What you write | How it is read |
|---|---|
| UTF-8 or UTF-16, with or without a BOM, with any line ends | As the same text. Line ends in a block of text become LF. |
| An unquoted \`1.30\`, \`0644\`, \`007\` or \`true\` where text is wanted | As the text that you typed. |
| \`yes\`, \`no\`, \`on\`, \`off\` or a quoted number where a boolean or number is wanted | As that boolean or number. |
| One value where a list is wanted | As a list of one. |
| A field with no value, or an empty item of a list | As if it were left out. An empty secret is refused. |
| Anchors and \`<<\` | They are expanded. A key that starts with \`x-\` is ignored, so it can hold anchors. |
| Documents of another \`kind\` | They are set aside with a note. [KubeKey's](../guides/from-kubekey.md) are imported. |
| A version without \`v\`, or a registry with a scheme, capitals or a trailing slash | As its normal form. |

Anything that could be read in two ways is refused, with its line. That covers a duplicate key, an unquoted mode such as
\`420\` (which is 0644 in decimal), and an unquoted \`yes\` or \`0644\` in settings that are passed through.

## Limits

| What | Limit |
|---|---|
| A file, and its text with aliases expanded | ${LIMITS.bytes / 2 ** 20} MiB |
| YAML tokens in a file (a node takes about 70) | ${count(LIMITS.tokens)} |
| Keys and values, with aliases expanded | ${count(LIMITS.values)} |
| Nesting | ${LIMITS.depth} levels |
| Hosts that KubeKey's ranges stand for | ${count(LIMITS.rangeHosts)} |

kkctl checks these limits in a quick first pass that keeps nothing in memory, and that counts low where it is unsure.
Whatever that pass misses is found by parsing, so such a refusal takes as long as validating the file would.
[Performance](../internals/performance.md#reading-large-plans) has the times.
`;
}
