import { readFile } from "node:fs/promises";
import { DIGEST_PATTERN, digestOf, type Measured } from "../../shared/blobs/digest.ts";
import { KkError } from "../../shared/errors.ts";
import type { Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { download } from "../../shared/http/download.ts";
import { HttpFailure } from "../../shared/http/failure.ts";
import type { RegistryClient } from "../../shared/registry/client.ts";
import { EXPOSED_LOGIN_REMEDY, LoginWithheld } from "../../shared/registry/login.ts";
import { MOST_MANIFEST_BYTES } from "../../shared/registry/manifests.ts";
import { formatImageRef, type ImageRef } from "../../shared/registry/reference.ts";
import type { Arch } from "../../shared/values/arch.ts";
import type { Session } from "../session.ts";
import type { Registries } from "./registries.ts";
import { Repository, statusOf } from "./requests.ts";
import { allEnded, blobsOf, type ImageTree, loadTree, wantsArches } from "./tree.ts";

export interface Wanted {
  readonly source: ImageRef;
  /** The same image in a registry that is tried before the source. */
  readonly copy?: ImageRef;
  readonly origin?: Source;
}

/** Reads images into the cache. */
export class Puller {
  readonly #session: Session;
  readonly #registries: Registries;
  readonly #fetching = new Map<string, Promise<unknown>>();
  readonly #dead = new Map<RegistryClient, HttpFailure>();

  constructor(session: Session, registries: Registries) {
    this.#session = session;
    this.#registries = registries;
  }

  /** Fetches the image's manifests, and the blobs that `needs` chooses. A name with a digest keeps every platform. */
  pull(image: Wanted, arches: readonly Arch[], needs: (blob: Measured) => boolean): Promise<ImageTree> {
    const { store } = this.#session;
    return this.#fromAnySource(image, async (repository) => {
      const read = async (kind: string, digest: string): Promise<Buffer> => {
        await this.#fetch(repository, kind, { digest, size: MOST_MANIFEST_BYTES });
        return readFile(store.path(digest));
      };
      const { tag = "", digest } = image.source;
      const tree = await loadTree(digest ?? (await this.#resolve(repository, tag)), {
        manifest: (wanted) => read("manifests", wanted),
        configuration: (blob) => read("blobs", blob.digest),
        wants: digest ? (): boolean => true : wantsArches(arches),
      });
      await allEnded(
        blobsOf(tree)
          .filter(needs)
          .map((blob) => this.#fetch(repository, "blobs", blob)),
      );
      return tree;
    });
  }

  pullBlob(image: Wanted, blob: Measured): Promise<void> {
    return this.#fromAnySource(image, (repository) => this.#fetch(repository, "blobs", blob));
  }

  async #fromAnySource<Result>(
    { source, copy, origin }: Wanted,
    work: (from: Repository) => Promise<Result>,
  ): Promise<Result> {
    const failures: HttpFailure[] = [];
    for await (const { client, repository } of this.#places(copy ? [copy, source] : [source])) {
      try {
        const earlier = this.#dead.get(client);
        if (earlier) throw earlier;
        return await work(new Repository(client, repository, this.#session));
      } catch (caught) {
        if (!(caught instanceof HttpFailure)) throw caught;
        if (caught.unreachable) this.#dead.set(client, caught);
        failures.push(caught);
      }
    }
    const causes = failures.map(({ message }) => message).join("\n");
    const message = `cannot fetch ${formatImageRef(source)} from its source: ${causes}`;
    throw new KkError({ code: "download-failed", message, remedy: remedyFor(failures.at(-1)), source: origin });
  }

  async *#places(names: readonly ImageRef[]): AsyncIterable<{ client: RegistryClient; repository: string }> {
    for (const { registry, repository } of names) {
      for await (const client of this.#registries.sources(registry)) yield { client, repository };
    }
  }

  /**
   * Finds a tag's digest. HEAD does not count against Docker Hub's limit, and its digest shows damage to the manifest
   * in transit.
   */
  async #resolve(repository: Repository, tag: string): Promise<string> {
    const path = `manifests/${tag}`;
    const headers = await repository
      .retrying(() => repository.head(path))
      .catch((caught: unknown) => {
        if (statusOf(caught) !== 405) throw caught;
      });
    const announced = headers?.header("docker-content-digest") ?? "";
    if (DIGEST_PATTERN.test(announced)) return announced;
    const get = async (): Promise<Buffer> => {
      const response = await repository.send(path);
      if (response.status !== 200) throw await response.failure();
      return response.bytes(MOST_MANIFEST_BYTES);
    };
    // With no digest to go by, two copies must agree.
    return repository.retrying(async () => {
      const [one, other] = [await get(), await get()];
      if (one.equals(other)) return (await this.#session.store.put(digestOf(one), [one])).digest;
      throw new HttpFailure(`two copies of the manifest of ${repository.name}:${tag} differ`, { transient: true });
    });
  }

  /** Fetches a blob into the cache. If another image is fetching it, this waits, and fetches it only if that fails. */
  async #fetch(repository: Repository, kind: string, { digest, size }: Measured): Promise<void> {
    const { store, arrived, limit, meter, retries, signal } = this.#session;
    const label = `${repository.name} ${digest.slice(7, 19)}`;
    const get = (headers: Readonly<Record<string, string>>): ReturnType<Repository["send"]> =>
      repository.send(`${kind}/${digest}`, { headers });
    const fetchUnlessCached = async (): Promise<void> => {
      if ((await store.missing([digest])).length === 0) return;
      await limit(() => {
        signal.throwIfAborted();
        const total = size === MOST_MANIFEST_BYTES ? 0 : size;
        return meter.track(label, total, (onBytes) => download(store, digest, get, { ...retries, size, onBytes }));
      });
      arrived.add(digest);
    };
    const turn = (this.#fetching.get(digest) ?? Promise.resolve()).then(fetchUnlessCached, fetchUnlessCached);
    this.#fetching.set(digest, turn);
    await turn;
  }
}

function remedyFor(failure: HttpFailure | undefined): string {
  if (failure instanceof LoginWithheld) return EXPOSED_LOGIN_REMEDY;
  const status = failure?.status;
  if (status === 404) return "Check the image's name and tag.";
  if (status === 401 || status === 403) {
    return "Check the image's name, and give the registry a login in the plan or with `docker login`.";
  }
  if (status === 429) return "Log in to the registry, or wait. What has arrived is kept for the next run.";
  return "Check the way to the registry and its entry under `registries`. What has arrived is kept for the next run.";
}
