import { renderContainerdConfig } from "../../../shared/containerd/config.ts";
import { expectedSettings } from "../../../shared/containerd/expected.ts";
import {
  ASSUMED_RELEASE,
  CONTAINERD_SOCKET,
  CONTAINERD_UNIT,
  DEFAULT_FOLDER,
  isSupportedContainerd,
  UPSTREAM_CONTAINERD,
  UPSTREAM_RUNC,
} from "../../../shared/containerd/names.ts";
import { stringAt, type Table } from "../../../shared/containerd/tables.ts";
import { formatToml, parseToml, withoutSecrets } from "../../../shared/containerd/toml.ts";
import { modernised } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { atLeast, bareVersion, compareVersions, parseVersion, type Version } from "../../../shared/values/version.ts";
import type { ReadHost } from "../../host/host.ts";
import {
  type Installed,
  installedContainerd,
  readUnit,
  refuseDockerRestart,
  requireSafeRestart,
  type Unit,
  versionOf,
} from "../../system/containerd.ts";
import { criReady, isCriReady } from "../../system/cri/client.ts";
import { daemonReload, runJob } from "../../system/systemd.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";
import {
  type Carried,
  type ConfigFiles,
  carryOver,
  readImports,
  refuseIgnored,
  refuseOverrides,
  refuseShadows,
} from "./config-files.ts";
import { folderMove, refuseLossByRevert, refuseLossBySteps, runningTasks } from "./handover.ts";
import { confirmRunning, whyStale } from "./running.ts";

/** containerd takes stock of every container before CRI answers. */
const READY_WAIT_MS = 120_000;

/** How containerd's files and its process compare with the plan. */
export interface ContainerdState {
  readonly path: string;
  /** The file's text, which is absent if there is no such file. */
  readonly text?: string;
  readonly mode?: number;
  readonly active: boolean;
  /** The new text, which is absent if the file says what it should. */
  readonly rewrite?: { readonly text: string; readonly diff?: string };
  readonly wantedMode: number;
  readonly carried: readonly Carried[];
  /** Whether CRI answers, and is not stale. */
  readonly serving: boolean;
  /** How the running process differs from its files, as a clause. */
  readonly stale?: string;
  /** The release that reads the file. */
  readonly release?: string;
  /** Why the plan cannot be applied here. */
  readonly refusal?: readonly Problem[];
}

/** The resource for containerd's configuration, and for the process that must have loaded it. */
export const containerd: Resource<Containerd, ContainerdState> = {
  readsUnitFiles: true,
  health: () => ({ cri: true }),
  refuseSteps: refuseLossBySteps,
  refuseRevert: refuseLossByRevert,
  observe: observeContainerd,

  compare(_spec: Containerd, state: ContainerdState): Difference | undefined {
    if (state.refusal) throw new KkError(state.refusal);
    const { path, text, rewrite, mode, wantedMode, carried, serving, stale, active } = state;
    const parts = [
      rewrite && `${text === undefined ? "create" : "update"} ${path}${rewrite.diff ? "" : " (credentials)"}`,
      !rewrite && mode !== wantedMode && `make ${path} readable by root alone`,
      carried.length > 0 && `keep the node's own settings in ${carried.map((item) => item.path).join(", ")}`,
      !rewrite && !serving && `${active ? "restart" : "start"} containerd, which ${stale ?? `is not serving ${path}`}`,
    ].filter(Boolean);
    if (parts.length === 0) return undefined;
    const restarts = active && needsRestart(state) ? [CONTAINERD_UNIT] : [];
    return { summary: parts.join("; "), diff: rewrite?.diff, restarts };
  },

  withoutSecrets: (state: ContainerdState): ContainerdState => ({ ...state, rewrite: undefined, carried: [] }),

  async apply(spec: Containerd, state: ContainerdState, context: ActContext): Promise<void> {
    const { files, host, signal } = context;
    const { path, rewrite, text = "", mode, wantedMode } = state;
    if (needsRestart(state)) {
      await daemonReload(context);
      requireSafeRestart(await readUnit(host));
      await context.requestRestart(CONTAINERD_UNIT);
    }
    for (const item of state.carried) {
      await ("text" in item ? files.write(item.path, item.text) : files.symlink(item.target, item.path));
    }
    if (rewrite || mode !== wantedMode) {
      // With no mode given, the file keeps its ACL.
      await files.write(path, rewrite?.text ?? text, mode === wantedMode ? {} : { mode: wantedMode });
    }
    try {
      await context.restartIfRequested(CONTAINERD_UNIT);
      await runJob("start", CONTAINERD_UNIT, context);
      await criReady({ signal, waitMs: READY_WAIT_MS });
      await confirmEffect(spec, state, context);
    } catch (caught) {
      if (rewrite && state.active && !signal.aborted) await fallBack(state, context);
      throw caught;
    }
  },

  // An earlier step can replace runc, for which nothing restarts.
  alwaysVerified: true,
  verify: ({ version }, { host }) => requireInstalled(version, host),

  async revert(_spec: Containerd, before: ContainerdState, context: ActContext): Promise<void> {
    const unit = await readUnit(context.host);
    if (!unit.killMode) return;
    if (!before.active) return runJob("stop", CONTAINERD_UNIT, context);
    if (!unit.active) return runJob("start", CONTAINERD_UNIT, context);
    // The restart comes at once, while any drop-in that spares the containers is still there.
    await context.requestRestart(CONTAINERD_UNIT);
    await context.restartIfRequested(CONTAINERD_UNIT);
  },
};

