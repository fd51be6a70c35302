import { mkdtempSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { saveKubeconfig } from "./kubeconfig.ts";

test("a kubeconfig replaces other content only if forced, and is for its owner alone", async () => {
  const folder = mkdtempSync(join(tmpdir(), "kkctl-kubeconfig-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  const path = join(folder, "config");
  writeFileSync(path, "other clusters", { mode: 0o644 });
  await expect(saveKubeconfig(path, "admin")).rejects.toMatchObject({ code: "change-refused" });
  expect(readFileSync(path, "utf8")).toBe("other clusters");
  await saveKubeconfig(path, "admin", true);
  expect([readFileSync(path, "utf8"), statSync(path).mode & 0o777]).toEqual(["admin", 0o600]);
});
