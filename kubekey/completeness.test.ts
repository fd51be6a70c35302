import { describe, expect, test } from "vitest";
import { parse } from "yaml";
import { fixture, importTexts, loadTexts } from "../test/import/load.ts";

const NAMES = ["cluster", "cluster-full", "manifest", "config", "kkcluster", "kkcluster-v4"];

describe.each(NAMES)("%s", (name) => {
  test("gives the same plan directly and through the written one", () => {
    expect(loadTexts([importTexts([fixture(name)])]).document).toEqual(loadTexts([fixture(name)]).document);
  });

  test("loses no value: changing any one changes the plan or is noted", () => {
    const documents = fixture(name)
      .split(/^---\n/m)
      .map((part) => parse(part));
    const outcome = () => {
      const text = documents.map((document) => JSON.stringify(document)).join("\n---\n");
      try {
        return { plan: importTexts([text]), noted: loadTexts([text]).notes.map(({ source }) => source.field) };
      } catch (caught) {
        return { plan: caught.message, noted: [] };
      }
    };
    const original = outcome();
    const lost = [];
    const visit = (parent, path) => {
      for (const [key, value] of Object.entries(parent)) {
        const field = Array.isArray(parent)
          ? `${path}[${key}]`
          : /^[\w-]+$/.test(key)
            ? `${path}.${key}`
            : `${path}["${key}"]`;
        if (typeof value === "object") visit(value, field);
        if (typeof value === "object" || value === "") continue;
        parent[key] = { string: `x${value}`, number: value + 1, boolean: !value }[typeof value];
        const changed = outcome();
        parent[key] = value;
        const isNoted = [...original.noted, ...changed.noted].some(
          (noted) => noted.includes(".") && field.startsWith(noted),
        );
        if (changed.plan === original.plan && !isNoted) lost.push(field);
      }
    };
    for (const { spec } of documents) visit(spec ?? {}, "spec");
    expect(lost).toEqual([]);
  });
});
