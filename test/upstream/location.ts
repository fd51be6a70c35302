import { existsSync } from "node:fs";
import { join, resolve } from "node:path";

/** The folder of ready-made programs, charts and images. test/lab/README.md says how to fill it. */
export const UPSTREAM = process.env.KKCTL_UPSTREAM && resolve(process.env.KKCTL_UPSTREAM);

export const CONTAINERD_ARCHIVE =
  "github.com/containerd/containerd/releases/download/v2.3.4/containerd-static-2.3.4-linux-amd64.tar.gz";

/** Where one of the folder's files is, if it is there. */
export function upstreamPath(key: string): string | undefined {
  return UPSTREAM && existsSync(join(UPSTREAM, key)) ? join(UPSTREAM, key) : undefined;
}
