import { realpath, stat } from "node:fs/promises";
import { parse } from "yaml";
import { withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { readTextIfPresent, writePrivateFile } from "../../../shared/private-file.ts";
import { timestampOf } from "../../../shared/words.ts";
import { secondsOf } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface KubeconfigFlags extends OutputOptions {
  readonly context?: string;
  readonly plan?: string;
  readonly user?: string;
  readonly group?: string[];
  readonly ttl?: string;
  readonly out?: string;
  readonly force?: boolean;
}

export async function kubeconfig(flags: KubeconfigFlags): Promise<void> {
  const { kubeconfig: text, expires } = await request(flags);
  const { contexts: listed } = parse(text) as { contexts: { name: string }[] };
  const contexts = listed.map(({ name }) => name);
  if (flags.out !== undefined) await saveKubeconfig(flags.out, text, flags.force);
  if (expires) process.stderr.write(`The certificate of ${flags.user} expires at ${expires}, and cannot be revoked.\n`);
  if (contexts.length > 1) {
    process.stderr.write(
      `The control planes share no address, so the context ${contexts[0]} dials only one of them. ` +
        `If that is down, give kubectl --context with one of ${contexts.slice(1).join(", ")}.\n`,
    );
  }
  const json = { contexts, expires };
  if (flags.out === undefined) return report(flags, { text, json: { kubeconfig: text, ...json } });
  report(flags, { text: `Wrote ${flags.out}.\n`, json: { file: flags.out, ...json } });
}

async function request(flags: KubeconfigFlags): Promise<{ kubeconfig: string; expires: string | null }> {
  const { plan, user, group: groups, ttl } = flags;
  if (user !== undefined) {
    const seconds = secondsOf("--ttl", ttl ?? "8h");
    const issued = await withCoordinator(flags, (client) => client.issueKubeconfig({ plan, user, groups, seconds }));
    return { kubeconfig: issued.kubeconfig, expires: timestampOf(issued.expiresUnixMs) };
  }
  if (groups !== undefined || ttl !== undefined) {
    const message = "--group and --ttl are for a user's kubeconfig, and do not limit the admin's";
    throw new KkError({ code: "usage", message, remedy: "Add --user NAME." });
  }
  return { ...(await withCoordinator(flags, (client) => client.getKubeconfig({ plan }))), expires: null };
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
