import { execa } from "execa";
import { expect, it } from "vitest";

const REPORT = `import { getDefaultAutoSelectFamilyAttemptTimeout as get } from "node:net";
process.on("exit", () => console.error(get()));`;

// test/hosts/slow-line.test.ts shows what this setting does.
it.each(["kkctl", "kk-coordinator", "kk-agent"])("%s gives each address of a name two seconds", async (program) => {
  const hook = `--import=data:text/javascript,${encodeURIComponent(REPORT)}`;
  expect((await execa(process.execPath, [hook, `dist/${program}.mjs`, "--version"])).stderr).toBe("2000");
});
