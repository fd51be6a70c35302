import { createWriteStream } from "node:fs";
import { chmod, cp, mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream/promises";
import { withAnyNode } from "../../cli/bundle/any-node.ts";
import { Contents } from "../../cli/bundle/export/contents.ts";
import { Downloads } from "../../cli/bundle/export/downloads.ts";
import { licencePath } from "../../cli/bundle/export/programs.ts";
import { gatherTools } from "../../cli/bundle/export/tools.ts";
import { runtimePath, TOOLS_FOLDER } from "../../cli/bundle/format/manifest.ts";
import { Registries } from "../../cli/bundle/images/registries.ts";
import { openSession } from "../../cli/bundle/session.ts";
import { readPlan } from "../../cli/plan/index.ts";
import { hasFailure, KkError } from "../../shared/errors.ts";
import { packageFile } from "../../shared/package-file.ts";
import type { Arch } from "../../shared/values/arch.ts";

const FOR_READERS = ["README.md", "docs", "examples"];

/** Makes, under `folder`, the kkctl that a bundle carries, with the manual beside it. Gives its path. */
export async function stageTree(planPath: string, arch: Arch, folder: string): Promise<string> {
  const loaded = withAnyNode(await readPlan(planPath, { needs: [], hostless: true }));
  const session = await openSession(loaded, {});
  const contents = new Contents(session, undefined);
  const registries = new Registries(session);
  const downloads = new Downloads(session, registries);
  await gatherTools([arch], { loaded, session, contents, downloads }).finally(() => registries.close());
  if (hasFailure(contents.problems)) throw new KkError(contents.problems);
  if (!contents.entries.some(({ path }) => path === licencePath(runtimePath(arch)))) {
    throw new KkError({
      code: "input-unreadable",
      message: `the Node.js for ${arch} has no licence file, and a release must carry one`,
      remedy: `Give --plan a plan whose agent.runtime.${arch} is a .tar.gz from nodejs.org.`,
    });
  }

  for (const entry of contents.entries) {
    const path = join(folder, entry.path);
    await mkdir(dirname(path), { recursive: true });
    await pipeline(contents.open(entry), createWriteStream(path, { mode: entry.executable ? 0o755 : 0o644 }));
  }
  const tree = join(folder, TOOLS_FOLDER);
  await cp(join(tree, "kkctl"), join(tree, "kk-coordinator")); // the launcher runs the program that it is named after
  await chmod(join(tree, "kk-coordinator"), 0o755);
  for (const name of FOR_READERS) await cp(packageFile(name), join(tree, name), { recursive: true });
  return tree;
}
