import { expect, it } from "vitest";
import { merged } from "../../shared/containerd/tables.ts";
import { unitCommandLine, yamlDocuments } from "./encoding.ts";

it("quotes strings that Go would read as something else", () => {
  expect(yamlDocuments({ a: "yes", b: "0644", c: "1e3" })).toBe('a: "yes"\nb: "0644"\nc: "1e3"\n');
});

it("keeps systemd from expanding or splitting a word", () => {
  expect(unitCommandLine(["/bin/x", '--a=5% "$HOME"\n'])).toBe('/bin/x \\\n  "--a=5%% \\"$$HOME\\"\\n"');
});

it("merges maps and replaces lists", () => {
  expect(merged({ a: { b: 1, c: [1] } }, { a: { c: [2] } })).toEqual({ a: { b: 1, c: [2] } });
});
