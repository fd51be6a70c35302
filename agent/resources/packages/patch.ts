import { STATE_FOLDER } from "../../../shared/agent-paths.ts";
import { KkError } from "../../../shared/errors.ts";
import type { PackageChange } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Patch, PatchPassed } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { counted, someOf } from "../../../shared/words.ts";
import type { ReadContext, ReadHost } from "../../host/host.ts";
import { packageManager } from "../../system/os.ts";
import { oweReboot } from "../reboot/index.ts";
import type { Action } from "../resource.ts";
import { aptUpdater } from "./apt-updates.ts";
import { DEFAULT_LOCK_WAIT_SECONDS, type ToolContext, type Updater } from "./manager.ts";
import { rpmUpdater } from "./rpm-updates.ts";

const UNPROVEN_MARK = `${STATE_FOLDER}/patch-unproven`;
const lockWaitMs = DEFAULT_LOCK_WAIT_SECONDS * 1000;

/** The action that upgrades the host's packages. */
export const patch: Action<Patch> = {
  async guard(spec, context: ReadContext) {
    const tools = { ...context, lockWaitMs, log: (): void => {} };
    const updater = await requireUpdater(context.host);
    if (spec.refresh) await updater.refresh(tools);
    const packages = await pendingUpdates(updater, spec, tools);
    if (packages.length === 0) return undefined;
    return { summary: `upgrade ${counted(packages.length, "package")}: ${namesOf(packages)}`, packages };
  },

  async run(spec, context) {
    const tools = { ...context, lockWaitMs };
    const updater = await requireUpdater(context.host);
    await context.host.write(UNPROVEN_MARK, "");
    if (spec.rebootFollows) await oweReboot(context.host);
    await updater.upgrade(spec, tools);
    const left = await updater.pending(spec, tools);
    if (left.length === 0) return;
    const message = `the upgrade has ended, and these packages still lack their updates: ${namesOf(left)}`;
    throw new KkError({ code: "not-verified", message, remedy: "Patch again. If they stay, upgrade one by hand." });
  },
};

/** The action that ends a patch, after the node's checks. */
export const patchPassed: Action<PatchPassed> = {
  guard: async (_, { host }) =>
    (await hasUnprovenPatch(host)) ? { summary: "note that the patch has passed", irreversible: false } : undefined,
  run: (_, { host }) => host.remove(UNPROVEN_MARK),
};

/** Whether a patch has begun on the node, and has not passed its checks. */
export async function hasUnprovenPatch(host: ReadHost): Promise<boolean> {
  return !host.confined && (await host.stat(UNPROVEN_MARK)) !== undefined;
}

/** Gives the updater for the node's package manager, if it has one. */
export async function updaterOf(host: ReadHost): Promise<Updater | undefined> {
  const name = await packageManager(host);
  return name && (name === "apt" ? aptUpdater : rpmUpdater(name));
}

async function requireUpdater(host: ReadHost): Promise<Updater> {
  const updater = await updaterOf(host);
  if (updater) return updater;
  const remedy = "Patch it by other means, and name the other nodes.";
  throw new KkError({ code: "no-package-manager", message: "the node has none of apt, dnf and yum", remedy });
}

async function pendingUpdates(updater: Updater, spec: Patch, context: ToolContext): Promise<PackageChange[]> {
  // dnf5 fetches its advisories only when it is first asked for security updates.
  const pending = await updater.pending(spec, context);
  if (!spec.securityOnly || (await updater.securityLists(context.host)).length > 0) return pending;
  throw new KkError({
    code: "host-unsupported",
    message: "none of the node's repositories says which updates are for security",
    remedy: "Patch without --security, or add the distribution's security suite or its advisories to your mirror.",
  });
}

function namesOf(packages: readonly PackageChange[]): string {
  return someOf(packages.map(({ name }) => name));
}
