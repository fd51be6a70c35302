import { createCipheriv, createDecipheriv, randomBytes } from "node:crypto";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import {
  create,
  type DescMessage,
  fromBinary,
  type MessageInitShape,
  type MessageShape,
  toBinary,
} from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";

/** The version of stored records. Raise it when an older release could misread one, and not for a new field. */
export const FORMAT_VERSION = 1;

const DEFLATED = 1;
const DEFLATE_ABOVE_BYTES = 1024;
const HEADER_BYTES = 2;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;

/** A record that must exist is missing or damaged. No replica, and no later attempt, will do better. */
export class RecordLost extends KkError {
  constructor(message: string, remedy: string, options?: ErrorOptions) {
    super({ code: "state-unreadable", message, remedy }, options);
  }
}

/**
 * Turns messages into what is stored: the format version, a flag byte, a nonce, the AES-256-GCM ciphertext and its
 * tag. The tag covers the record's place too, so one record cannot be passed off as another.
 */
export class Seal {
  readonly #key: Uint8Array;

  constructor(key: Uint8Array) {
    if (key.length !== 32) {
      const message = `the state key has ${key.length} bytes, and it needs 32`;
      throw new KkError({ code: "state-unreadable", message, remedy: "Restore the coordinator's state key." });
    }
    this.#key = key;
  }

  close<Schema extends DescMessage>(place: string, schema: Schema, value: MessageInitShape<Schema>): Uint8Array {
    const plain = toBinary(schema, create(schema, value));
    const deflate = plain.length > DEFLATE_ABOVE_BYTES;
    const header = Buffer.of(FORMAT_VERSION, deflate ? DEFLATED : 0);
    const nonce = randomBytes(NONCE_BYTES);
    const cipher = createCipheriv("aes-256-gcm", this.#key, nonce).setAAD(Buffer.concat([header, Buffer.from(place)]));
    const body = cipher.update(deflate ? deflateRawSync(plain, { level: 1 }) : plain);
    return Buffer.concat([header, nonce, body, cipher.final(), cipher.getAuthTag()]);
  }

  open<Schema extends DescMessage>(place: string, schema: Schema, sealed: Uint8Array): MessageShape<Schema> {
    const [version = 0, flags = 0] = sealed;
    if (version > FORMAT_VERSION) {
      throw new KkError({
        code: "state-unreadable",
        message: `the record ${place} has format ${version}, and this coordinator reads up to ${FORMAT_VERSION}`,
        remedy: "Use the newer kkctl that wrote it.",
      });
    }
    const plain = this.#decrypt(place, sealed);
    return fromBinary(schema, flags & DEFLATED ? inflateRawSync(plain) : plain);
  }

  #decrypt(place: string, sealed: Uint8Array): Buffer {
    const bodyStart = HEADER_BYTES + NONCE_BYTES;
    try {
      const nonce = sealed.subarray(HEADER_BYTES, bodyStart);
      const decipher = createDecipheriv("aes-256-gcm", this.#key, nonce, { authTagLength: TAG_BYTES })
        .setAAD(Buffer.concat([sealed.subarray(0, HEADER_BYTES), Buffer.from(place)]))
        .setAuthTag(sealed.subarray(-TAG_BYTES));
      return Buffer.concat([decipher.update(sealed.subarray(bodyStart, -TAG_BYTES)), decipher.final()]);
    } catch (cause) {
      const message = `the record ${place} is damaged, or was written under another state key`;
      const remedy = "Give every replica the same state key, or restore a backup.";
      throw new RecordLost(message, remedy, { cause });
    }
  }
}
