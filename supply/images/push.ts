import type { LocalBlob } from "../../shared/blobs/chunks.ts";
import type { Measured } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import type { RegistryClient } from "../../shared/registry/client.ts";
import { EXPOSED_LOGIN_REMEDY, LoginWithheld } from "../../shared/registry/login.ts";
import { formatImageRef, type ImageRef } from "../../shared/registry/reference.ts";
import type { Session } from "../session.ts";
import { Repository } from "./requests.ts";
import { allEnded, blobsOf, type ImageTree, rewriteIndex } from "./tree.ts";
import { ensureBlob, type Outcome } from "./upload.ts";

export interface Pushable {
  readonly source: ImageRef;
  /** Its name in the registry. */
  readonly ref: ImageRef;
  readonly tree: ImageTree;
  /** A blob's content, or undefined if it is in an earlier bundle. */
  content(blob: Measured): Promise<LocalBlob | undefined>;
}

export interface Pushed {
  readonly source: string;
  readonly ref: string;
  /** The pushed digest. It is the source's, unless platforms were left out of an index. */
  readonly digest: string;
  readonly sourceDigest: string;
  /** Whether the registry had the image already. */
  readonly present: boolean;
}

interface Manifest extends Measured {
  readonly mediaType: string;
  readonly bytes: Buffer;
  readonly children: readonly Manifest[];
}

/** Writes images to one registry: blobs, then manifests, then the index, so that a name never leads to a gap. */
export class Pusher {
  readonly blobs: Record<Outcome, number> = { present: 0, mounted: 0, uploaded: 0, unavailable: 0 };
  readonly #client: RegistryClient;
  readonly #session: Session;
  readonly #images: readonly Pushable[];
  /** By digest: a repository that has the blob, once the work on it so far has ended. */
  readonly #holders = new Map<string, Promise<string | undefined>>();

  constructor(client: RegistryClient, images: readonly Pushable[], session: Session) {
    this.#client = client;
    this.#images = images;
    this.#session = session;
  }

  async push(image: Pushable): Promise<Pushed> {
    const { source, ref, tree } = image;
    const to = new Repository(this.#client, ref.repository, this.#session, true);
    try {
      const root = await this.#completed(to, tree);
      const name = this.#nameOf(image) ?? root.digest;
      const found = await to.retrying(() => to.head(`manifests/${name}`));
      const present = found?.header("docker-content-digest") === root.digest;
      if (present) {
        for (const { digest } of blobsOf(tree)) {
          if (!this.#holders.has(digest)) this.#holders.set(digest, Promise.resolve(to.name));
        }
      } else {
        await allEnded(blobsOf(tree).map((blob) => this.#pushBlob(to, image, blob)));
        await putManifest(to, root, name);
      }
      return {
        source: formatImageRef(source),
        ref: formatImageRef(ref),
        digest: root.digest,
        sourceDigest: tree.digest,
        present,
      };
    } catch (caught) {
      throw caught instanceof HttpFailure ? pushError(formatImageRef(ref), caught) : caught;
    }
  }

  /** The tag to push the image under. An image that is pulled by digest yields its tag to one that is pulled by tag. */
  #nameOf(image: Pushable): string | undefined {
    const { repository, tag, digest } = image.ref;
    const sameTag = this.#images.filter(({ ref }) => ref.repository === repository && ref.tag === tag);
    return digest && (sameTag.find(({ ref }) => !ref.digest) ?? sameTag[0]) !== image ? undefined : tag;
  }

  /** Cuts an index down to the platforms that the registry will have, as it refuses an index that lists others. */
  async #completed(to: Repository, tree: ImageTree): Promise<Manifest> {
    if (tree.children.length + tree.leftOut.length === 0) return tree;
    const entries = new Map<string, Measured>();
    const children: Manifest[] = [];
    for (const child of tree.children) {
      const completed = await this.#completed(to, child);
      entries.set(child.digest, completed);
      children.push(completed);
    }
    for (const other of tree.leftOut) {
      if (await to.retrying(() => to.head(`manifests/${other.digest}`))) entries.set(other.digest, other);
    }
    return { ...rewriteIndex(tree, entries), mediaType: tree.mediaType, children };
  }

  async #pushBlob(to: Repository, image: Pushable, blob: Measured): Promise<void> {
    const earlier = this.#holders.get(blob.digest) ?? Promise.resolve(undefined);
    const turn = earlier.then(async (holder) => {
      const content = (): Promise<LocalBlob | undefined> => image.content(blob);
      let outcome = await ensureBlob(to, blob, { mountFrom: holder ? [holder] : [], content }, this.#session);
      if (outcome === "unavailable") {
        outcome = await ensureBlob(to, blob, { mountFrom: this.#usersOf(blob, to.name), content }, this.#session);
      }
      this.blobs[outcome]++;
      if (outcome !== "unavailable") return to.name;
      throw new KkError({
        code: "bundle-incomplete",
        message: `${formatImageRef(image.source)} needs layers that are in an earlier bundle, and not in the registry`,
        remedy: "Give that bundle too. `kkctl bundle inspect` names it.",
      });
    });
    this.#holders.set(
      blob.digest,
      turn.catch(() => earlier),
    );
    await turn;
  }

  #usersOf({ digest }: Measured, except: string): string[] {
    const users = this.#images.filter(({ tree }) => blobsOf(tree).some((blob) => blob.digest === digest));
    return [...new Set(users.map(({ ref }) => ref.repository))].filter((name) => name !== except);
  }
}

async function putManifest(to: Repository, manifest: Manifest, name: string): Promise<void> {
  for (const child of manifest.children) await putManifest(to, child, child.digest);
  await to.retrying(async () => {
    const request = { method: "PUT", headers: { "content-type": manifest.mediaType }, body: manifest.bytes };
    const response = await to.send(`manifests/${name}`, request);
    if (response.status !== 201) throw await response.failure();
    await response.discard();
    const stored = response.header("docker-content-digest") ?? manifest.digest;
    if (stored !== manifest.digest)
      throw new HttpFailure(`it stored ${manifest.digest} as ${stored}`, { transient: true });
  });
}

export function pushError(what: string, cause: HttpFailure): KkError {
  const message = `the destination registry did not take ${what}: ${cause.message}`;
  return new KkError({ code: "push-failed", message, remedy: remedyFor(cause) }, { cause });
}

function remedyFor(cause: HttpFailure): string {
  if (cause instanceof LoginWithheld) return EXPOSED_LOGIN_REMEDY;
  if (cause.status === 401 || cause.status === 403)
    return "Give the registry a login that may push, in the plan or with `docker login`.";
  if (cause.status === 413)
    return "Raise the limit on a request's size in the registry or the proxy before it, such as nginx's client_max_body_size.";
  return "Check the registry and its entry under `registries` (plainHTTP, ca). What has arrived is not sent again.";
}
