import { posix } from "node:path";
import { KkError } from "../../../shared/errors.ts";
import type { Package, Packages } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { Host, ReadContext, ReadHost } from "../../host/host.ts";
import { packageManager } from "../../system/os.ts";
import { systemctl, unitStatuses } from "../../system/systemd.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";
import { apt } from "./apt.ts";
import { DEFAULT_LOCK_WAIT_SECONDS, type Installed, type PackageContext, type PackageManager } from "./manager.ts";
import { rpmManager } from "./rpm.ts";

const RECORD_FILE = "/var/lib/kkctl/packages.json";
const REPOSITORY_FOLDER = "/var/lib/kkctl/bundled-packages";

interface State {
  readonly installed: Readonly<Record<string, Installed>>;
  /** Holds that an installation lifted and that a crash kept from being put back. */
  readonly lostHolds: readonly string[];
  /** Units that an installation started, and that a crash kept from being turned off. */
  readonly notIdle?: readonly string[];
}

/** The resource for a list of system packages. */
export const packages: Resource<Packages, State> = {
  async observe(spec: Packages, context: ReadContext): Promise<State> {
    if (spec.packages.length === 0) return { installed: {}, lostHolds: [] };
    const manager = await managerOf(context.host);
    const { idle = [] } = await readPackageRecord(context.host);
    return {
      installed: await manager.query(spec.packages, context),
      lostHolds: await lostHolds(manager, context),
      notIdle: idle.filter((unit) => spec.idleUnits.includes(unit)),
    };
  },

  compare(spec: Packages, state: State): Difference | undefined {
    const changes = outstanding(spec, state).map(({ name, version }) => {
      const present = state.installed[name];
      return [name, version, present && `(now ${present.version})`].filter(Boolean).join(" ");
    });
    if (changes.length > 0) return { summary: `install ${changes.join(", ")}`, irreversible: true };
    if (state.notIdle?.length) return { summary: `stop and disable ${state.notIdle.join(", ")}` };
    return state.lostHolds.length > 0 ? { summary: `hold ${state.lostHolds.join(", ")} again` } : undefined;
  },

  async apply(spec: Packages, state: State, act: ActContext): Promise<void> {
    const context = withLockWait(spec, act);
    const manager = await managerOf(act.host);
    const wanted = outstanding(spec, state);
    const absent = wanted.filter(({ name }) => !state.installed[name]);
    const record = await readPackageRecord(act.host);
    await writePackageRecord(act.host, {
      installed: { ...record.installed, ...Object.fromEntries(absent.map(({ name }) => [name, name])) },
      holds: [...new Set([...record.holds, ...((await manager.holds?.list(context)) ?? [])])],
      idle: [...new Set([...(record.idle ?? []), ...(await newIdleUnits(spec, absent, act))])],
    });
    try {
      if (wanted.length > 0)
        await withRepository(spec, act, (repository) => manager.install(wanted, { ...context, repository }));
    } finally {
      // A cancelled run still has to put the holds back.
      await settle(manager, absent, { ...context, signal: new AbortController().signal });
    }
    await turnOff(spec.idleUnits, act);
  },

  async unmanage(spec: Packages, _original: State, context: ActContext & { readonly purge: boolean }): Promise<void> {
    if (!context.purge || spec.replaces.length > 0) return;
    const record = await readPackageRecord(context.host);
    const ours = spec.packages.flatMap((one) => {
      const name = record.installed[one.name];
      return name === undefined ? [] : [{ ...one, name, version: "" }];
    });
    if (ours.length === 0) return;
    const manager = await managerOf(context.host);
    const present = await manager.query(ours, context);
    const held = (await manager.holds?.list(context)) ?? [];
    const names = ours.map(({ name }) => name).filter((name) => present[name]?.name === name);
    for (const name of names.filter((one) => held.includes(one))) context.log(`keeping ${name}, which is held`);
    const removable = names.filter((name) => !held.includes(name));
    if (removable.length > 0) await manager.remove(removable, withLockWait(spec, context));
    await writePackageRecord(context.host, { ...record, installed: without(record.installed, spec.packages) });
  },
};

async function managerOf(host: ReadHost): Promise<PackageManager> {
  const name = await packageManager(host);
  if (name) return name === "apt" ? apt : rpmManager(name);
  throw new KkError({
    code: "no-package-manager",
    message: "the node has none of apt, dnf and yum",
    remedy: "Install the packages by other means, and leave this node out of them with `select`.",
  });
}

