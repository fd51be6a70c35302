import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { BlobStore } from "../../shared/blobs/blob-store.ts";
import { CHECKSUM_FILE_LIMIT, digestIn } from "../../shared/blobs/checksum-file.ts";
import { download } from "../../shared/http/download.ts";
import { HttpClient } from "../../shared/http/http-client.ts";
import { proxyFor, proxyFromEnvironment } from "../../shared/http/proxy.ts";
import { readTarMember } from "../../shared/tar-member.ts";
import { archOf } from "../../shared/values/arch.ts";
import { NATS_RELEASE, natsArchiveName } from "./nats-artifact.ts";

const RELEASE_URL = `https://${NATS_RELEASE}/`;

/** Puts the pinned release's binary in `folder`, once it matches its published checksum, and gives its path. */
export async function unpackRelease(folder: string, releaseUrl: string = RELEASE_URL): Promise<string> {
  const name = natsArchiveName(process.platform, archOf(process.arch) ?? process.arch);
  const http = new HttpClient({ route: (url) => ({ proxy: proxyFor(url, proxyFromEnvironment()) }) });
  try {
    const sums = await http.send(new URL("SHA256SUMS", releaseUrl));
    if (sums.status !== 200) throw await sums.failure();
    const digest = digestIn((await sums.bytes(CHECKSUM_FILE_LIMIT)).toString(), name);
    if (!digest) throw new Error(`${releaseUrl} has no ${name}`);
    const store = new BlobStore(folder);
    await download(store, digest, (headers) => http.send(new URL(name, releaseUrl), { headers }));
    const binary = await readTarMember(store.path(digest), /(^|\/)nats-server$/);
    if (!binary) throw new Error(`${name} holds no nats-server`);
    await writeFile(join(folder, "nats-server"), binary, { mode: 0o700 });
    return join(folder, "nats-server");
  } finally {
    await http.close();
  }
}
