import type { Content } from "../../shared/blobs/digest.ts";
import type { Arch } from "../../shared/values/arch.ts";
import { processorOf } from "./elf.ts";

/** The first chunk of some content. */
export async function startOf(content: Content): Promise<Buffer> {
  for await (const chunk of content) return Buffer.from(chunk);
  return Buffer.alloc(0);
}

export function isGzip(start: Buffer): boolean {
  return start[0] === 0x1f && start[1] === 0x8b;
}

/**
 * Why a file that has no checksum cannot be the archive or program that its name says, as is so for a server's error
 * page. The text follows the file's name.
 */
export function kindProblem(start: Buffer, name: string, arch?: Arch): string | undefined {
  if (/\.(tgz|gz)$/.test(name)) return isGzip(start) ? undefined : "is not a gzip archive";
  const processor = processorOf(start);
  if (!processor) return "is not a Linux program";
  return processor === (arch ?? processor) ? undefined : `is a program for ${processor}`;
}
