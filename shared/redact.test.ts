import fc from "fast-check";
import { expect, it } from "vitest";
import { createRedactor } from "./redact.ts";

const secret = "p@ss\"wo\\rd/&'100%";
const redact = createRedactor([secret, ""]);

it.each([
  ["as it is", secret],
  ["in JSON or TOML", JSON.stringify(secret).slice(1, -1)],
  ["in single-quoted YAML", secret.replaceAll("'", "''")],
  ["in a URL", encodeURIComponent(secret)],
  ["in base64", btoa(secret)],
])("blanks a secret %s", (_, form) => {
  expect(redact(`before ${form} after`)).toBe("before [redacted] after");
});

it("blanks a secret at any place in longer base64", () => {
  const property = fc.property(fc.string(), fc.string(), (user, rest) => {
    const text = Buffer.from(`${user}:${secret}${rest}`).toString("base64");
    expect(text.length - redact(text).replace("[redacted]", "").length).toBeGreaterThanOrEqual(secret.length);
  });
  fc.assert(property, { seed: 1 });
});

it("leaves nothing of secrets that overlap", () => {
  expect(createRedactor(["abcdef", "defghi"])("<abcdefghi>")).toBe("<[redacted]>");
});

it("blanks each line of a key", () => {
  expect(createRedactor(["first-line\nsecond-line\n"])("+first-line\n+second-line")).toBe("+[redacted]\n+[redacted]");
});
