import { create, type DescMessage, type MessageInitShape, type MessageShape } from "@bufbuild/protobuf";
import type { Bucket } from "../nats/bucket.ts";
import type { Objects } from "../nats/objects.ts";
import { RecordLost, type Seal } from "./seal.ts";

export interface Versioned<Value> {
  readonly value: Value;
  /** A number that changes with every write. It is zero if the record has never been written. */
  readonly sequence: number;
}

const KEY = /^[a-z0-9-]{1,100}$/;

/** Whether a name that a caller gave could be a key at all. */
export function isKey(text: string): boolean {
  return KEY.test(text);
}

/** Records of one kind in the bucket. One that was never written reads as an empty message. */
export class Records<Schema extends DescMessage> {
  readonly #bucket: Bucket;
  readonly #seal: Seal;
  readonly #kind: string;
  readonly #schema: Schema;

  constructor(bucket: Bucket, seal: Seal, kind: string, schema: Schema) {
    this.#bucket = bucket;
    this.#seal = seal;
    this.#kind = kind;
    this.#schema = schema;
  }

  keys(): Promise<string[]> {
    return this.#bucket.keys(this.#kind);
  }

  async read(key: string): Promise<Versioned<MessageShape<Schema>>> {
    const place = this.#place(key);
    const stored = isKey(key) ? await this.#bucket.get(place) : undefined;
    if (!stored) return { value: create(this.#schema), sequence: 0 };
    return { value: this.#seal.open(place, this.#schema, stored.data), sequence: stored.sequence };
  }

  async get(key: string): Promise<MessageShape<Schema>> {
    return (await this.read(key)).value;
  }

  async put(key: string, value: MessageInitShape<Schema>): Promise<void> {
    const place = this.#place(key);
    await this.#bucket.put(place, this.#seal.close(place, this.#schema, value));
  }

  /**
   * Updates a record by compare-and-set. `change` gives the new value, or undefined to leave the record as it is. It is
   * called again after a conflict, and may then be shown its own result.
   */
  async update(
    key: string,
    change: (value: MessageShape<Schema>, sequence: number) => MessageShape<Schema> | undefined,
  ): Promise<MessageShape<Schema>> {
    const place = this.#place(key);
    for (;;) {
      const { value, sequence } = await this.read(key);
      const changed = change(value, sequence);
      if (!changed) return value;
      if (await this.#bucket.swap(place, sequence, this.#seal.close(place, this.#schema, changed))) return changed;
    }
  }

  remove(key: string): Promise<void> {
    return this.#bucket.remove(this.#place(key));
  }

  #place(key: string): string {
    return `${this.#kind}.${key}`;
  }
}

/** Records of any size, in the object store. */
export class LargeRecords {
  readonly #objects: Objects;
  readonly #seal: Seal;

  constructor(objects: Objects, seal: Seal) {
    this.#objects = objects;
    this.#seal = seal;
  }

  put<Schema extends DescMessage>(name: string, schema: Schema, value: MessageInitShape<Schema>): Promise<void> {
    return this.#objects.put(name, this.#seal.close(name, schema, value));
  }

  async find<Schema extends DescMessage>(name: string, schema: Schema): Promise<MessageShape<Schema> | undefined> {
    const sealed = await this.#objects.get(name);
    return sealed && this.#seal.open(name, schema, sealed);
  }

  async get<Schema extends DescMessage>(name: string, schema: Schema): Promise<MessageShape<Schema>> {
    const found = await this.find(name, schema);
    if (found) return found;
    throw new RecordLost(`the record ${name} is missing from JetStream`, "Apply the plan again, or restore a backup.");
  }

  remove(name: string): Promise<void> {
    return this.#objects.remove(name);
  }
}
