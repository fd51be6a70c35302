import { Readable } from "node:stream";
import { gunzipSync, gzipSync } from "node:zlib";
import { withKeepPolicy } from "../../../shared/addons/objects.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Blob } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { createRedactor, type Redactor } from "../../../shared/redact.ts";
import { tarMember } from "../../../shared/tar-member.ts";
import type { ReadContext } from "../../host/host.ts";
import type { KubeApi } from "../../system/kubernetes/api.ts";
import { processIds } from "../../system/processes.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext } from "../resource.ts";
import { REFUSAL_VARIABLE } from "./post-render.ts";

const PROGRAM = "/opt/kkctl/helm/helm";
const ARCHIVE_DIGEST = "/opt/kkctl/helm/archive";
// This folder is in memory only, as values may hold secrets.
const WORK = "/run/kkctl/helm";
const PLUGIN = "kkctl";
const REFUSAL = `${WORK}/refusal.json`;
const ENV = {
  [REFUSAL_VARIABLE]: REFUSAL,
  HELM_CACHE_HOME: WORK,
  HELM_CONFIG_HOME: WORK,
  HELM_DATA_HOME: WORK,
  HELM_PLUGINS: `${WORK}/plugins`,
  HELM_DRIVER: "secret",
  KUBECACHEDIR: WORK,
};

/** The cluster and the namespace that Helm works on. */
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
  private readonly isHelm3: boolean;

  private constructor(version: string, options: HelmOptions, context: ActContext) {
    this.isHelm3 = version.startsWith("v3.");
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
    const { host, signal } = context;
    await awaitEarlierHelm(options.timeoutSeconds, context);
    await requireHelm(archive, context);
    if (archive) await unpack(archive, context);
    const { stdout: version } = await host.run([PROGRAM, "version", "--template={{.Version}}"], { env: ENV, signal });
    await host.removeTree(WORK);
    await host.makePrivateFolder(WORK);
    try {
      return await work(new Helm(version, options, context));
    } finally {
      await host.removeTree(WORK);
    }
  }

  /** Gives the path of a file that lasts as long as the work. */
  async file(name: string, body: string | Readable): Promise<string> {
    await this.context.host.write(`${WORK}/${name}`, body, { mode: 0o600 });
    return `${WORK}/${name}`;
  }

  /** The flag to wait with. By default Helm 4 also waits for custom objects, which may need a later add-on. */
  get waitFlag(): string {
    return this.isHelm3 ? "--wait" : "--wait=legacy";
  }

  /** Gives the flags with which either Helm passes objects through `kk-agent post-render`, and then patches them in. */
  async applyFlags(): Promise<string[]> {
    // The agent is one file, which is this one.
    const args = [import.meta.filename, "post-render"].map((word) => `--post-renderer-args=${word}`);
    if (this.isHelm3) return [`--post-renderer=${process.execPath}`, ...args];
    const plugin = {
      ...{ apiVersion: "v1", type: "postrenderer/v1", name: PLUGIN, version: "1.0.0", runtime: "subprocess" },
      runtimeConfig: { platformCommand: [{ command: process.execPath }] },
    };
    await this.file(`plugins/${PLUGIN}/plugin.yaml`, JSON.stringify(plugin));
    // Server-side apply refuses charts that Helm 3 takes, such as one that names a variable twice.
    return [`--post-renderer=${PLUGIN}`, ...args, "--server-side=false"];
  }

  /** Runs Helm. Its standard output is not logged, since a chart's notes may print a password. */
  async run(args: readonly string[], env: Readonly<Record<string, string>> = {}): Promise<void> {
    const { kubeconfig, namespace, timeoutSeconds } = this.options;
    const { host, signal } = this.context;
    const { exitCode, stderr } = await host.tryRun(
      [PROGRAM, ...args, "--kubeconfig", kubeconfig, "--namespace", namespace],
      // Helm's own time-out holds for each of the hooks before, the wait, and the hooks after.
      { signal, env: { ...ENV, ...env }, timeoutMs: (3 * timeoutSeconds + 120) * 1000 },
    );
    if (exitCode === 0) return;
    const refusal = await host.readText(REFUSAL);
    if (refusal) {
      const { message, remedy } = JSON.parse(refusal) as { message: string; remedy: string };
      throw new KkError({ code: "addon-failed", message: this.redact(message), remedy });
    }
    // Helm 4 logs its error, and then prints it.
    const reason = this.redact(stderr)
      .replace(/^level=WARN msg="\w+ failed".*$/gm, "")
      .trim();
    throw new KkError({
      code: "addon-failed",
      message: `helm ${args[0]} failed: ${reason.slice(-2000) || `it ended with status ${exitCode}`}`,
      remedy: `See \`kubectl -n ${namespace} get pods,events\`, mend the add-on or raise its timeout, and apply again.`,
    });
  }
}

/** Throws unless the step brings Helm or the node has it already. */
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

/** What identifies a Helm release. */
export interface ReleaseName {
  readonly name: string;
  readonly namespace: string;
}

/** One revision of a Helm release, as Helm keeps it in a Secret. */
export interface Release {
  readonly revision: number;
  readonly status: string;
  readonly path: string;
  readonly encoded: string;
}

interface Content {
  readonly info: object;
  readonly manifest?: string;
}

interface ReleaseSecret {
  readonly metadata: { name: string; labels: { version: string; status: string } };
  readonly data: { release: string };
}

/** Reads the newest revision of a Helm release. */
export async function latestRelease(api: KubeApi, { name, namespace }: ReleaseName): Promise<Release | undefined> {
  const secrets = `/api/v1/namespaces/${namespace}/secrets`;
  const found = await api.list<ReleaseSecret>(secrets, { labelSelector: `owner=helm,name=${name},status!=superseded` });
  return found
    .map(({ metadata, data }) => ({
      revision: Number(metadata.labels.version),
      status: metadata.labels.status,
      path: `${secrets}/${metadata.name}`,
      encoded: data.release,
    }))
    .sort((a, b) => b.revision - a.revision)[0];
}

/** Whether Helm is at work on a release, or was cut off while it was. */
export function isPending(release: Release | undefined): boolean {
  return release?.status.startsWith("pending") ?? false;
}

/** Gives the objects of a release's revision, as YAML. */
export function releaseManifest(release: Release): string {
  return contentOf(release).manifest ?? "";
}

/** Marks a revision as failed, as Helm does when it is interrupted. Unlike a rollback, that disturbs no workload. */
export function markFailed(api: KubeApi, release: Release): Promise<void> {
  const content = contentOf(release);
  const info = { ...content.info, status: "failed", description: "Interrupted" };
  return api.patch(release.path, { metadata: { labels: { status: "failed" } }, data: encode({ ...content, info }) });
}

/** Adds the marks that keep an uninstall from deleting data. A revision that was made by hand lacks them. */
export async function protectRetained(api: KubeApi, release: Release): Promise<void> {
  const content = contentOf(release);
  const manifest = withKeepPolicy(content.manifest ?? "");
  if (manifest !== content.manifest) await api.patch(release.path, { data: encode({ ...content, manifest }) });
}

function encode(content: Content): ReleaseSecret["data"] {
  return { release: Buffer.from(gzipSync(JSON.stringify(content)).toString("base64")).toString("base64") };
}

// Helm encodes once, and Kubernetes again.
function contentOf({ encoded }: Release): Content {
  return JSON.parse(gunzipSync(Buffer.from(Buffer.from(encoded, "base64").toString(), "base64")).toString()) as Content;
}
