import type { KeyObject } from "node:crypto";
import { open, stat } from "node:fs/promises";
import { buffer } from "node:stream/consumers";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { digestOf, measure } from "../../../shared/blobs/digest.ts";
import { KkError, messageOf, systemCode } from "../../../shared/errors.ts";
import { readRegularFile, UnfitInput } from "../../../shared/input-file.ts";
import { quoted } from "../../../shared/words.ts";
import { whyUnreadable } from "../../plan-files/files.ts";
import { BLOCK, type Member, membersOf, readRange } from "./archive.ts";
import {
  CHECKSUM_PATH,
  FORMAT,
  FORMAT_VERSION,
  MANIFEST_PATH,
  type Manifest,
  manifestSchema,
  SIGNATURE_PATH,
  staysInside,
} from "./manifest.ts";
import { damaged, notABundle } from "./refusals.ts";
import { requireSignature } from "./signature.ts";
import { checksumLine } from "./write.ts";

/** A bundle of which only the manifest has been read. */
export interface BundleHead {
  readonly file: string;
  /** The manifest's digest, which covers every entry. */
  readonly id: string;
  readonly manifest: Manifest;
  readonly signed: boolean;
}

/** A bundle whose every byte has been checked. */
export interface Bundle extends BundleHead {
  /** The blobs by digest. They are read from the archive in place. */
  readonly blobs: ReadonlyMap<string, LocalBlob>;
}

export interface VerifyOptions {
  /** Public keys that must each have signed the bundle. */
  readonly keys?: readonly KeyObject[];
  readonly onBytes?: (read: number, total: number) => void;
  readonly signal?: AbortSignal;
}

const HEAD_PATHS = [MANIFEST_PATH, CHECKSUM_PATH, SIGNATURE_PATH];
const MOST_HEAD_BYTES = 64 * 1024 * 1024;

/** Reads the manifest alone. */
export function readBundleHead(file: string, keys: readonly KeyObject[] = []): Promise<BundleHead> {
  return reading(file, async () => {
    await refuseOtherFormats(file);
    const parts: Buffer[] = [];
    for await (const { path, size, content } of membersOf(file)) {
      if (path !== HEAD_PATHS[parts.length] || size > MOST_HEAD_BYTES) break;
      parts.push(await buffer(content));
    }
    const [bytes, checksum, signature] = parts;
    if (!bytes || !checksum?.equals(checksumLine(digestOf(bytes)))) {
      throw damaged(file, `${MANIFEST_PATH} does not match its checksum`);
    }
    for (const key of keys) requireSignature(file, bytes, signature, key);
    return { file, id: digestOf(bytes), manifest: parseManifest(file, bytes), signed: signature !== undefined };
  });
}

/** Reads the base that `--since` names: a bundle, or only its bundle.json. */
export async function readBase(file: string): Promise<BundleHead> {
  if (!file.endsWith(".json")) return readBundleHead(file);
  return reading(file, async () => {
    const bytes = await readRegularFile(file);
    return { file, id: digestOf(bytes), manifest: parseManifest(file, bytes), signed: false };
  });
}

/** Reads a whole bundle and checks every byte against its manifest. */
export async function verifyBundle(file: string, { keys, onBytes, signal }: VerifyOptions = {}): Promise<Bundle> {
  const head = await readBundleHead(file, keys);
  return reading(file, async () => {
    const total = (await stat(file)).size;
    const due = new Map(head.manifest.entries.filter(({ inBase }) => !inBase).map((entry) => [entry.path, entry]));
    const headPaths = HEAD_PATHS.slice(0, head.signed ? 3 : 2);
    const blobs = new Map<string, LocalBlob>();
    async function* watched({ content, offset }: Member): AsyncIterable<Uint8Array> {
      let position = offset;
      for await (const chunk of content) {
        signal?.throwIfAborted();
        position += chunk.length;
        onBytes?.(position, total);
        yield chunk;
      }
    }

    let end = 0;
    for await (const member of membersOf(file)) {
      const { path, offset, size } = member;
      if (!staysInside(path)) throw damaged(file, `the path ${JSON.stringify(path)} leaves its folder`);
      if (!member.isFile) throw damaged(file, `${path} is not a regular file`);
      if (offset + size > total) throw damaged(file, `it is cut short in ${path}`);
      const { digest } = await measure(watched(member));
      end = Math.ceil((offset + size) / BLOCK) * BLOCK;
      await requireZeros(file, offset + size, end);
      if (path === headPaths[0] && headPaths.shift()) continue;
      const entry = due.get(path);
      if (!entry) throw damaged(file, `it holds ${path}, which its manifest does not list, or holds it twice`);
      if (digest !== entry.digest || size !== entry.size) throw damaged(file, `${path} does not have its digest`);
      due.delete(path);
      blobs.set(digest, { name: `${path} in ${file}`, digest, size, open: () => readRange(file, offset, size) });
    }
    const [lacking] = due.keys();
    if (lacking !== undefined)
      throw damaged(file, `it is cut short: ${due.size} entries are missing, first ${lacking}`);
    if (total !== end + 2 * BLOCK)
      throw damaged(file, total > end + 2 * BLOCK ? "it has bytes after its end" : "it is cut short");
    await requireZeros(file, end, total);
    return { ...head, blobs };
  });
}

async function requireZeros(file: string, from: number, to: number): Promise<void> {
  for await (const chunk of readRange(file, from, to - from)) {
    if (chunk.some((byte) => byte !== 0)) throw damaged(file, `the padding at byte ${from} is not empty`);
  }
}

function parseManifest(file: string, bytes: Buffer): Manifest {
  const json: { format?: unknown; version?: unknown; kkctl?: unknown } | null = JSON.parse(bytes.toString());
  if (json?.format !== FORMAT) throw notABundle(file);
  if (json.version !== FORMAT_VERSION) {
    throw new KkError({
      code: "bundle-invalid",
      message: `${file} has format version ${json.version}, and this kkctl reads version ${FORMAT_VERSION}`,
      remedy: `Use kkctl ${json.kkctl}, which wrote it and is inside it: tar -xf ${quoted(file)} kkctl`,
    });
  }
  const { data, error } = manifestSchema.safeParse(json);
  if (data) return data;
  throw damaged(file, `${MANIFEST_PATH}: ${error.issues[0]?.path.join(".")}: ${error.issues[0]?.message}`);
}

async function refuseOtherFormats(file: string): Promise<void> {
  if (!(await stat(file)).isFile()) throw notABundle(file);
  const handle = await open(file);
  const start = Buffer.alloc(MANIFEST_PATH.length + 1);
  await handle.read(start, 0, start.length, 0).finally(() => handle.close());
  if (start.toString() !== `${MANIFEST_PATH}\0`) throw notABundle(file);
}

async function reading<Result>(file: string, work: () => Promise<Result>): Promise<Result> {
  try {
    return await work();
  } catch (caught) {
    if (caught instanceof KkError || (caught instanceof Error && caught.name === "AbortError")) throw caught;
    if (!(caught instanceof UnfitInput || /^E[A-Z]+$/.test(systemCode(caught) ?? "")))
      throw damaged(file, `it is cut short or not a whole tar (${messageOf(caught)})`);
    const remedy = "Give the path of a file that `kkctl bundle export` wrote.";
    throw new KkError({ code: "input-unreadable", message: whyUnreadable(file, caught), remedy }, { cause: caught });
  }
}
