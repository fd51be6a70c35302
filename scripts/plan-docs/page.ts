import { LIMITS } from "../../plan/limits.ts";
import { declaredSchema, editorSchema } from "./json-schema.ts";
import { fieldTables } from "./reference.ts";

const count = (value: number): string => value.toLocaleString("en-US");

/** The generated files, by path from the repository's root. */
export function planDocs(): Record<string, string> {
  return { "docs/plan.md": page(), "docs/plan.schema.json": `${JSON.stringify(editorSchema(), undefined, 2)}\n` };
}

function page(): string {
  return `<!-- Written by \`npm run docs:plan\` from coordinator/plan/schema and scripts/plan-docs. -->

# The plan

A plan is one YAML or JSON file that describes a fleet. \`kkctl init\` prints one to start from, and \`kkctl validate\`
reports all its mistakes at once. For completion in an editor, copy [plan.schema.json](plan.schema.json) beside the
plan and make this its first line:

\`\`\`yaml
# yaml-language-server: $schema=plan.schema.json
\`\`\`

## How a plan is read

| Written | Read as |
|---|---|
| UTF-8 or UTF-16, with or without a BOM, with any line ends | The same text. Line ends in a block of text become LF |
| An unquoted \`1.30\`, \`0644\`, \`007\` or \`true\` where text is wanted | The text as typed |
| \`yes\`, \`no\`, \`on\`, \`off\` or a quoted number where a boolean or number is wanted | That boolean or number |
| One value where a list is wanted | A list of one |
| A field with no value, or an empty item of a list | Left out. An empty secret is refused |
| Anchors and \`<<\` | Expanded. A key that starts with \`x-\` is ignored, so it can hold anchors |
| Documents of another \`kind\` | Set aside with a note. [KubeKey's](from-kubekey.md) are imported |
| A version without \`v\`; a registry with a scheme, capitals or a trailing slash | The clean form |

What has two readings is refused, with its line: a duplicate key, an unquoted mode such as \`420\` (which is 0644 in
decimal), and an unquoted \`yes\` or \`0644\` in settings that are passed through.

## Types

| Type | Is |
|---|---|
| secret | Text, \`{env: NAME}\` or \`{file: PATH}\`. A file's last line end is dropped. For a key or certificate, text that is not PEM is a path |
| selector | Any of \`nodes\` (names), \`roles\`, \`labels\` and \`os\` (an ID or ID_LIKE of os-release). A node must match every one that is given |
| passed through | Another program's settings, in YAML's own types |

Durations are written as \`90s\`, \`5m\`, \`12h\` or \`30d\`. Paths on the operator's machine are relative to the plan's
folder, and may start with \`~\`. Only \`kkctl\` reads them and the variables, and it sends no SSH secret to the coordinator.

## Limits

| Of | Limit |
|---|---|
| A file, and its text with aliases expanded | ${LIMITS.bytes / 2 ** 20} MiB |
| YAML tokens in a file (a node takes about 70) | ${count(LIMITS.tokens)} |
| Keys and values, with aliases expanded | ${count(LIMITS.values)} |
| Nesting | ${LIMITS.depth} levels |
| Hosts that KubeKey's ranges stand for | ${count(LIMITS.rangeHosts)} |

Each is checked in a pass that keeps nothing, which counts low where it is unsure.
What it misses is found by parsing, so that refusal takes as long as validating the file would.

| \`kkctl validate\` of | CPU time | Peak memory |
|---|---|---|
| 1 node | 0.5 s | 75 MB |
| 1,000 nodes | 1.2 s | 115 MB |
| 10,000 nodes (0.9 MB) | 3.1 s | 212 MB |
| 14 MB of tokens, refused | 1.5 s | 141 MB |
| A small file past the limit on nesting, aliases or ranges, refused | 0.5 s | 75 MB |
| 25,000 nodes and then too much nesting or too many aliases, refused | 1.8 s | 93 MB |
| 10,000 hosts of KubeKey and then too large a range, refused | 1.2 s | 90 MB |

Each is one run's \`getrusage\`, with Node.js 20.20 on a busy two-core x86-64 machine. A node has a role and two labels.

## Fields

Sections after the first are under \`spec\`. \`[]\` is an item of a list, and \`KEY\` a key that you choose.

${fieldTables(declaredSchema())}`;
}
