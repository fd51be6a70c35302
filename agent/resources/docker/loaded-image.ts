import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { DOCKER_SOCKET } from "../../../shared/docker/names.ts";
import type { BundledImage, ImportedImage } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { blobPath } from "../../../shared/registry/manifests.ts";
import { flushDisks } from "../../host/mounts.ts";
import { criReady } from "../../system/cri/client.ts";
import { dockerImage, readDockerUnit, runDocker } from "../../system/docker.ts";
import { layoutOf } from "../imported-image/index.ts";
import { type ActContext, type Difference, type Resource, required } from "../resource.ts";

const WAIT_MS = 120_000;

/** An index or a manifest. */
interface Document {
  readonly manifests?: readonly { readonly digest: string }[];
  readonly config?: { readonly digest: string };
  readonly layers?: readonly { readonly digest: string }[];
}

/** The resource for an image from a bundle in Docker. */
export const loadedImage: Resource<ImportedImage, { readonly id?: string }> = {
  async observe({ ref }, { host, signal }) {
    return { id: (await readDockerUnit(host)).active ? (await dockerImage(ref, signal))?.Id : undefined };
  },

  // An image's id is the digest of its configuration, or with containerd's store that of its manifest.
  compare({ ref, image }, { id }): Difference | undefined {
    if (id === undefined) return { summary: `import ${ref} from the bundle` };
    if (image?.blobs.some(({ digest }) => digest === id)) return undefined;
    return { summary: `replace ${ref} from the bundle`, irreversible: true };
  },

  async apply(spec, _state, context): Promise<void> {
    const { host, signal, log } = context;
    const image = required(spec.image, "an image");
    await criReady({ signal, socket: DOCKER_SOCKET, waitMs: WAIT_MS });
    const { config, layers = [] } = await manifestOf(image, image.blobs[0]?.digest, context);
    // Docker's own store reads only this list, and passes over the OCI index beside it.
    const listed = {
      Config: blobPath(required(config, "a configuration").digest),
      RepoTags: [spec.ref],
      Layers: layers.map(({ digest }) => blobPath(digest)),
    };
    const list = Buffer.from(JSON.stringify([listed]));
    const { tarOf } = await import("../../../shared/blobs/tar.ts");
    const entries = [
      { path: "manifest.json", size: list.length, open: () => [list] },
      ...layoutOf(spec.ref, image, context),
    ];
    await runDocker(["load"], host, {
      input: Readable.from(tarOf(entries), { objectMode: false }),
      signal,
      onLine: log,
    });
    await flushDisks(host);
  },
};

/** Follows an index to the one manifest of it that came with the step. */
async function manifestOf(image: BundledImage, digest: string | undefined, context: ActContext): Promise<Document> {
  const blob = image.blobs.find((one) => one.digest === digest);
  const document = (await json(context.openBlob(required(blob, "a manifest")))) as Document;
  if (!document.manifests) return document;
  const next = document.manifests.find((child) => image.blobs.some((one) => one.digest === child.digest));
  return manifestOf(image, next?.digest, context);
}
