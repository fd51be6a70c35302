import * as grpc from "@grpc/grpc-js";
import { CONTAINERD_SOCKET } from "../../../shared/containerd/names.ts";
import type { Table } from "../../../shared/containerd/tables.ts";
import { KkError } from "../../../shared/errors.ts";
import { Introspection } from "../../../shared/gen/runtime/introspection_pb.ts";
import { ImageService, RuntimeService } from "../../../shared/gen/runtime/v1/cri_pb.ts";
import { type Client, createClient } from "../../../shared/grpc/client.ts";
import { CHANNEL_OPTIONS } from "../../../shared/grpc/wire.ts";
import { poll } from "../../../shared/poll.ts";
import { askDocker, dockerImage, isDocker } from "../docker.ts";

const CALL_TIMEOUT_MS = 20_000;
const POLL_MS = 100;
const NO_VERDICT = [grpc.status.UNAVAILABLE, grpc.status.DEADLINE_EXCEEDED, grpc.status.CANCELLED];
const SEE_LOG = "See `journalctl -u containerd` on the node.";

/** How to reach a container runtime. The default socket is containerd's. At Docker's, its own API stands in for CRI. */
export interface CriOptions {
  readonly signal: AbortSignal;
  readonly socket?: string;
}

type ReadyOptions = CriOptions & { readonly waitMs?: number };

interface Cri {
  readonly runtime: Client<typeof RuntimeService>;
  readonly images: Client<typeof ImageService>;
  readonly introspection: Client<typeof Introspection>;
}

/**
 * Throws `unhealthy`, with containerd's own reason, unless the runtime is ready. It keeps trying for `waitMs`, except
 * when the CRI plugin did not load, which waiting cannot mend.
 */
export async function criReady(options: ReadyOptions): Promise<void> {
  const { signal, waitMs = 0 } = options;
  for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs: waitMs, signal })) {
    try {
      if (isDocker(options)) return void (await askDocker("/version", signal));
      return await withCri(options, (cri) => checkStatus(cri, signal));
    } catch (caught) {
      if (statusOf(caught) === grpc.status.UNIMPLEMENTED) throw await whyNotLoaded(options);
      if (signal.aborted || isLast) throw caught;
    }
  }
}

/** Whether the runtime is ready, or becomes so within `waitMs`. */
export async function isCriReady(options: ReadyOptions): Promise<boolean> {
  try {
    await criReady(options);
    return true;
  } catch {
    options.signal.throwIfAborted();
    return false;
  }
}

/**
 * Reads the CRI settings of the running process, under its JSON names. 1.x tells all of them, passwords included. 2.x
 * tells those of its runtime plugin, and none that concern images.
 */
export async function criSettings(options: CriOptions): Promise<Table> {
  const call = { signal: options.signal, timeoutMs: CALL_TIMEOUT_MS };
  const { info } = await withCri(options, ({ runtime }) => runtime.status({ verbose: true }, call));
  return JSON.parse(info.config ?? "{}") as Table;
}

/** Gives those of `refs` that the runtime has. A runtime that does not answer has none. */
export async function presentImages(refs: readonly string[], options: CriOptions): Promise<string[]> {
  if (isDocker(options)) {
    const found = await Promise.all(refs.map((ref) => dockerImage(ref, options.signal).catch(() => undefined)));
    options.signal.throwIfAborted();
    return refs.filter((_, index) => found[index]);
  }
  const call = { signal: options.signal, timeoutMs: CALL_TIMEOUT_MS };
  return withCri(options, async ({ images }) => {
    const answers = await Promise.allSettled(refs.map((image) => images.imageStatus({ image: { image } }, call)));
    options.signal.throwIfAborted();
    return refs.filter((_, index) => answers[index]?.status === "fulfilled" && answers[index].value.image);
  });
}

