import { expect, it } from "vitest";
import { unifiedDiff } from "./unified-diff.ts";

it("shows a change, a new file and a removal", () => {
  expect(unifiedDiff("/f", "a\nb\n", Buffer.from("a\nc\n"))).toBe("--- /f\n+++ /f\n@@ -1,2 +1,2 @@\n a\n-b\n+c\n");
  expect(unifiedDiff("/f", undefined, "a\n")).toBe("--- /dev/null\n+++ /f\n@@ -0,0 +1,1 @@\n+a\n");
  expect(unifiedDiff("/f", "a\n", undefined)).toBe("--- /f\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-a\n");
});

it("shows nothing of equal, binary or very large content", () => {
  expect(unifiedDiff("/f", "a", "a")).toBeUndefined();
  expect(unifiedDiff("/f", "a", Buffer.from([0xff, 0xfe]))).toBeUndefined();
  expect(unifiedDiff("/f", "a\0", "b")).toBeUndefined();
  expect(unifiedDiff("/f", "a", "b".repeat(1_000_000))).toBeUndefined();
});
