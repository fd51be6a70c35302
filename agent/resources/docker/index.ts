import { leavesOf, sameValue, type Table, valueAt } from "../../../shared/containerd/tables.ts";
import {
  type Claim,
  formatSettings,
  parseSettings,
  settle,
  type WantedSetting,
} from "../../../shared/docker/json-settings.ts";
import { DAEMON_FILE, DOCKER_DATA, DOCKER_UNIT } from "../../../shared/docker/names.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Docker } from "../../../shared/gen/kkctl/v1/docker_pb.ts";
import { poll } from "../../../shared/poll.ts";
import { createScrubber, scrubbedJson } from "../../../shared/scrub.ts";
import { unifiedDiff } from "../../../shared/unified-diff.ts";
import { compareVersions, parseVersion } from "../../../shared/values/version.ts";
import { someOf } from "../../../shared/words.ts";
import { type DockerInfo, dockerInfo, localVolumes, otherContainers, readDockerUnit } from "../../system/docker.ts";
import { runJob, systemctl, trySystemctl } from "../../system/systemd.ts";
import type { ActContext, Difference, ObserveContext, Resource } from "../resource.ts";
import { BRIDGE_KEYS, compareRunning, isCgroupOption, RELOADED, usesContainerdStore } from "./effect.ts";
import { type DaemonFlag, daemonFlags, saysAlready } from "./flags.ts";

const RELOAD_WAIT_MS = 30_000;
const POLL_MS = 100;
const STORE_SETTING = ["features", "containerd-snapshotter"];
const BRIDGE_REMEDY =
  "Stop them, or set `docker.restartContainers: true` and have `live-restore: false` in `docker.config` for this apply.";

/** The lists in which the plan's items stand beside the node's own, with the test for an item that must go. */
const SHARED_LISTS: Readonly<Partial<Record<string, (item: unknown) => boolean>>> = {
  "insecure-registries": () => false,
  "exec-opts": isCgroupOption,
};

/** What the ledger keeps between applies. */
interface Memo {
  readonly claims: readonly Claim[];
  /** The `restartingSteps` with which the daemon last started. */
  readonly startedWith: string;
}

/** How daemon.json and the running daemon compare with the plan. */
interface DockerState {
  readonly path: string;
  /** The file's text, which is absent if there is no such file. */
  readonly text?: string;
  readonly active: boolean;
  /** The new text, which is absent if the file says what it should. */
  readonly rewrite?: string;
  readonly claims: readonly Claim[];
  /** The keys that the plan has, and those that it gives up. */
  readonly keys: readonly string[];
  /** What the running daemon needs a reload for, and a restart. */
  readonly reloadFor: readonly string[];
  readonly restartFor: readonly string[];
  /** The containers, other than the cluster's, that a restart would stop. */
  readonly stopped: readonly string[];
  /** Those that outlive the restart only by a `live-restore` that the file lacks so far. */
  readonly spared?: readonly string[];
  /** Why the plan cannot be applied here. */
  readonly refusal?: readonly Problem[];
}

type Observing = ObserveContext<Docker, DockerState>;

