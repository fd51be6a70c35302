import { fromJsonString } from "@bufbuild/protobuf";
import { BACKUP_SETTINGS, SEALED_PLAN } from "../../../shared/backup/names.ts";
import { KkError } from "../../../shared/errors.ts";
import {
  type BackupSettings,
  BackupSettingsSchema,
  type BucketCheck,
  type MakeBackup,
} from "../../../shared/gen/kkctl/v1/backup_pb.ts";
import type { Host, ReadHost } from "../../host/host.ts";
import { type Action, type Resource, required } from "../resource.ts";

const work = (): Promise<typeof import("./make.ts")> => import("./make.ts");

/** A resource with no state, which the engine verifies when its spec changes. So an outage of S3 stops no other change. */
export const bucketCheck: Resource<BucketCheck, null> = {
  observe: async () => null,
  compare: () => undefined,
  apply: async () => {},
  async verify(_, { host, signal }) {
    const settings = await readSettings(host);
    await (await work()).proveBucket(settings, required(settings.s3, "a bucket"), signal);
  },
};

/** The action that makes a backup now. */
export const makeBackup: Action<MakeBackup> = {
  interruptible: true,
  guard: async ({ settings }) => ({ summary: `make a backup${settings?.s3 ? ", and send it to S3" : ""}` }),
  run: async (spec, context) => (await work()).makeBackup(spec, context),
};

/** `kk-agent send-backup`, which the timer runs after each snapshot. It needs no agent that is serving. */
export async function sendBackupCommand(host: Host): Promise<void> {
  const settings = await readSettings(host);
  const spec = { settings, sealedPlan: Buffer.from(await readPlanned(host, SEALED_PLAN), "base64"), keepCopy: false };
  const log = (line: string): void => void process.stdout.write(`${line}\n`);
  await (await work()).makeBackup(spec, { host, signal: new AbortController().signal, log });
}

async function readSettings(host: ReadHost): Promise<BackupSettings> {
  return fromJsonString(BackupSettingsSchema, await readPlanned(host, BACKUP_SETTINGS), { ignoreUnknownFields: true });
}

async function readPlanned(host: ReadHost, path: string): Promise<string> {
  const text = await host.readText(path);
  if (text) return text;
  const remedy = "Apply a plan that has kubernetes.etcd.backup.s3.";
  throw new KkError({ code: "not-found", message: `${path} is missing`, remedy });
}
