import { createReadStream } from "node:fs";
import { join } from "node:path";
import { measure } from "../../shared/blobs/digest.ts";
import type { Lab } from "../support/index.ts";
import { upstreamDownloads } from "./folder.ts";

export const INSTALLER = "github.com/goharbor/harbor/releases/download/v2.14.4/harbor-offline-installer-v2.14.4.tgz";
export const COMPOSE = "github.com/docker/compose/releases/download/v2.26.1/docker-compose-linux-x86_64";
export const INSTALLER_PARTS = { files: [INSTALLER, COMPOSE, `${COMPOSE}.sha256`] };

/** A plan's `downloads` with Harbor's installer, which has no checksum file and so is pinned. */
export async function harborDownloads(lab: Lab): Promise<{ folder: string; digests: Record<string, string> }> {
  const folder = await upstreamDownloads(lab);
  return { folder, digests: { [INSTALLER]: (await measure(createReadStream(join(folder, INSTALLER)))).digest } };
}
