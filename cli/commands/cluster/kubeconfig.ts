import { realpath, stat } from "node:fs/promises";
import { withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { readTextIfPresent, writePrivateFile } from "../../../shared/private-file.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface KubeconfigFlags extends OutputOptions {
  readonly context?: string;
  readonly plan?: string;
  readonly out?: string;
  readonly force?: boolean;
}

export async function kubeconfig(flags: KubeconfigFlags): Promise<void> {
  const { kubeconfig: text } = await withCoordinator(flags, (client) => client.getKubeconfig({ plan: flags.plan }));
  if (flags.out === undefined) return report(flags, { text, json: { kubeconfig: text } });
  await saveKubeconfig(flags.out, text, flags.force);
  report(flags, { text: `Wrote ${flags.out}.\n`, json: { file: flags.out } });
}

/** Writes a kubeconfig. Other content is replaced only with `force`, as the file may be ~/.kube/config. */
export async function saveKubeconfig(path: string, text: string, force = false): Promise<void> {
  const file = await realpath(path).catch(() => path);
  const existing = await stat(file).catch(() => undefined);
  if (existing && !existing.isFile()) {
    throw new KkError({ code: "usage", message: `${path} is not a regular file`, remedy: "Give the path of a file." });
  }
  if (existing?.size && !force && (await readTextIfPresent(file)) !== text) {
    const message = `${path} exists, with other content`;
    throw new KkError({ code: "change-refused", message, remedy: "Add --force to replace it." });
  }
  await writePrivateFile(file, text);
}
