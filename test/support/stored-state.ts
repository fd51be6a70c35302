import { join } from "node:path";
import { toBinary } from "@bufbuild/protobuf";
import { EmptySchema } from "@bufbuild/protobuf/wkt";
import { Seal } from "../../coordinator/store/seal.ts";
import { readBackup } from "../../shared/coordinator-home/backup-file.ts";
import { StateKind } from "../../shared/gen/kkctl/v1/access_pb.ts";
import type { Lab } from "../lab/lab.ts";
import { runKkctl } from "./kkctl.ts";

const PASSPHRASE = "long enough to pass";

/** All that the lab's coordinator has stored, in clear, as whoever has a backup and its passphrase could read it. */
export async function storedState(lab: Lab): Promise<string> {
  const file = join(await lab.tempDir("backup"), "state");
  const { exitCode, stderr } = await runKkctl(["state", "backup", file], {
    lab,
    env: { KKCTL_PASSPHRASE: PASSPHRASE },
  });
  if (exitCode !== 0) throw new Error(stderr);
  const { keys, entries } = await readBackup(file, PASSPHRASE);
  const seal = new Seal(keys.stateKey);
  const opened = entries
    .filter(({ kind }) => kind !== StateKind.KEYS)
    .map(({ kind, name, data }) => seal.open(kind === StateKind.LOG ? `journal.${name}` : name, EmptySchema, data));
  return Buffer.concat(opened.map((message) => toBinary(EmptySchema, message))).toString("latin1");
}
