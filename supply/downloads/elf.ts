import { type FileHandle, open } from "node:fs/promises";
import { ARCHES, type Arch } from "../../shared/values/arch.ts";

const MACHINES: Record<Arch, number> = { amd64: 0x3e, arm64: 0xb7 };
const [PT_LOAD, PT_DYNAMIC] = [1, 2];
const [DT_NULL, DT_NEEDED, DT_STRTAB] = [0n, 1n, 5n];
const HEADER_BYTES = 64;
const MOST_READ_BYTES = 64 * 1024;
/** glibc and GCC's C++ runtime, without which neither apt nor dnf runs. */
const ON_EVERY_HOST = /^(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+))\.so\b/;

/** The processor of a Linux program, from the file's first bytes. */
export function processorOf(start: Buffer): Arch | undefined {
  if (start.length < 20 || start.toString("latin1", 0, 4) !== "\x7fELF") return undefined;
  return ARCHES.find((arch) => MACHINES[arch] === start.readUInt16LE(18));
}

/** The shared libraries that a 64-bit program needs and a host may lack. The program is read, not run. */
export async function extraLibrariesOf(program: string): Promise<string[]> {
  const file = await open(program);
  try {
    return (await neededBy(file)).filter((name) => !ON_EVERY_HOST.test(name));
  } finally {
    await file.close();
  }
}

async function neededBy(file: FileHandle): Promise<string[]> {
  const { size: fileSize } = await file.stat();
  const read = async (offset: bigint, size: number): Promise<Buffer> => {
    if (Number(offset) + size > fileSize || size > MOST_READ_BYTES) throw new Error("it is cut short or damaged");
    return (await file.read(Buffer.alloc(size), 0, size, Number(offset))).buffer;
  };
  const header = await read(0n, HEADER_BYTES);
  const table = await read(header.readBigUInt64LE(32), header.readUInt16LE(56) * 56);
  const segments = records(table, 56).map((entry) => ({
    type: entry.readUInt32LE(0),
    offset: entry.readBigUInt64LE(8),
    address: entry.readBigUInt64LE(16),
    size: entry.readBigUInt64LE(32),
  }));
  if (segments.some(({ offset, size }) => offset + size > fileSize)) throw new Error("it is cut short or damaged");
  const dynamic = segments.find(({ type }) => type === PT_DYNAMIC);
  if (!dynamic) return [];

  const all = records(await read(dynamic.offset, Number(dynamic.size)), 16);
  const end = all.findIndex((entry) => entry.readBigUInt64LE(0) === DT_NULL);
  const valuesOf = (tag: bigint): bigint[] =>
    all.slice(0, end).flatMap((entry) => (entry.readBigUInt64LE(0) === tag ? [entry.readBigUInt64LE(8)] : []));
  const [strings = 0n] = valuesOf(DT_STRTAB);
  const holder = segments.find(
    ({ type, address, size }) => type === PT_LOAD && strings >= address && strings < address + size,
  );
  if (!holder) throw new Error("it is cut short or damaged");
  const nameAt = async (index: bigint): Promise<string> => {
    const offset = holder.offset + strings - holder.address + index;
    const bytes = await read(offset, Math.max(1, Math.min(256, fileSize - Number(offset))));
    return bytes.toString("latin1").replace(/\0.*/s, "");
  };
  return Promise.all(valuesOf(DT_NEEDED).map(nameAt));
}

function records(table: Buffer, size: number): Buffer[] {
  return Array.from({ length: Math.floor(table.length / size) }, (_, index) =>
    table.subarray(index * size, (index + 1) * size),
  );
}