/** The resource for Docker's daemon.json, and for the daemon that must have loaded it. */
export const docker: Resource<Docker, DockerState> = {
  readsUnitFiles: true,
  health: () => ({ units: [DOCKER_UNIT] }),

  async observe(spec: Docker, context: Observing): Promise<DockerState> {
    try {
      return await examine(spec, context);
    } catch (caught) {
      // What stops a change must not stop a reset, which observes too.
      if (!(caught instanceof KkError) || caught.code !== "host-unsupported") throw caught;
      const { active } = await readDockerUnit(context.host);
      const nothing = { claims: [], keys: [], reloadFor: [], restartFor: [], stopped: [] };
      return { path: DAEMON_FILE, active, ...nothing, refusal: caught.problems };
    }
  },

  compare({ restartContainers }: Docker, state: DockerState): Difference | undefined {
    if (state.refusal) throw new KkError(state.refusal);
    const { path, text, rewrite, active, reloadFor, restartFor, stopped } = state;
    const restarts = restartFor.length > 0;
    const loss = stopped.length > 0 ? `stops ${someOf(stopped)}` : "";
    if (loss && !restartContainers) {
      throw new KkError({
        code: "change-refused",
        message: `Docker needs a restart for ${restartFor.join(", ")}, which ${loss}`,
        remedy: restartFor.some((key) => BRIDGE_KEYS.includes(key))
          ? BRIDGE_REMEDY
          : "Add `live-restore: true` to `docker.config`, which keeps them running, or set `docker.restartContainers: true`.",
      });
    }
    const parts = [
      rewrite !== undefined && `${text === undefined ? "create" : "update"} ${path}`,
      !active && "start Docker",
      restarts && `restart Docker for ${restartFor.join(", ")}${loss && `, which ${loss}`}`,
      !restarts && reloadFor.length > 0 && `reload Docker for ${reloadFor.join(", ")}`,
    ].filter(Boolean);
    if (parts.length === 0) return undefined;
    const diff = rewrite && unifiedDiff(path, text && shown(text, path), shown(rewrite, path));
    return { summary: parts.join("; "), diff, restarts: restarts ? [DOCKER_UNIT] : [] };
  },

  withoutSecrets: (state: DockerState): DockerState => ({ ...state, rewrite: undefined, claims: [] }),

  async apply(spec: Docker, state: DockerState, context: ActContext & Observing): Promise<void> {
    const { path, text, rewrite, claims, active, reloadFor, restartFor } = state;
    const { startedWith } = memoOf(context);
    context.remember({ claims, startedWith } satisfies Memo);
    if (restartFor.length > 0) await context.requestRestart(DOCKER_UNIT);
    const settings = parseSettings(rewrite ?? text, path);
    try {
      // The reload comes before a restart too, so that a new live-restore holds for that.
      if (reloadFor.length > 0) await reload(state, settings, context);
      if (rewrite !== undefined) await context.files.write(path, rewrite);
      await context.restartIfRequested(DOCKER_UNIT);
      if (!active) await runJob("start", DOCKER_UNIT, context);
    } catch (caught) {
      if (rewrite !== undefined && active && !context.signal.aborted) await fallBack(state, context);
      throw caught;
    }
    context.remember({ claims, startedWith: spec.restartingSteps } satisfies Memo);
  },

  /** The files are as they were. A restart that the task made is made again by the engine. */
  async revert(_spec: Docker, before: DockerState, context: ActContext): Promise<void> {
    const { loaded, active } = await readDockerUnit(context.host);
    if (!loaded) return;
    if (!before.active) return stop(context);
    if (await keepLiveRestore(before, context)) {
      context.warn({
        code: "cannot-revert",
        message: `Docker's live-restore stays on, as a restart without it would stop ${someOf(before.spared ?? [])}`,
        remedy: `If it is not wanted, set it to false in ${before.path} and run \`systemctl reload docker\`.`,
      });
    }
    if (!active) return runJob("start", DOCKER_UNIT, context);
    const text = await context.host.readText(before.path);
    const settings = parseSettings(text, before.path);
    const info = await dockerInfo(context.signal);
    const keys = before.keys.filter((key) => key in RELOADED);
    const { unmet = [] } = info ? await compareRunning(keys, settings, info, context) : {};
    if (unmet.length === 0) return;
    await reload({ path: before.path, text, reloadFor: unmet.map(({ key }) => key) }, settings, context);
  },

  async unmanage(spec: Docker, original: DockerState, context: ActContext & Observing): Promise<void> {
    const bare = { ...spec, settingsJson: "{}", version: "", restartingSteps: "", mustExist: false };
    const state = await examine(bare, context, false);
    const { path, text, rewrite, active, reloadFor, restartFor, stopped } = state;
    const stops = active && !original.active;
    // The programs that kkctl installed are about to go, even where the node's own take over.
    const others = stops || (active && spec.version !== "") ? await otherContainers(context.signal) : [];
    if (others.length > 0 && !spec.restartContainers) {
      const message = `giving up the Docker that kkctl set up would stop ${someOf(others)}`;
      throw new KkError({ code: "change-refused", message, remedy: "Stop them, and run the command again." });
    }
    const settings = parseSettings(rewrite ?? text, path);
    if (stops) await stop(context);
    else if (reloadFor.length > 0) await reload(state, settings, context);
    if (rewrite !== undefined) {
      const isLeftover = original.text === undefined && Object.keys(settings).length === 0;
      const isAsFound = original.text !== undefined && sameValue(parseSettings(original.text, path), settings);
      await (isLeftover
        ? context.files.remove(path)
        : context.files.write(path, (isAsFound && original.text) || rewrite));
    }
    if (stops || restartFor.length === 0) return;
    // Pods may still run there, and a daemon with another data-root would lose sight of its containers.
    if (!restartFor.includes("data-root") && (stopped.length === 0 || spec.restartContainers))
      return context.requestRestart(DOCKER_UNIT);
    context.warn({
      code: "effect-in-doubt",
      message: `Docker still runs with kkctl's ${restartFor.join(", ")}, as a restart could cost it its containers`,
      remedy: "Run `systemctl restart docker` on the node when that suits.",
    });
  },
};

