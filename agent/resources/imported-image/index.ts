import { Readable } from "node:stream";
import type { TarEntry } from "../../../shared/blobs/tar.ts";
import { KkError } from "../../../shared/errors.ts";
import type { BundledImage, ImportedImage } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { blobPath, layoutFiles } from "../../../shared/oci/layout.ts";
import type { ActContext, Difference, ReadContext, Resource } from "../resource.ts";

// CRI has no call for imports or labels.
const IMAGES = ["ctr", "--namespace", "k8s.io", "images"];
const PIN_LABEL = "io.cri-containerd.pinned";
const QUERY_TIMEOUT_MS = 60_000;

interface State {
  /** Absent if containerd does not have the name, or is not there yet. */
  readonly digest?: string;
  readonly pinned: boolean;
}

export const importedImage: Resource<ImportedImage, State> = {
  observe,

  compare({ ref, image }: ImportedImage, { digest, pinned }: State): Difference | undefined {
    if (digest === undefined) return { summary: `import ${ref} from the bundle` };
    if (digest !== image?.blobs[0]?.digest) return { summary: `replace ${ref} from the bundle`, irreversible: true };
    return pinned ? undefined : { summary: `pin ${ref}` };
  },

  async apply({ ref, image }: ImportedImage, state: State, context: ActContext): Promise<void> {
    const { host, signal } = context;
    if (image && state.digest !== image.blobs[0]?.digest) {
      const { tarOf } = await import("../../../shared/blobs/tar.ts");
      const input = Readable.from(tarOf(layoutOf(ref, image, context)), { objectMode: false });
      const argv = [...IMAGES, "import", "--platform", `linux/${image.arch}`, "-"];
      await host.run(argv, { input, signal, onLine: (line) => context.log(line) });
    }
    // The kubelet would collect an unused image that it has no way to pull again.
    await host.run([...IMAGES, "label", ref, `${PIN_LABEL}=pinned`], { signal, timeoutMs: QUERY_TIMEOUT_MS });
  },

  /** The image stays, for the kubelet to collect. */
  async revert(spec: ImportedImage, before: State, context: ActContext): Promise<void> {
    if (before.pinned || !(await observe(spec, context)).pinned) return;
    const options = { signal: context.signal, timeoutMs: QUERY_TIMEOUT_MS };
    await context.host.run([...IMAGES, "label", spec.ref, `${PIN_LABEL}=`], options);
  },
};

async function observe({ ref }: ImportedImage, { host, signal }: ReadContext): Promise<State> {
  // With no socket, ctr would wait for one.
  if (!(await host.stat("/run/containerd/containerd.sock"))) return { pinned: false };
  const argv = [...IMAGES, "list", `name==${JSON.stringify(ref)}`];
  const { stdout, exitCode } = await host.tryRun(argv, { signal, timeoutMs: QUERY_TIMEOUT_MS });
  if (exitCode === 127) {
    const message = "the node's containerd has no ctr beside it, which importing images needs";
    throw new KkError({ code: "host-unsupported", message, remedy: "Install ctr, or give the plan a registry." });
  }
  const row = stdout.split("\n").find((line) => line.startsWith(`${ref} `));
  return { digest: row?.split(/\s+/)[2], pinned: row?.includes(`${PIN_LABEL}=pinned`) ?? false };
}

function layoutOf(name: string, { mediaType, blobs }: BundledImage, context: ActContext): TarEntry[] {
  const named = blobs.slice(0, 1).map(({ digest, size }) => ({ name, mediaType, digest, size: Number(size) }));
  return [
    ...[...layoutFiles(named)].map(([path, bytes]) => ({ path, size: bytes.length, open: () => [bytes] })),
    ...blobs.map((blob) => ({
      path: blobPath(blob.digest),
      size: Number(blob.size),
      open: () => context.openBlob(blob),
    })),
  ];
}
