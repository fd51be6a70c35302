import { renderContainerdConfig } from "../../../shared/containerd/config.ts";
import { expectedSettings } from "../../../shared/containerd/expected.ts";
import {
  ASSUMED_RELEASE,
  CONTAINERD_SOCKET,
  DEFAULT_FOLDER,
  isSupportedContainerd,
} from "../../../shared/containerd/names.ts";
import { stringAt, type Table } from "../../../shared/containerd/tables.ts";
import { formatToml, parseToml, withoutSecrets } from "../../../shared/containerd/toml.ts";
import { modernised } from "../../../shared/containerd/versions.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Containerd } from "../../../shared/gen/kkctl/v1/runtime_steps_pb.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { atLeast, bareVersion, compareVersions, parseVersion, type Version } from "../../../shared/values/version.ts";
import { isCriReady } from "../../cri/client.ts";
import type { Host } from "../../host/host.ts";
import type { ObserveContext } from "../resource.ts";
import { type Carried, carryOver, refuseShadows } from "./carry-over.ts";
import { type Installed, installedContainerd } from "./facts.ts";
import { type ConfigFiles, readImports, refuseOverrides } from "./imports.ts";
import { whyStale } from "./running.ts";
import { moveUnder, runningTasks } from "./tasks.ts";
import { refuseIgnored } from "./trial.ts";
import { readUnit, refuseDockerRestart, type Unit } from "./unit.ts";

export interface ContainerdState {
  readonly path: string;
  /** Absent if there is no such file. */
  readonly text?: string;
  readonly mode?: number;
  readonly active: boolean;
  /** Absent if the file says what it should. */
  readonly rewrite?: { readonly text: string; readonly diff?: string };
  readonly wantedMode: number;
  readonly carried: readonly Carried[];
  /** CRI answers, and is not stale. */
  readonly serving: boolean;
  /** How the running process differs from its files, as a clause. */
  readonly stale?: string;
  /** The release that reads the file. */
  readonly release?: string;
  /** Why the plan cannot be applied here. */
  readonly refusal?: readonly Problem[];
}

type Context = ObserveContext<Containerd, ContainerdState>;

export async function observeContainerd(spec: Containerd, context: Context): Promise<ContainerdState> {
  const unit = await readUnit(context.host, context.shownUnits);
  try {
    return await examine(spec, unit, context);
  } catch (caught) {
    // What stops a change must not stop a reset, which observes too.
    if (!(caught instanceof KkError) || caught.code !== "host-unsupported") throw caught;
    const { configPath: path, active } = unit;
    return { path, active, wantedMode: 0, carried: [], serving: false, refusal: caught.problems };
  }
}

async function examine(spec: Containerd, unit: Unit, context: Context): Promise<ContainerdState> {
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
  const inPlace = spec.version === "" || installed?.binary === "/usr/local/bin/containerd";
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

/** containerd would start with no record of the containers that it runs. */
async function refuseMove({ main, imports }: ConfigFiles, unit: Unit, host: Host): Promise<void> {
  const configs = [main, ...imports].map(({ config }) => config);
  const move = await moveUnder(await runningTasks(host), configs, unit, host);
  if (!move) return;
  const { folder, from, to } = move;
  const [what, field] = folder === "root" ? ["data", "dataDir"] : ["state", "config.state"];
  const remedy = `Set \`containerd.${field}\` to ${from}. To move it, stop the containers or take the node out of its cluster first.`;
  throw unsupported(`containerd's ${what} cannot move from ${from} to ${to} while containers run`, remedy);
}

function unsupported(message: string, remedy: string): KkError {
  return new KkError({ code: "host-unsupported", message, remedy });
}