function memoOf({ owned }: Observing): Memo {
  return (owned?.memo as Memo | undefined) ?? { claims: [], startedWith: "" };
}

async function examine(spec: Docker, context: Observing, mayRefuse = true): Promise<DockerState> {
  const { host, signal } = context;
  const { loaded, active, argv } = await readDockerUnit(host);
  if (spec.mustExist && !loaded)
    throw unsupported(`the node has no ${DOCKER_UNIT}`, "Set `docker.source` to package or upstream.");
  // The flags of the node's own unit go with it when kkctl's takes its place.
  const flags = daemonFlags(spec.version ? [] : argv);
  const path = flags.get("config-file")?.values.at(-1) ?? DAEMON_FILE;
  const text = await host.readText(path);
  const current = parseSettings(text, path);
  const memo = memoOf(context);
  const wanted = wantedOf(spec, flags);
  const { settings, claims } = settle(current, wanted, memo.claims);
  const changed = Object.keys({ ...current, ...settings }).filter((key) => !sameValue(current[key], settings[key]));
  const keys = [...new Set([...wanted.map(({ path: [key = ""] }) => key), ...changed])];
  const rewrite = changed.length > 0 ? formatSettings(settings) : undefined;
  const files = { path, text, active, rewrite, claims, keys };

  const info = active ? await dockerInfo(signal) : undefined;
  // A Docker that kkctl is only now installing has no containers to lose.
  if (!info && mayRefuse && (spec.mustExist || context.owned)) await refuseLeavingData(current, settings, context);
  if (!info) return { ...files, reloadFor: [], restartFor: [], stopped: [] };
  const { unmet, unknown } = await compareRunning(keys, settings, info, context);
  const due = [...unmet.map(({ key }) => key), ...unknown.filter((key) => changed.includes(key))];
  const store = valueAt(settings, STORE_SETTING);
  const movesStore = store !== valueAt(current, STORE_SETTING) && (store === true) !== usesContainerdStore(info);
  if (mayRefuse) await refuseDataLoss(movesStore ? [...due, "image store"] : due, info, signal);
  const isOtherRelease =
    spec.version && compareVersions(parseVersion(spec.version), parseVersion(numbersOf(info))) !== 0;
  const restartFor = [
    ...due.filter((key) => !(key in RELOADED)),
    ...(isOtherRelease ? [`release ${spec.version}`] : []),
    ...(!isOtherRelease && memo.startedWith !== spec.restartingSteps ? ["its unit or its proxy"] : []),
  ];
  const survive = keys.includes("live-restore") ? settings["live-restore"] === true : info.LiveRestoreEnabled;
  const held = survive && info.ContainersRunning > 0 ? due.filter((key) => BRIDGE_KEYS.includes(key)) : [];
  if (mayRefuse && held.length > 0)
    throw unsupported(
      `Docker does not change ${held.join(", ")} while live-restore keeps containers running`,
      BRIDGE_REMEDY,
    );
  const others = restartFor.length > 0 ? await otherContainers(signal) : [];
  const stopped = survive ? [] : others;
  const spared = survive && changed.includes("live-restore") ? others : [];
  return { ...files, reloadFor: due.filter((key) => key in RELOADED), restartFor, stopped, spared };
}

function numbersOf({ ServerVersion }: DockerInfo): string {
  return /\d+\.\d+\.\d+/.exec(ServerVersion)?.[0] ?? "0.0.0";
}

/** The plan's settings, without those that a flag makes already. */
function wantedOf({ settingsJson }: Docker, flags: ReadonlyMap<string, DaemonFlag>): WantedSetting[] {
  const planned = Object.entries(JSON.parse(settingsJson) as Table).filter(([key, value]) => {
    const flag = flags.get(key);
    if (!flag || saysAlready(flag, value)) return !flag;
    throw unsupported(
      `the plan needs ${key} in daemon.json, and Docker does not start with that beside its flag ${flag.name}`,
      `Move the flag's value into daemon.json and restart Docker, or give the flag ${JSON.stringify(value)}. \`systemctl cat docker\` shows where it is set.`,
    );
  });
  return leavesOf(Object.fromEntries(planned)).map((leaf) => ({ ...leaf, displaces: SHARED_LISTS[leaf.path.join()] }));
}

