import { createHmac, randomBytes } from "node:crypto";
import { toBinary } from "@bufbuild/protobuf";
import { type Review, ReviewSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { ReviewKeySchema } from "../../shared/gen/kkctl/v1/store_pb.ts";
import { canonicalJson } from "../../shared/json.ts";
import type { Store } from "../store/store.ts";

/** Gives the mark of some JSON values. Equal values have equal marks, within one review only. */
export type Marker = (...values: unknown[]) => string;

const MARK_BYTES = 16;

/** The key that the replicas share. It is made at first use. */
export async function reviewKeyOf(store: Store): Promise<Uint8Array> {
  const { key } = await store
    .records("review", ReviewKeySchema)
    .update("key", (stored) => (stored.key.length > 0 ? undefined : { ...stored, key: randomBytes(32) }));
  return key;
}

/** The coordinator chooses each review's salt, so that nobody can have a guess marked to compare it with another's. */
export function newSalt(): string {
  return randomBytes(MARK_BYTES).toString("base64url");
}

export function markerFor(key: Uint8Array, salt: string): Marker {
  return (...values) =>
    createHmac("sha256", key)
      .update(canonicalJson([salt, ...values]))
      .digest()
      .toString("base64url", 0, MARK_BYTES);
}

/** The mark of a whole review, which ties the text that people read to the marks that the coordinator compares. */
export function sealOf(review: Review, key: Uint8Array): string {
  const bytes = Buffer.from(toBinary(ReviewSchema, { ...review, seal: "" }));
  return markerFor(key, review.salt)("seal", bytes.toString("base64"));
}
