import { equals } from "@bufbuild/protobuf";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { ProbeAttempt } from "../../../shared/gen/kkctl/v1/proof_pb.ts";
import { type Image, ImageSchema } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import type { ReadContext, WriteContext } from "../../host/host.ts";
import { flushDisks } from "../../host/mounts.ts";
import { criReady, presentImages, pullImage, removeImage } from "../../system/cri/client.ts";
import { isImageInUse } from "../../system/cri/pods.ts";
import { isDocker, pullWithDocker, readDockerUnit } from "../../system/docker.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";

interface ImageState {
  readonly present: boolean;
  /** The way that the plan gives is the one that was last applied. */
  readonly sameRoute: boolean;
}

const READY_WAIT_MS = 120_000;
/** containerd ends a pull that stalls much sooner; this is for a slow line. */
const PULL_TIMEOUT_MS = 60 * 60_000;
const PULL_ATTEMPTS = 3;

/** The resource for an image that the runtime has pulled by the plan's route. */
export const image: Resource<Image, ImageState> = {
  sideBySide: true,

  async observe(spec: Image, context: ObserveContext<Image, ImageState>): Promise<ImageState> {
    const { owned } = context;
    return {
      present: await isPresent(spec, context),
      sameRoute: owned !== undefined && equals(ImageSchema, spec, owned.spec),
    };
  },

  compare({ ref }: Image, { present, sameRoute }: ImageState): Difference | undefined {
    if (!present) return { summary: `pull ${ref}` };
    return sameRoute ? undefined : { summary: `confirm the registry settings by a pull of ${ref}` };
  },

  async apply(spec: Image, _state: ImageState, context: ActContext): Promise<void> {
    const { signal } = context;
    // containerd may have been restarted a moment ago, and would then have denied having anything.
    await criReady({ signal, socket: spec.socket, waitMs: READY_WAIT_MS });
    if ((await isPresent(spec, context)) && !isServed(await attemptsFor(spec, context))) {
      return context.log(`no registry serves ${spec.ref}; the node's copy stays`);
    }
    await pull(spec, context);
    await flushDisks(context.host);
  },

  async unmanage(spec: Image, original: ImageState, context: ActContext & { readonly purge: boolean }): Promise<void> {
    if (!context.purge || original.present || !(await isPresent(spec, context))) return;
    const options = { signal: context.signal, socket: spec.socket };
    if (!(await isImageInUse(spec.ref, options))) await removeImage(spec.ref, options);
  },
};

/** containerd gives up at a gateway's first 502, where the kubelet would try again. */
async function pull(spec: Image, context: ActContext): Promise<void> {
  const { signal, log } = context;
  const deadline = Date.now() + PULL_TIMEOUT_MS;
  for (let tries = 1; ; tries++) {
    try {
      const options = { signal, socket: spec.socket, timeoutMs: Math.max(1, deadline - Date.now()) };
      return await (isDocker(spec) ? pullWithDocker(spec.ref, context.host, options) : pullImage(spec.ref, options));
    } catch (caught) {
      signal.throwIfAborted();
      const attempts = await attemptsFor(spec, context).catch(() => []);
      const mayPass = tries < PULL_ATTEMPTS && Date.now() < deadline;
      if (!mayPass || !isServed(attempts)) throw namingHosts(caught, attempts);
      log(`${messageOf(caught)}; trying again, as the registry serves it`);
    }
  }
}

/** containerd's error often names no host, and never more than one. */
function namingHosts(caught: unknown, attempts: readonly ProbeAttempt[]): unknown {
  if (!(caught instanceof KkError)) return caught;
  const lines = attempts.flatMap(({ url, cause, detail }) =>
    cause ? [`${url}: ${cause}${detail && ` (${detail})`}`] : [],
  );
  const problems = caught.problems.map((found) => ({ ...found, message: [found.message, ...lines].join("\n") }));
  return new KkError(problems, { cause: caught });
}

// The HTTP client is loaded only when it is needed.
async function attemptsFor(spec: Image, context: WriteContext): Promise<ProbeAttempt[]> {
  return (await import("../../proof/prove.ts")).attemptsFor(spec, context);
}

function isServed(attempts: readonly ProbeAttempt[]): boolean {
  return attempts.at(-1)?.cause === "";
}

async function isPresent({ ref, socket }: Image, { host, signal }: ReadContext): Promise<boolean> {
  if (isDocker({ socket }) && !(await readDockerUnit(host)).active) return false;
  return (await presentImages([ref], { signal, socket })).length > 0;
}