async function refuseDataLoss(due: readonly string[], info: DockerInfo, signal: AbortSignal): Promise<void> {
  const { Containers, DockerRootDir, Driver } = info;
  const keeping = {
    "data-root": `\`docker.dataDir\` to ${DockerRootDir}`,
    "storage-driver": `it to ${Driver}`,
    "image store": `${STORE_SETTING.join(".")} to ${usesContainerdStore(info)}`,
  };
  for (const [key, how] of Object.entries(keeping)) {
    if (Containers === 0 || !due.includes(key)) continue;
    const remedy = `Set ${how}. To change it, first remove the containers, or take the node out of its cluster.`;
    throw unsupported(`with another ${key}, Docker would lose sight of its containers and volumes`, remedy);
  }
  const volumes = due.includes("data-root") ? await localVolumes(signal) : [];
  if (volumes.length === 0) return;
  throw unsupported(
    `with another data-root, Docker would lose sight of its volumes ${someOf(volumes)}`,
    `Set ${keeping["data-root"]}. To change it, first remove the volumes, or move the data and set data-root by hand.`,
  );
}

/** A daemon that is stopped cannot be asked, and its folders tell. Whoever stopped it may have copied the data. */
async function refuseLeavingData(current: Table, settings: Table, { host }: Observing): Promise<void> {
  const [from, to] = [current, settings].map((file) => String(file["data-root"] ?? DOCKER_DATA));
  if (from === to) return;
  const there = await host.list(`${to}/containers`);
  if ((await host.list(`${from}/containers`)).every((id) => there.includes(id))) return;
  throw unsupported(
    `with another data-root, Docker would lose sight of its containers in ${from}`,
    `Set \`docker.dataDir\` to ${from}, or first copy that folder to ${to} while Docker is stopped.`,
  );
}

/**
 * Has the daemon take up those of the settings that need no restart, and leaves the file as it was. Docker keeps the
 * value of a key that has left the file, so it is shown an empty one.
 */
async function reload(
  { path, text, reloadFor }: Pick<DockerState, "path" | "text" | "reloadFor">,
  settings: Table,
  context: ActContext,
): Promise<void> {
  const { files, signal } = context;
  const reloaded = Object.fromEntries(reloadFor.map((key) => [key, settings[key] ?? RELOADED[key]]));
  await files.write(path, formatSettings({ ...parseSettings(text, path), ...reloaded }));
  try {
    await systemctl(["reload", DOCKER_UNIT], context, RELOAD_WAIT_MS);
    for await (const { isLast } of poll({ intervalMs: POLL_MS, timeoutMs: RELOAD_WAIT_MS, signal })) {
      const info = await dockerInfo(signal);
      const [first] = info ? (await compareRunning(reloadFor, reloaded, info, context)).unmet : [];
      if (!first) return;
      if (!isLast) continue;
      const message = `Docker was reloaded, and its ${first.key} is still ${first.running}`;
      throw new KkError({ code: "not-verified", message, remedy: "`journalctl -u docker` on the node says why." });
    }
  } finally {
    await putBack(path, text, context);
  }
}

function putBack(path: string, text: string | undefined, { files }: ActContext): Promise<void> {
  return text === undefined ? files.remove(path) : files.write(path, text);
}

/** Writes the previous file with live-restore, if containers rely on that. A daemon that starts without it ends them. */
async function keepLiveRestore({ path, text, spared = [] }: DockerState, { files }: ActContext): Promise<boolean> {
  if (spared.length === 0) return false;
  await files.write(path, formatSettings({ ...parseSettings(text, path), "live-restore": true }));
  return true;
}

/** Puts the previous file back, so that the node keeps its Docker whatever the run does about the failure. */
async function fallBack(state: DockerState, context: ActContext): Promise<void> {
  const { path, text } = state;
  if (!(await keepLiveRestore(state, context))) await putBack(path, text, context);
  const outcome = await runJob("start", DOCKER_UNIT, context).then(
    () => "",
    () => ", but Docker does not start with that either",
  );
  context.log(`put the previous ${path} back${outcome}`);
}

async function stop(context: ActContext): Promise<void> {
  await trySystemctl(["stop", "docker.socket"], context);
  await runJob("stop", DOCKER_UNIT, context);
}

/** A file's settings for a diff. A proxy's URL may have a password, and a log driver's options a token. */
function shown(text: string, path: string): string {
  return scrubbedJson(parseSettings(text, path), createScrubber([]));
}

function unsupported(message: string, remedy: string): KkError {
  return new KkError({ code: "host-unsupported", message, remedy });
}
