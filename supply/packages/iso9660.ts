import { type FileHandle, open } from "node:fs/promises";
import { InvalidValue } from "../../shared/values/invalid-value.ts";

/** Where a file lies in an ISO. */
export interface Extent {
  readonly offset: number;
  readonly size: number;
}

type Read = (extent: Extent) => Promise<Buffer>;

const SECTOR = 2048;
const FIRST_DESCRIPTOR = 16;
const [PRIMARY, SUPPLEMENTARY, TERMINATOR] = [1, 2, 255];
const ROOT_RECORD = 156;
const IS_FOLDER = 2;
const MOST_FOLDER_BYTES = 32 * 1024 * 1024;
const MOST_CONTINUATIONS = 32;
export const COPY_AGAIN = "Copy it again, and compare it with its publisher's checksum.";

/** Lists the files of an ISO 9660 image by path. Long names come from Rock Ridge, or else from Joliet. */
export async function filesInIso(path: string): Promise<Map<string, Extent>> {
  const file = await open(path);
  try {
    return await listFiles(file);
  } catch (caught) {
    throw caught instanceof RangeError ? new InvalidValue("has a damaged table of contents", COPY_AGAIN) : caught;
  } finally {
    await file.close();
  }
}

async function listFiles(file: FileHandle): Promise<Map<string, Extent>> {
  const { size: length } = await file.stat();
  const inside = (extent: Extent): Extent => {
    if (extent.size === 0 || extent.offset + extent.size <= length) return extent;
    throw new InvalidValue("is cut short", COPY_AGAIN);
  };
  const read: Read = async (extent) => {
    if (inside(extent).size > MOST_FOLDER_BYTES) throw new RangeError();
    return (await file.read(Buffer.alloc(extent.size), 0, extent.size, extent.offset)).buffer;
  };
  const { root, isJoliet } = await volumeOf(read, length);
  const files = new Map<string, Extent>();
  const visited = new Set<number>();
  const folders: [prefix: string, offset: number][] = [["", root]];
  for (const [prefix, offset] of folders) {
    if (visited.has(offset)) throw new RangeError();
    visited.add(offset);
    const [, , ...records] = recordsIn(await read(extentOf(await read({ offset, size: SECTOR }))));
    for (const record of records) {
      const fields = await rockRidgeOf(record, read);
      const [name, movedTo] = [nameOf(record, fields, isJoliet), fields.find(({ tag }) => tag === "CL")];
      // A folder that lay too deep is listed twice: where it belongs (CL), and where it was moved to (RE).
      if (fields.some(({ tag }) => tag === "RE" || tag === "SL")) continue;
      if (movedTo) folders.push([`${prefix}${name}/`, movedTo.data.readUInt32LE(0) * SECTOR]);
      else if (record.readUInt8(25) & IS_FOLDER) folders.push([`${prefix}${name}/`, extentOf(record).offset]);
      else files.set(prefix + name, inside(extentOf(record)));
    }
  }
  return files;
}

/** Finds the root folder of the tree that has long names. */
async function volumeOf(read: Read, length: number): Promise<{ root: number; isJoliet: boolean }> {
  const descriptors: Buffer[] = [];
  for (let offset = FIRST_DESCRIPTOR * SECTOR; offset + SECTOR <= length; offset += SECTOR) {
    const descriptor = await read({ offset, size: SECTOR });
    if (descriptor.toString("latin1", 1, 6) !== "CD001" || descriptor[0] === TERMINATOR) break;
    descriptors.push(descriptor);
  }
  const primary = descriptors.find(([type]) => type === PRIMARY);
  if (!primary) throw new InvalidValue("is not an ISO 9660 image", "Give the .iso file itself, not compressed.");
  const due = primary.readUInt32LE(80) * SECTOR;
  if (length < due) throw new InvalidValue(`is cut short: it has ${length} of ${due} bytes`, COPY_AGAIN);
  const rootOf = (descriptor: Buffer): number => extentOf(descriptor.subarray(ROOT_RECORD)).offset;
  const start = await read({ offset: rootOf(primary), size: SECTOR });
  if (start.toString("latin1", 34, 36) === "SP") return { root: rootOf(primary), isJoliet: false };
  const joliet = descriptors.find((one) => one[0] === SUPPLEMENTARY && one.toString("latin1", 88, 90) === "%/");
  if (joliet) return { root: rootOf(joliet), isJoliet: true };
  throw new InvalidValue("has only short file names", "Make it again with `genisoimage -r`.");
}

function extentOf(record: Buffer): Extent {
  return { offset: record.readUInt32LE(2) * SECTOR, size: record.readUInt32LE(10) };
}

/** A folder's records. None crosses into the next sector, so zeros fill the end of each. */
function recordsIn(folder: Buffer): Buffer[] {
  const records: Buffer[] = [];
  for (let at = 0; at < folder.length; ) {
    const length = folder.readUInt8(at);
    if (length > 0) records.push(folder.subarray(at, at + length));
    at += length || SECTOR - (at % SECTOR);
  }
  return records;
}

interface Field {
  readonly tag: string;
  readonly data: Buffer;
}

/** The Rock Ridge fields that follow a record's name, and those in the areas that they continue in (CE). */
async function rockRidgeOf(record: Buffer, read: Read): Promise<Field[]> {
  const fields: Field[] = [];
  const areas = [record.subarray(33 + (record.readUInt8(32) | 1))];
  for (const area of areas) {
    for (let at = 0; at + 4 <= area.length && area.readUInt8(at + 2) >= 4; at += area.readUInt8(at + 2)) {
      const [tag, data] = [area.toString("latin1", at, at + 2), area.subarray(at + 4, at + area.readUInt8(at + 2))];
      fields.push({ tag, data });
      if (tag !== "CE") continue;
      const next = { offset: data.readUInt32LE(0) * SECTOR + data.readUInt32LE(8), size: data.readUInt32LE(16) };
      if (areas.push(await read(next)) > MOST_CONTINUATIONS) throw new RangeError();
    }
  }
  return fields;
}

function nameOf(record: Buffer, fields: readonly Field[], isJoliet: boolean): string {
  const parts = fields.filter(({ tag }) => tag === "NM").map(({ data }) => data.subarray(1));
  if (parts.length > 0) return Buffer.concat(parts).toString();
  const plain = Buffer.from(record.subarray(33, 33 + record.readUInt8(32)));
  return (isJoliet ? plain.swap16().toString("utf16le") : plain.toString("latin1")).replace(/\.?;\d+$/, "");
}
