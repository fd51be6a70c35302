import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { planDocs } from "./page.ts";

test.each(Object.entries(planDocs()))("%s is current", (path, text) => {
  const kept = readFileSync(new URL(`../../${path}`, import.meta.url), "utf8");
  expect(kept === text, "run `npm run docs:plan` and commit the result").toBe(true);
});
