import { withCoordinator } from "../../../client/connect.ts";
import { BACKUP_COPY } from "../../../shared/backup/names.ts";
import { readPassphrase } from "../../../shared/coordinator-home/backup-file.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { fetchSnapshot } from "../cluster/etcd.ts";

export interface BackupFlags extends FollowOptions {
  readonly plan?: string;
  readonly out?: string;
  readonly passphraseFile?: string;
}

/** `kkctl backup`: has a control plane make the backup, and fetches it as it is, already encrypted. */
export async function backup(flags: BackupFlags): Promise<void> {
  const { plan, out, passphraseFile } = flags;
  const passphrase = passphraseFile || process.env.KKCTL_PASSPHRASE ? await readPassphrase(passphraseFile) : "";
  const value = { plan, passphrase, keepCopy: out !== undefined };
  await withCoordinator(flags, (client) =>
    startAndFollow(client, { case: "backup", value }, flags, async ({ id }, current) => {
      const [{ node = "" } = {}] = (await current.getRun({ id })).tasks;
      if (out !== undefined) await fetchSnapshot(current, plan, { node, name: BACKUP_COPY }, out);
      const text =
        out === undefined ? `Sent a backup from ${node} to the plan's bucket.\n` : `Saved a backup as ${out}.\n`;
      return { text, json: { node, file: out ?? null } };
    }),
  );
}