/** Throws unless the programs that kkctl has installed run. A checksum shows only that a file arrived whole. */
async function requireInstalled(wanted: string, host: ReadHost): Promise<void> {
  if (wanted === "") return;
  const faulty = (message: string): KkError =>
    new KkError({
      code: "not-verified",
      message,
      remedy:
        "Replace the file at its source, and give its digest under `downloads.digests` so that kkctl fetches it again.",
    });
  const ask = async (program: string): Promise<string> => {
    const found = await versionOf(host, program).catch(() => undefined);
    if (found) return found;
    throw faulty(`${program} does not run: it gives no answer to --version`);
  };
  await ask(UPSTREAM_RUNC);
  const found = await ask(UPSTREAM_CONTAINERD);
  if (compareVersions(parseVersion(found), parseVersion(wanted)) === 0) return;
  throw faulty(`${UPSTREAM_CONTAINERD} is release ${found}, and was downloaded as ${wanted}`);
}

function needsRestart({ rewrite, serving }: ContainerdState): boolean {
  return rewrite !== undefined || !serving;
}

async function confirmEffect(spec: Containerd, state: ContainerdState, context: ActContext): Promise<void> {
  const { path, rewrite, text = "", release = ASSUMED_RELEASE } = state;
  const main = { path, config: parseToml(rewrite?.text ?? text, path) };
  const expected = expectedSettings(spec, main.config, parseVersion(release));
  context.remember(await confirmRunning({ main, imports: await readImports(context.host, main) }, expected, context));
}

/** Puts the previous file back, so that the node keeps its runtime whatever the run does about the failure. */
async function fallBack({ path, text, mode }: ContainerdState, context: ActContext): Promise<void> {
  await (text === undefined ? context.files.remove(path) : context.files.write(path, text, { mode }));
  try {
    await runJob("restart", CONTAINERD_UNIT, context);
    context.log(`put the previous ${path} back`);
  } catch {
    context.log(`put the previous ${path} back, but containerd does not start with that either`);
  }
}

type Observing = ObserveContext<Containerd, ContainerdState>;

async function observeContainerd(spec: Containerd, context: Observing): Promise<ContainerdState> {
  const unit = await readUnit(context.host);
  try {
    return await examine(spec, unit, context);
  } catch (caught) {
    // What stops a change must not stop a reset, which observes too.
    if (!(caught instanceof KkError) || caught.code !== "host-unsupported") throw caught;
    const { configPath: path, active } = unit;
    return { path, active, wantedMode: 0, carried: [], serving: false, refusal: caught.problems };
  }
}

