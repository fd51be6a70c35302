import { describe, expect, test } from "vitest";
import { parse, stringify } from "yaml";
import { LIMITS } from "../plan/limits.ts";
import { fixture, loadTexts, refusalOf } from "../test/import/load.ts";

const PLAN = `apiVersion: kkctl/v1
kind: Plan
metadata:
  name: prod
spec:
  nodes:
    - {name: cp1, address: 10.0.0.1, roles: [control-plane], labels: {zone: a}}
    - {name: w1, address: 10.0.0.2, roles: [worker], labels: {zone: a}}
  kubernetes:
    version: v1.34.3
    network: {plugin: bridge}
  mirrors:
    docker.io: [cache.example.test]
  packages:
    - curl
  files:
    - path: /etc/motd
      mode: "0644"
      content: |
        Grüße, 世界
`;
const CLUSTER = fixture("cluster");

const specOf = (text) => loadTexts([text]).plan.spec;
const utf16 = (text) => Buffer.from(text, "utf16le");

describe.each([
  ["a plan", PLAN],
  ["a KubeKey file", CLUSTER],
])("%s gives the clean file's result", (_, clean) => {
  test.each([
    ["with a BOM", `\uFEFF${clean}`],
    ["with CRLF", clean.replaceAll("\n", "\r\n")],
    ["as PowerShell writes it", utf16(`\uFEFF${clean.replaceAll("\n", "\r\n")}`)],
    ["in UTF-16 with no BOM", utf16(clean)],
    ["in big-endian UTF-16", utf16(`\uFEFF${clean}`).swap16()],
    ["as JSON with tabs", JSON.stringify(parse(clean), undefined, "\t")],
    ["with sorted keys", stringify(parse(clean), { sortMapEntries: true })],
    ["among empty and foreign documents", `---\n---\n${clean}---\napiVersion: v1\nkind: ConfigMap\n---\n`],
    ["in a list, as kubectl exports it", stringify({ apiVersion: "v1", kind: "List", items: [parse(clean)] })],
    ["with a version without v", clean.replace("version: v1.", "version: 1.")],
    ["with a null section", `${clean}  containerd:\n`],
    ["with an empty entry", clean.replace(/(nodes|hosts):\n( +)/, "$1:\n$2-\n$2")],
  ])("%s", (_, text) => {
    expect(specOf(text)).toEqual(specOf(clean));
  });
});

test("anchors and merge keys are expanded, and a key of the mapping's own wins", () => {
  const text = `x-node: &node {roles: [worker], labels: {zone: a}}\n${PLAN}`
    .replace("roles: [control-plane], labels: {zone: a}", "roles: [control-plane], <<: *node")
    .replace("10.0.0.2, roles: [worker], labels: {zone: a}", "10.0.0.2, <<: [*node]");
  expect(specOf(text)).toEqual(specOf(PLAN));
});

test("a registry may have a scheme, capitals and a trailing slash", () => {
  const [mirror] = specOf(PLAN.replace("cache.example", "HTTPS://Cache.Example").replace(".test]", ".test/]")).mirrors[
    "docker.io"
  ]!;
  expect(mirror).toEqual({ scheme: "https", host: "cache.example.test", path: "" });
});

test.each([
  ["a tab", PLAN.replace("  packages:\n    -", "  packages:\n\t-"), /^15 .*tab/],
  ["a duplicate key", `${PLAN}  packages: []\n`, /^21 .*"packages" is already on line 14/],
  ["Latin-1", Buffer.from(PLAN.replace("世界", ""), "latin1"), /^20 .*not UTF-8/],
  ["a mode in decimal", PLAN.replace('"0644"', "420"), /^18 .*octal or decimal/],
  ["two plans", `${PLAN}---\n${PLAN}`, /^22 .*second document/],
  ["a wrong apiVersion", PLAN.replace("kkctl/v1", "kkctl/v2"), /^1 .*kkctl\/v2/],
  ["a no-break space", PLAN.replace("version: ", "version:\u00a0"), /^10 .*no-break/],
  ["a code fence", `\`\`\`yaml\n${PLAN}\`\`\`\n`, /^1 .*Markdown/],
  ["a slip in KubeKey's kind", CLUSTER.replace("kind: Cluster", "kind: Clustr"), /^1 kind .*"Cluster"/],
  ["nothing", "# empty\n", /empty/],
])("%s is refused with its line", (_, text, expected) => {
  expect(refusalOf([text])).toEqual([expect.stringMatching(expected)]);
});

describe("limits", () => {
  const bomb = Array.from(
    { length: 12 },
    (_, level) => `a${level + 1}: &a${level + 1} [${Array(9).fill(`*a${level}`)}]`,
  );
  test.each([
    ["size", Buffer.alloc(LIMITS.bytes + 1, "#"), /larger than 16 MiB/],
    ["tokens", "\n".repeat(LIMITS.tokens + 1), /tokens/],
    ["nested brackets", "[".repeat(100_000), /nested/],
    ["nested dashes", "- ".repeat(100_000), /nested/],
    ["aliases of aliases", `a0: &a0 x\n${bomb.join("\n")}`, /aliases expanded/],
    ["aliases of long text", `a: &a ${"x".repeat(100_000)}\nb: [${Array(200).fill("*a")}]`, /aliases expanded/],
    ["an alias within its anchor", "a: &a [*a]", /no finished anchor/],
    ["a range", CLUSTER.replace("node[2:3]", "node[2:99999999999]"), /more than 50000 hosts/],
  ])("%s", (_, text, expected) => {
    expect(refusalOf([text])).toEqual([expect.stringMatching(expected)]);
  });
});
