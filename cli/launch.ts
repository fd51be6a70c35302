import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Script } from "node:vm";

/** Bytecode is good only for the Node.js that made it. With any other, kkctl is compiled as it starts. */
export const BYTECODE_FILE = `kkctl-${process.version}-${process.platform}-${process.arch}.bytecode`;

/** Runs kkctl's bundle. */
export function launch(bundle: string, cachedData: Buffer | undefined): Script {
  const script = new Script(readFileSync(bundle, "utf8"), { filename: bundle, cachedData });
  script.runInThisContext()(createRequire(bundle), bundle);
  return script;
}