async function examine(spec: Containerd, unit: Unit, context: Observing): Promise<ContainerdState> {
  const { host, owned, signal } = context;
  const path = unit.configPath;
  const [installed, text, file, ready] = await Promise.all([
    installedContainerd(host, unit),
    host.readText(path),
    host.stat(path),
    unit.active && isCriReady({ signal }),
  ]);
  if (spec.mustExist && !(installed && unit.killMode)) {
    throw unsupported(
      "the node has no containerd with a systemd unit",
      "Set `containerd.source` to package or upstream.",
    );
  }
  const release = releaseOf(spec, installed);
  const found = parseToml(text ?? "", path);
  const previous = owned && { spec: owned.spec, original: owned.original.text };
  const input = { release, current: text, previous };
  // The plan may itself say what is imported.
  const imports = await readImports(host, { path, config: renderContainerdConfig(spec, input).config });
  const wanted = renderContainerdConfig(spec, { ...input, imports: imports.map(({ config }) => config) });
  const files = { main: { path, config: wanted.config }, imports };

  refuseUnfit(spec, wanted.config, release);
  refuseOverrides(spec, files, release);
  await refuseShadows(host, spec.plannedRegistries);
  const expected = expectedSettings(spec, wanted.config, release);
  // Only the program that will read the file can judge it, and an earlier step may have yet to install that.
  if (
    installed &&
    (spec.version === "" || compareVersions(parseVersion(spec.version), parseVersion(installed.version)) === 0)
  ) {
    await refuseIgnored(installed, files, expected, context);
  }

  const changed = wanted.text !== text;
  const stale = ready && !changed ? await whyStale(files, expected, owned?.memo, context) : undefined;
  const restarts = changed || stale || spec.restartingSteps !== (owned?.spec.restartingSteps ?? "");
  if (restarts && unit.active) await refuseDockerRestart(context);
  if (restarts || !ready) await refuseMove(files, unit, host);

  const earlier = [found, parseToml(previous?.original ?? "", path)].map((config) => modernised(config, release));
  const shown = (config: Table): string => formatToml(withoutSecrets(config));
  const diff = changed ? unifiedDiff(path, text === undefined ? text : shown(found), shown(wanted.config)) : undefined;
  const mode = file && file.mode & 0o777;
  return {
    path,
    text,
    mode,
    active: unit.active,
    rewrite: changed ? { text: wanted.text, diff } : undefined,
    wantedMode: wanted.hasCredentials ? 0o600 : (mode ?? 0o644),
    carried: await carryOver(host, earlier, spec.plannedRegistries, release),
    serving: ready && !stale,
    stale,
    release: bareVersion(release),
  };
}

function releaseOf(spec: Containerd, installed: Installed | undefined): Version {
  // Until the upstream release is in place, the containerd that is there is not the one that will read the file.
  const inPlace = spec.version === "" || installed?.binary === UPSTREAM_CONTAINERD;
  return parseVersion((inPlace && installed?.version) || spec.version || ASSUMED_RELEASE);
}

function refuseUnfit(spec: Containerd, config: Table, release: Version): void {
  const remedy = "Upgrade it, or set `containerd.source: upstream`.";
  const name = `containerd ${bareVersion(release)}`;
  if (!isSupportedContainerd(release)) throw unsupported(`${name} is older than 1.6`, remedy);
  if (spec.plannedRegistries.includes(DEFAULT_FOLDER) && !atLeast(release, 1, 6, 17)) {
    throw unsupported(`${name} cannot do a "*" mirror or \`offline\`, which need 1.6.17`, remedy);
  }
  const socket =
    stringAt(config, ["plugins", "io.containerd.server.v1.grpc", "address"]) || stringAt(config, ["grpc", "address"]);
  if (socket !== "" && socket.replace(/^\/var\/run\//, "/run/") !== CONTAINERD_SOCKET) {
    throw unsupported(`containerd is set to listen on ${socket}`, `Let it listen on ${CONTAINERD_SOCKET}.`);
  }
}

/** Throws if containerd would start with no record of the containers that it runs. */
async function refuseMove({ main, imports }: ConfigFiles, unit: Unit, host: ReadHost): Promise<void> {
  const configs = [main, ...imports].map(({ config }) => config);
  const move = await folderMove(await runningTasks(host), configs, unit, host);
  if (!move) return;
  const { folder, from, to } = move;
  const [what, field] = folder === "root" ? ["data", "dataDir"] : ["state", "config.state"];
  const remedy = `Set \`containerd.${field}\` to ${from}. To move it, stop the containers or take the node out of its cluster first.`;
  throw unsupported(`containerd's ${what} cannot move from ${from} to ${to} while containers run`, remedy);
}

function unsupported(message: string, remedy: string): KkError {
  return new KkError({ code: "host-unsupported", message, remedy });
}