/** A unit that the node has already is someone else's. */
async function newIdleUnits(
  { idleUnits }: Packages,
  absent: readonly Package[],
  context: ReadContext,
): Promise<string[]> {
  if (absent.length === 0 || idleUnits.length === 0) return [];
  const statuses = await unitStatuses(idleUnits, context);
  return idleUnits.filter((_, index) => statuses[index]?.load === "not-found");
}

async function turnOff(units: readonly string[], context: ActContext): Promise<void> {
  const { host } = context;
  const record = await readPackageRecord(host);
  const due = (record.idle ?? []).filter((unit) => units.includes(unit));
  if (due.length === 0) return;
  for (const { id, load } of await unitStatuses(due, context)) {
    if (load === "loaded") await systemctl(["disable", "--now", "--", id], context, 180_000);
  }
  await writePackageRecord(host, { ...record, idle: record.idle?.filter((unit) => !due.includes(unit)) });
}

function outstanding(spec: Packages, { installed }: State): Package[] {
  return spec.packages.filter(({ name }) => !installed[name]?.satisfies);
}

function withLockWait(spec: Packages, context: ActContext): PackageContext {
  return {
    host: context.host,
    signal: context.signal,
    log: (line: string): void => context.log(line),
    replaces: spec.replaces,
    lockWaitMs: (spec.lockTimeoutSeconds || DEFAULT_LOCK_WAIT_SECONDS) * 1000,
  };
}

async function lostHolds(manager: PackageManager, context: ReadContext): Promise<string[]> {
  const { holds } = await readPackageRecord(context.host);
  if (holds.length === 0) return [];
  const held = (await manager.holds?.list(context)) ?? [];
  return holds.filter((name) => !held.includes(name));
}

/** Puts holds back after an installation, whether it failed or not, and records which packages did arrive. */
async function settle(manager: PackageManager, absent: readonly Package[], context: PackageContext): Promise<void> {
  const lost = await lostHolds(manager, context);
  if (lost.length > 0) await manager.holds?.restore(lost, context);
  const arrived = absent.length > 0 ? await manager.query(absent, context) : {};
  const record = await readPackageRecord(context.host);
  const installed = without(record.installed, absent);
  for (const [asked, { name }] of Object.entries(arrived)) installed[asked] = name;
  await writePackageRecord(context.host, { ...record, installed, holds: [] });
}

function without(installed: Readonly<Record<string, string>>, dropped: readonly Package[]): Record<string, string> {
  return Object.fromEntries(Object.entries(installed).filter(([key]) => !dropped.some(({ name }) => name === key)));
}

/** What the package manager does not remember. A step's list changes over time, so its first state cannot tell. */
export interface PackageRecord {
  /** The packages that were absent until kkctl installed them, by the name that was asked for. */
  readonly installed: Readonly<Record<string, string>>;
  /** Holds that an installation may have lifted. They are noted first, so that a crash does not lose them. */
  readonly holds: readonly string[];
  /** Units that an installation may have started, and that have yet to be turned off. */
  readonly idle?: readonly string[];
}

/** Reads the record of what kkctl has done with packages on this node. */
export async function readPackageRecord(host: ReadHost): Promise<PackageRecord> {
  const text = await host.readText(RECORD_FILE);
  return text === undefined ? { installed: {}, holds: [] } : (JSON.parse(text) as PackageRecord);
}

async function writePackageRecord(host: Host, record: PackageRecord): Promise<void> {
  if (record.holds.length === 0 && !record.idle?.length && Object.keys(record.installed).length === 0)
    await host.remove(RECORD_FILE);
  else await host.write(RECORD_FILE, `${JSON.stringify(record)}\n`, { mode: 0o600 });
}

/** Lays out the repository that a step brings, if it brings one, for as long as `install` runs. */
async function withRepository(
  { repository }: Packages,
  context: ActContext,
  install: (folder?: string) => Promise<void>,
): Promise<void> {
  if (repository.length === 0) return install();
  const { host } = context;
  await host.removeTree(REPOSITORY_FOLDER);
  try {
    for (const { path, blob } of repository) {
      const destination = posix.join(REPOSITORY_FOLDER, path);
      if (!blob || !destination.startsWith(`${REPOSITORY_FOLDER}/`)) {
        const message = `${JSON.stringify(path)} is not a file of the bundle's package repository`;
        throw new KkError({ code: "bundle-invalid", message, remedy: "Export the bundle again." });
      }
      await host.write(destination, context.openBlob(blob));
    }
    await install(REPOSITORY_FOLDER);
  } finally {
    await host.removeTree(REPOSITORY_FOLDER);
  }
}
