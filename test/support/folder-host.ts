import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { createHost } from "../../agent/host/local-host.ts";
import { tempDir } from "./temp-dir.ts";

/** A host confined to a new folder that has these files. It can run no program. */
export function folderHost(files: Record<string, string | Uint8Array> = {}) {
  const root = tempDir("host");
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(root, path)), { recursive: true });
    writeFileSync(join(root, path), content);
  }
  return createHost(root);
}

/** A resource's context on such a host, where `answer` stands in for programs and `ran` lists the calls. */
export function scriptedContext(files: Record<string, string | Uint8Array>, answer = async (_argv: string[]) => ({})) {
  const ran: string[] = [];
  const run = async (argv: string[]) => {
    ran.push(argv.join(" "));
    return { exitCode: 0, stdout: "", stderr: "", ...(await answer(argv)) };
  };
  const host = Object.assign(folderHost(files), { run, tryRun: run });
  return { host, files: host, ran, signal: new AbortController().signal, log: () => {} };
}
