import { expect, test } from "vitest";
import { digestIn } from "./digest.ts";

const [a, b] = ["a".repeat(64), "b".repeat(64)];

test.each([
  ["a bare digest", a, a],
  ["upper case and CRLF", `${a.toUpperCase()}\r\n`, a],
  ["a signed list", `-----BEGIN PGP SIGNED MESSAGE-----\n\n${b}  runc.arm64\n${a} *./runc.amd64\n-----BEGIN`, a],
  ["another file's line", `${b}  runc.arm64\n`, undefined],
  ["a web page", "<html>Sign in</html>", undefined],
])("reads %s", (_, text, hex) => {
  expect(digestIn(text, "example.test/v1/runc.amd64")).toBe(hex && `sha256:${hex}`);
});
