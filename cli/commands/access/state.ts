import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { EMBEDDED, resolveContext } from "../../../client/contexts.ts";
import { embeddedCa, replaceEmbedded } from "../../../client/embedded.ts";
import { readBackup, readPassphrase, sealBackup } from "../../../shared/coordinator-home/backup-file.ts";
import { KkError } from "../../../shared/errors.ts";
import type { StateEntry } from "../../../shared/gen/kkctl/v1/access_pb.ts";
import { writePrivateFile } from "../../../shared/private-file.ts";
import { kkctlHome } from "../../../shared/product.ts";
import { note } from "../../../shared/terminal.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";

export interface StateFlags extends ConnectOptions, OutputOptions {
  readonly passphraseFile?: string;
}

export async function backup(file: string, flags: StateFlags): Promise<void> {
  const passphrase = await readPassphrase(flags.passphraseFile);
  const entries: StateEntry[] = [];
  await withCoordinator(flags, async ({ access }) => {
    for await (const { entry } of access.exportState({})) if (entry) entries.push(entry);
  });
  const sealed = await sealBackup(entries, passphrase);
  await writePrivateFile(file, sealed);
  report(flags, { text: `Wrote ${file}.\n`, json: { file, bytes: sealed.length } });
}

export async function restore(file: string, flags: StateFlags): Promise<void> {
  const home = kkctlHome();
  const { keys, entries } = await readBackup(file, await readPassphrase(flags.passphraseFile));
  const toEmbedded = (await resolveContext(home, flags.context)) === EMBEDDED;
  const localCa = await embeddedCa(home);
  if (toEmbedded && localCa !== keys.ca.certificatePem) {
    // A command such as `status` makes keys in an empty home, and those need not stand in the way.
    if (localCa !== undefined) await refuseIfUsed(flags);
    await replaceEmbedded(home, keys);
  }

  async function* requests(): AsyncIterable<{ entry: StateEntry }> {
    for (const entry of entries) yield { entry };
  }
  const { plans } = await withCoordinator(flags, ({ access }) => access.importState(requests()));
  if (!toEmbedded && localCa === keys.ca.certificatePem) {
    // The embedded coordinator is retired, or the agents would obey two that know nothing of each other.
    note(`The embedded coordinator has moved. Its old state is in ${await replaceEmbedded(home, undefined)}.`);
  }
  report(flags, { text: `Restored the keys, and the plans: ${plans.join(", ") || "none"}.\n`, json: { plans } });
}

async function refuseIfUsed(flags: ConnectOptions): Promise<void> {
  const { runs } = await withCoordinator(flags, (client) => client.listRuns({}));
  if (runs.length === 0) return;
  const message = "the embedded coordinator of this $KKCTL_HOME has other keys, and has run plans with them";
  throw new KkError({ code: "change-refused", message, remedy: "Restore into an empty $KKCTL_HOME." });
}
