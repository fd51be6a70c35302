import { cpSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { execa } from "execa";
import { expect, it } from "vitest";
import { BYTECODE_FILE } from "../../cli/launch.ts";
import { packageFile } from "../../shared/package-file.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { tempDir } from "../support/index.ts";

it("builds bytecode that V8 accepts", async () => {
  const input = `const [source, cachedData] = process.argv.slice(2).map((path) => require("fs").readFileSync(path));
    console.log(new (require("vm").Script)(String(source), { cachedData }).cachedDataRejected)`;
  const files = ["kkctl.js", BYTECODE_FILE].map((name) => packageFile(`dist/${name}`));
  expect((await execa(process.execPath, ["-", ...files], { input })).stdout).toBe("false");
});

it("starts kkctl with bytecode that is cut short, and with none", async () => {
  const dist = tempDir("dist");
  cpSync(packageFile("dist"), dist, { recursive: true });
  const version = async () => (await execa(process.execPath, [join(dist, "kkctl.mjs"), "--version"])).stdout;
  const bytecode = join(dist, BYTECODE_FILE);
  writeFileSync(bytecode, readFileSync(bytecode).subarray(0, 100_000));
  expect(await version()).toBe(PRODUCT_VERSION);
  rmSync(bytecode);
  expect(await version()).toBe(PRODUCT_VERSION);
});

it("prints nothing of a plan when the YAML library's tracing variables are set", async () => {
  const args = [packageFile("dist/kkctl.mjs"), "validate", packageFile("examples/confined-hosts.yaml")];
  const validate = async (env) => (await execa(process.execPath, args, { env })).stdout;
  expect(await validate({ LOG_TOKENS: "1", LOG_STREAM: "1" })).toBe(await validate({}));
});
