import { Readable } from "node:stream";
import { KkError } from "../../../shared/errors.ts";
import type { Blob } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { createRedactor, type Redactor } from "../../../shared/redact.ts";
import { tarMember } from "../../../shared/tar-member.ts";
import { processIds } from "../../host/processes.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { ActContext, ReadContext } from "../resource.ts";

const PROGRAM = "/opt/kkctl/helm/helm";
const ARCHIVE_DIGEST = "/opt/kkctl/helm/archive";
// In memory only, as values may hold secrets.
const WORK = "/run/kkctl/helm";

export interface HelmOptions {
  readonly kubeconfig: string;
  readonly namespace: string;
  readonly timeoutSeconds: number;
  /** What must not show in Helm's output. */
  readonly secrets?: readonly string[];
}

/** The node's Helm, at work on one release. */
export class Helm {
  private readonly options: HelmOptions;
  private readonly context: ActContext;
  private readonly redact: Redactor;

  private constructor(options: HelmOptions, context: ActContext) {
    this.options = options;
    this.context = context;
    this.redact = createRedactor(options.secrets ?? []);
  }

  static async use<Result>(
    archive: Blob | undefined,
    options: HelmOptions,
    context: ActContext,
    work: (helm: Helm) => Promise<Result>,
  ): Promise<Result> {
    const { host } = context;
    await awaitEarlierHelm(options.timeoutSeconds, context);
    await requireHelm(archive, context);
    if (archive) await unpack(archive, context);
    await host.removeTree(WORK);
    await host.makePrivateFolder(WORK);
    try {
      return await work(new Helm(options, context));
    } finally {
      await host.removeTree(WORK);
    }
  }

  /** Gives the path of a file that lasts as long as the work. */
  async file(name: string, body: string | Readable): Promise<string> {
    await this.context.host.write(`${WORK}/${name}`, body, { mode: 0o600 });
    return `${WORK}/${name}`;
  }

  /** Its standard output is not logged: a chart's notes may print a password. */
  async run(args: readonly string[], env: Readonly<Record<string, string>> = {}): Promise<void> {
    const { kubeconfig, namespace, timeoutSeconds } = this.options;
    const { host, signal } = this.context;
    const homes = { HELM_CACHE_HOME: WORK, HELM_CONFIG_HOME: WORK, HELM_DATA_HOME: WORK, KUBECACHEDIR: WORK };
    const { exitCode, stderr } = await host.tryRun(
      [PROGRAM, ...args, "--kubeconfig", kubeconfig, "--namespace", namespace],
      // Helm's own time-out holds for each of the hooks before, the wait, and the hooks after.
      { signal, env: { ...homes, HELM_DRIVER: "secret", ...env }, timeoutMs: (3 * timeoutSeconds + 120) * 1000 },
    );
    if (exitCode === 0) return;
    throw new KkError({
      code: "addon-failed",
      message: `helm ${args[0]} failed: ${this.redact(stderr).trim().slice(-2000) || `it ended with status ${exitCode}`}`,
      remedy: `See \`kubectl -n ${namespace} get pods,events\`, mend the add-on or raise its timeout, and apply again.`,
    });
  }
}

export async function requireHelm(archive: Blob | undefined, { host }: ReadContext): Promise<void> {
  if (archive || (await host.stat(PROGRAM))) return;
  throw new KkError({
    code: "host-unsupported",
    message: "a Helm release is to be removed, and this control plane has never been sent Helm",
    remedy: "Add `helm: {}` to the plan's spec for this one apply.",
  });
}

async function unpack(archive: Blob, { host, openBlob }: ActContext): Promise<void> {
  if ((await host.readText(ARCHIVE_DIGEST)) === archive.digest && (await host.stat(PROGRAM))) return;
  await host.remove(ARCHIVE_DIGEST);
  await host.write(PROGRAM, Readable.from(tarMember(openBlob(archive), /^[^/]+\/helm$/)), { mode: 0o755 });
  await host.write(ARCHIVE_DIGEST, archive.digest);
}

/** A Helm can outlive an agent that crashed, and its release is then pending for good reason. */
function awaitEarlierHelm(seconds: number, { host, signal, log }: ActContext): Promise<void> {
  const wait = { what: "an earlier Helm to end", remedy: "End that process, then apply again.", seconds, signal, log };
  return waitUntil(wait, async () => {
    for (const pid of await processIds(host)) {
      if ((await host.readLink(`/proc/${pid}/exe`).catch(() => "")) === PROGRAM) return `it runs as pid ${pid}`;
    }
    return undefined;
  });
}