/** Pulls an image as the kubelet does for a pod with no pull secret. */
export async function pullImage(image: string, options: CriOptions & { readonly timeoutMs: number }): Promise<void> {
  try {
    await withCri(options, ({ images }) => images.pullImage({ image: { image } }, options));
  } catch (caught) {
    const status = grpcErrorOf(caught);
    if (!status) throw caught;
    const message = `containerd could not pull ${image}: ${status.details}`;
    const remedy = `Run \`kkctl images explain PLAN ${image} --node NODE\` to see where the pull goes.`;
    throw new KkError({ code: "pull-failed", message, remedy }, { cause: status });
  }
}

/**
 * Pulls an image, and gives the reason in containerd's words if that fails. It throws if containerd gives no verdict.
 */
export async function pullFailure(
  image: string,
  options: CriOptions & { readonly timeoutMs: number },
): Promise<string | undefined> {
  try {
    return void (await pullImage(image, options));
  } catch (caught) {
    const status = grpcErrorOf(caught);
    if (!status || NO_VERDICT.includes(status.code)) throw caught;
    // The message starts with the image's name, over and over.
    return status.details.replace(/^((failed to [\w ]+ "[^"]*"|rpc error: code = \w+ desc =):? )+/, "");
  }
}

/** Removes an image from the runtime. */
export async function removeImage(image: string, options: CriOptions): Promise<void> {
  if (isDocker(options)) return void (await askDocker(`/images/${image}`, options.signal, { method: "DELETE" }));
  const call = { signal: options.signal, timeoutMs: CALL_TIMEOUT_MS };
  await withCri(options, ({ images }) => images.removeImage({ image: { image } }, call));
}

async function checkStatus({ runtime }: Cri, signal: AbortSignal): Promise<void> {
  const { status } = await runtime.status({}, { signal, timeoutMs: CALL_TIMEOUT_MS });
  const ready = status?.conditions.find(({ type }) => type === "RuntimeReady");
  if (ready?.status) return;
  const message = `the container runtime is not ready: ${ready?.message || ready?.reason || "it gives no reason"}`;
  throw new KkError({ code: "unhealthy", message, remedy: SEE_LOG });
}

async function whyNotLoaded(options: CriOptions): Promise<KkError> {
  const call = { signal: options.signal, timeoutMs: CALL_TIMEOUT_MS };
  const { plugins } = await withCri(options, ({ introspection }) => introspection.plugins({}, call));
  const failed = plugins.find(({ type, id, initErr }) => initErr && (id === "cri" || type === "io.containerd.cri.v1"));
  return new KkError({
    code: "unhealthy",
    message: `containerd runs without its CRI plugin: ${failed?.initErr?.message ?? "the plugin is disabled"}`,
    remedy: "Mend that setting in `containerd.config`, or in the node's config.toml.",
  });
}

/** Lends CRI's clients on a new channel, since a kept one would back off for seconds after containerd restarts. */
export async function withCri<Result>(options: CriOptions, use: (cri: Cri) => Promise<Result>): Promise<Result> {
  const socket = options.socket || CONTAINERD_SOCKET;
  const channel = new grpc.Client(`unix:${socket}`, grpc.credentials.createInsecure(), {
    ...CHANNEL_OPTIONS,
    "grpc.keepalive_time_ms": -1, // containerd hangs up on a client that pings during a long pull
    "grpc.use_local_subchannel_pool": 1,
  });
  const explain = (cause: grpc.ServiceError): KkError => {
    const message = `the container runtime at ${socket} does not answer: ${cause.details}`;
    return new KkError({ code: "unhealthy", message, remedy: SEE_LOG }, { cause });
  };
  try {
    return await use({
      runtime: createClient(RuntimeService, channel, explain),
      images: createClient(ImageService, channel, explain),
      introspection: createClient(Introspection, channel, explain),
    });
  } finally {
    channel.close();
  }
}

function grpcErrorOf(caught: unknown): grpc.ServiceError | undefined {
  return caught instanceof KkError ? (caught.cause as grpc.ServiceError | undefined) : undefined;
}

function statusOf(caught: unknown): grpc.status | undefined {
  return grpcErrorOf(caught)?.code;
}
