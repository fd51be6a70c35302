import { Readable } from "node:stream";
import type { TarEntry } from "../../../shared/blobs/tar.ts";
import { CONTAINERD_SOCKET } from "../../../shared/containerd/names.ts";
import { stringAt } from "../../../shared/containerd/tables.ts";
import { parseToml } from "../../../shared/containerd/toml.ts";
import { KkError } from "../../../shared/errors.ts";
import type { BundledImage, ImportedImage } from "../../../shared/gen/kkctl/v1/bundle_pb.ts";
import { K3S_BINARY, K3S_SOCKET } from "../../../shared/k3s.ts";
import { poll } from "../../../shared/poll.ts";
import { blobPath, layoutFiles } from "../../../shared/registry/manifests.ts";
import type { ReadContext } from "../../host/host.ts";
import { flushDisks } from "../../host/mounts.ts";
import { criReady, presentImages } from "../../system/cri/client.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const PIN_LABEL = "io.cri-containerd.pinned";
const WAIT_MS = 120_000;
const POLL_MS = 100;

/** The containerd that takes the image. */
interface Runtime {
  readonly socket: string;
  readonly ctr: readonly string[];
  unpackFlags?(context: ActContext): Promise<string[]>;
}

interface State {
  /** The image's digest, which is absent if containerd does not have the name, or is not there yet. */
  readonly digest?: string;
  readonly pinned: boolean;
}

/**
 * The resource for an image from a bundle. It is pinned, as the kubelet would collect it and could not pull it again.
 */
export const importedImage: Resource<ImportedImage, State> = {
  observe,

  compare({ ref, image }: ImportedImage, { digest, pinned }: State): Difference | undefined {
    if (digest === undefined) return { summary: `import ${ref} from the bundle` };
    if (digest !== image?.blobs[0]?.digest) return { summary: `replace ${ref} from the bundle`, irreversible: true };
    return pinned ? undefined : { summary: `pin ${ref}` };
  },

  async apply(spec: ImportedImage, _state: State, context: ActContext): Promise<void> {
    const { ref, image } = spec;
    const { host, signal } = context;
    if (!image) return;
    await criReady({ signal, socket: runtimeOf(spec).socket, waitMs: WAIT_MS });
    const { tarOf } = await import("../../../shared/blobs/tar.ts");
    const flags = (await runtimeOf(spec).unpackFlags?.(context)) ?? [];
    const argv = [...imagesCommand(spec), "import", "--platform", `linux/${image.arch}`, ...flags, "-"];
    const input = Readable.from(tarOf(layoutOf(ref, image, context)), { objectMode: false });
    await host.run(argv, { input, signal, onLine: (line) => context.log(line) });
    await flushDisks(host);
    await setPin(spec, true, context);
  },

  /** CRI learns of an import a moment later, and it is what the kubelet asks. */
  async verify(spec: ImportedImage, { signal }: ActContext): Promise<void> {
    const { ref } = spec;
    for await (const _ of poll({ intervalMs: POLL_MS, timeoutMs: WAIT_MS, signal })) {
      if ((await presentImages([ref], { signal, socket: runtimeOf(spec).socket })).length > 0) return;
    }
    const message = `containerd has ${ref}, but its CRI plugin does not list it`;
    throw new KkError({ code: "not-verified", message, remedy: "See `journalctl -u containerd` on the node." });
  },

  /** The image stays, for the kubelet to collect. */
  async revert(spec: ImportedImage, before: State, context: ActContext): Promise<void> {
    const { digest, pinned } = await observe(spec, context);
    if (digest !== undefined && pinned !== before.pinned) await setPin(spec, before.pinned, context);
  },
};

function runtimeOf({ k3s }: ImportedImage): Runtime {
  return k3s
    ? { socket: K3S_SOCKET, ctr: [K3S_BINARY, "ctr"] }
    : { socket: CONTAINERD_SOCKET, ctr: ["ctr"], unpackFlags };
}

// CRI has no call for imports or labels.
function imagesCommand(spec: ImportedImage): string[] {
  const { ctr, socket } = runtimeOf(spec);
  return [...ctr, "--address", socket, "--namespace", "k8s.io", "images"];
}

async function observe(spec: ImportedImage, { host, signal }: ReadContext): Promise<State> {
  const { ref } = spec;
  // With no socket, ctr would wait for one.
  if (!(await host.stat(runtimeOf(spec).socket))) return { pinned: false };
  const argv = [...imagesCommand(spec), "list", `name==${JSON.stringify(ref)}`];
  const { stdout, exitCode } = await host.tryRun(argv, { signal, timeoutMs: WAIT_MS });
  if (exitCode === 127) {
    const message = "the node's containerd has no ctr beside it, which importing images needs";
    throw new KkError({ code: "host-unsupported", message, remedy: "Install ctr, or give the plan a registry." });
  }
  const row = stdout.split("\n").find((line) => line.startsWith(`${ref} `));
  return { digest: row?.split(/\s+/)[2], pinned: row?.includes(`${PIN_LABEL}=pinned`) ?? false };
}

async function setPin(spec: ImportedImage, pinned: boolean, { host, signal }: ActContext): Promise<void> {
  await host.run([...imagesCommand(spec), "label", spec.ref, `${PIN_LABEL}=${pinned ? "pinned" : ""}`], {
    signal,
    timeoutMs: WAIT_MS,
  });
}

/** ctr knows nothing of CRI's snapshotter, and from containerd 2 on it must be told to import as it did before. */
export async function unpackFlags({ host, signal }: ActContext): Promise<string[]> {
  const { stdout } = await host.tryRun(["containerd", "config", "dump"], { signal, timeoutMs: WAIT_MS });
  const config = parseToml(stdout, "containerd's configuration");
  const since2 = stringAt(config, ["plugins", "io.containerd.cri.v1.images", "snapshotter"]);
  const snapshotter = since2 || stringAt(config, ["plugins", "io.containerd.grpc.v1.cri", "containerd", "snapshotter"]);
  return [...(snapshotter ? ["--snapshotter", snapshotter] : []), ...(since2 ? ["--local"] : [])];
}

export function layoutOf(name: string, { mediaType, blobs }: BundledImage, context: ActContext): TarEntry[] {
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
