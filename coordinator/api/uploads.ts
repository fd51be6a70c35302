import { join } from "node:path";
import { DIGEST_PATTERN } from "../../shared/blobs/digest.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError } from "../../shared/errors.ts";
import { type Identity, mayUsePlan } from "../../shared/tls/identity.ts";
import type { Services } from "../runs/services.ts";

// All plans share one cache, in which a digest is a file's only name. A caller who is limited to plans must not learn
// from it which files the others have, or have one delivered to a node by naming its digest.

/** The artifact keys of a plan's own files and charts, as opposed to downloads, which are public. */
const PRIVATE_KEY = /^(files|addons)\//;

/** The digests that this caller must upload before a plan of theirs can use them. */
export async function missingFor(caller: Identity, digests: readonly string[], services: Services): Promise<string[]> {
  return [
    ...new Set([...(await services.blobs.local.missing(digests)), ...(await withheld(caller, digests, services))]),
  ];
}

/** Notes that the caller has a file's content, and so learns nothing from another plan's copy of it. */
export async function recordUpload(caller: Identity, digest: string, services: Services): Promise<void> {
  if (caller.plans) await uploads(services).set(`${caller.name} ${digest}`, digest);
}

/** Throws if a request names, anywhere, the digest of a file that the caller may not have. */
export async function refuseOthersFiles(caller: Identity, request: object, services: Services): Promise<void> {
  const [digest] = await withheld(caller, digestsIn(request), services);
  if (digest === undefined) return;
  const message = `${caller.name} has not uploaded the file ${digest}`;
  throw new KkError({ code: "not-allowed", message, remedy: "Apply the plan with kkctl, which uploads its files." });
}

/** Those of the digests that only other plans' files have, and that the caller has not uploaded. */
async function withheld(caller: Identity, digests: readonly string[], services: Services): Promise<string[]> {
  if (!caller.plans || digests.length === 0) return [];
  const { plans } = services.store;
  const [own, others] = [new Set<string>(), new Set<string>()];
  for (const record of await plans.list()) {
    for (const { number } of record.revisions) {
      const provided = Object.entries((await plans.find(record, number))?.input.provided ?? {});
      for (const [, { digest }] of provided.filter(([key]) => PRIVATE_KEY.test(key))) {
        (mayUsePlan(caller, record.name) ? own : others).add(digest);
      }
    }
  }
  const foreign = digests.filter((digest) => others.has(digest) && !own.has(digest));
  const uploaded = await Promise.all(foreign.map((digest) => uploads(services).get(`${caller.name} ${digest}`)));
  return foreign.filter((digest) => !uploaded.includes(digest));
}

function uploads({ blobs }: Services): DigestMemo {
  return new DigestMemo(join(blobs.local.folder, "uploads"));
}

function digestsIn(value: unknown): string[] {
  if (typeof value === "string") return DIGEST_PATTERN.test(value) ? [value] : [];
  const isBranch = typeof value === "object" && value !== null && !(value instanceof Uint8Array);
  return isBranch ? Object.values(value).flatMap(digestsIn) : [];
}
