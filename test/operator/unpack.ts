import { buffer } from "node:stream/consumers";
import { membersOf } from "../../supply/bundle/format/archive.ts";

/** A support bundle's texts, by their path below its top folder. */
export async function readSupportBundle(file) {
  const texts = {};
  for await (const { path, content } of membersOf(file, { gzipped: true })) {
    texts[path.replace("kkctl-support/", "")] = (await buffer(content)).toString();
  }
  return texts;
}
