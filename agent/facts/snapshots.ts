import { KkError } from "../../shared/errors.ts";
import type { ReadHost } from "../host/host.ts";

interface SnapshotFile {
  readonly name: string;
  readonly size: bigint;
  readonly takenUnixMs: bigint;
}

/** Lists the snapshots in a folder. One that is still being written has a hidden name, and is left out. */
export async function listSnapshotFiles(host: ReadHost, folder: string): Promise<SnapshotFile[]> {
  const names = (await host.list(folder)).filter((name) => !name.startsWith("."));
  const found = await Promise.all(names.map((name) => host.stat(`${folder}/${name}`)));
  return names.flatMap((name, index) => {
    const info = found[index];
    return info?.type === "file"
      ? [{ name, size: BigInt(info.size), takenUnixMs: BigInt(Math.floor(info.mtimeMs)) }]
      : [];
  });
}

/** Streams a snapshot, which must be one that the folder lists. */
export async function* readSnapshotFile(
  host: ReadHost,
  folder: string,
  name: string,
): AsyncIterable<{ data: Uint8Array }> {
  if (!(await listSnapshotFiles(host, folder)).some((file) => file.name === name)) {
    throw new KkError({
      code: "not-found",
      message: `${folder} has no snapshot ${name}`,
      remedy: "See `kkctl etcd list`.",
    });
  }
  for await (const data of host.readStream(`${folder}/${name}`)) yield { data };
}
