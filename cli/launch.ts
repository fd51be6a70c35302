import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { Script } from "node:vm";

/**
 * Runs kkctl's bundle with the bytecode that the build left beside it, which halves the time to start. V8 ignores
 * bytecode of another Node.js release, and compiles the source as usual.
 */
export function launch(bundle: string, cachedData: Buffer | undefined): Script {
  const script = new Script(readFileSync(bundle, "utf8"), { filename: bundle, cachedData });
  script.runInThisContext()(createRequire(bundle), bundle);
  return script;
}
