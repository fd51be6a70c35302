import { LIMITS } from "../limits.ts";
import { refusal, sourceAt } from "../mistakes.ts";

/** Decodes UTF-8 or UTF-16, and drops the byte order mark. It returns undefined for any other bytes. */
export function decodeText(bytes: Uint8Array): string | undefined {
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch {
    return undefined;
  }
}

/** The text of a YAML file, with plain line ends. */
export function decodeYaml(bytes: Uint8Array, file: string): string {
  if (bytes.length > LIMITS.bytes) {
    const message = `the file is larger than ${LIMITS.bytes / 2 ** 20} MiB`;
    throw refusal(sourceAt(file, 0), message, "Keep large content in files of its own, named by `source`.");
  }
  const text = decodeText(bytes);
  if (text === undefined) {
    const line = lineOfFirst(new TextDecoder(encodingOf(bytes)).decode(bytes), /\uFFFD/);
    throw refusal(sourceAt(file, line), "the file is not UTF-8 or UTF-16 text", "Save it as UTF-8.");
  }
  const control = /[^\P{Cc}\t\n\r\x7f-\x9f]/u;
  if (control.test(text)) {
    const remedy = "Take it out, or write it as an escape between double quotes. Save the file as UTF-8.";
    throw refusal(sourceAt(file, lineOfFirst(text, control)), "the file has a control character", remedy);
  }
  return text.replace(/\r\n?/g, "\n");
}

function encodingOf([first, second]: Uint8Array): string {
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  if ((first === 0xfe && second === 0xff) || (first === 0 && second !== 0)) return "utf-16be";
  return "utf-8";
}

function lineOfFirst(text: string, pattern: RegExp): number {
  return text.slice(0, text.search(pattern)).split("\n").length;
}
