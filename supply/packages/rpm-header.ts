/** What an RPM file says of itself. */
export interface RpmHeader {
  readonly name: string;
  readonly epoch: number;
  readonly version: string;
  readonly release: string;
  readonly arch: string;
  readonly provides: readonly string[];
}

const LEAD_BYTES = 96;
const MAGIC = 0x8eade801;
const ENTRY_BYTES = 16;
const TAGS = { name: 1000, version: 1001, release: 1002, epoch: 1003, arch: 1022, provides: 1047 };

/**
 * Reads a package's header, and throws a RangeError if it has none. A repository's index says the same, but may be in
 * a compression that Node.js cannot read.
 */
export async function readRpmHeader(read: (offset: number, size: number) => Promise<Buffer>): Promise<RpmHeader> {
  const section = async (offset: number): Promise<{ index: Buffer; data: Buffer; end: number }> => {
    const start = await read(offset, ENTRY_BYTES);
    if (start.readUInt32BE(0) !== MAGIC) throw new RangeError();
    const [indexBytes, dataBytes] = [start.readUInt32BE(8) * ENTRY_BYTES, start.readUInt32BE(12)];
    const body = await read(offset + ENTRY_BYTES, indexBytes + dataBytes);
    return {
      index: body.subarray(0, indexBytes),
      data: body.subarray(indexBytes),
      end: offset + ENTRY_BYTES + body.length,
    };
  };
  // The signatures come first, padded to eight bytes.
  const { index, data } = await section(Math.ceil((await section(LEAD_BYTES)).end / 8) * 8);
  const entries = new Map<number, { value: Buffer; count: number }>();
  for (let at = 0; at < index.length; at += ENTRY_BYTES) {
    entries.set(index.readUInt32BE(at), {
      value: data.subarray(index.readUInt32BE(at + 8)),
      count: index.readUInt32BE(at + 12),
    });
  }
  const texts = (tag: number): string[] =>
    entries.get(tag)?.value.toString("latin1").split("\0", entries.get(tag)?.count) ?? [];
  const text = (tag: number): string => texts(tag)[0] ?? "";
  return {
    name: text(TAGS.name),
    epoch: entries.get(TAGS.epoch)?.value.readUInt32BE(0) ?? 0,
    version: text(TAGS.version),
    release: text(TAGS.release),
    arch: text(TAGS.arch),
    provides: texts(TAGS.provides),
  };
}
