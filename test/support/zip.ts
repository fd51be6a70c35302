import { deflateRawSync } from "node:zlib";

/** A zip file's first member as Go streams it: the header has no sizes, and more follows the data. */
export function zipOf(content: Uint8Array, method = 8): Buffer {
  const [header, name, extra] = [Buffer.alloc(30), Buffer.from("kkctl-s1-1700000000"), Buffer.alloc(9)];
  header.write("PK\x03\x04");
  for (const [at, value] of Object.entries({ 6: 8, 8: method, 26: name.length, 28: extra.length })) {
    header.writeUInt16LE(value, Number(at));
  }
  return Buffer.concat([header, name, extra, deflateRawSync(content), Buffer.alloc(150, "PK\x07\x08")]);
}
