import { KkError } from "../../../shared/errors.ts";
import type { Service } from "../../../shared/gen/kkctl/v1/host_steps_pb.ts";
import type { ReadContext } from "../../host/host.ts";
import { commandFailed } from "../../host/programs.ts";
import {
  daemonReload,
  observeUnit,
  parseUnitStatus,
  runJob,
  systemctl,
  type UnitStatus,
  unitFailed,
  unitName,
  unitStatus,
} from "../../system/systemd.ts";
import type { ActContext, Difference, Resource } from "../resource.ts";

const TIMEOUT_MS = 60_000;

/** These have no [Install] section of their own, so there is nothing to enable or disable. */
const FIXED_ENABLEMENT = ["static", "indirect", "generated", "transient", "alias"];

type State = Pick<UnitStatus, "id" | "load" | "enablement" | "active" | "up">;
type Wanted = Pick<Service, "enabled" | "running">;
type Verb = "enable" | "disable" | "start" | "stop";

function verbsFor({ enabled, running }: Wanted, state: State): Verb[] {
  const verbs: Verb[] = [];
  if (!FIXED_ENABLEMENT.includes(state.enablement) && enabled !== (state.enablement === "enabled")) {
    verbs.push(enabled ? "enable" : "disable");
  }
  if (running === true && !state.up) verbs.push("start");
  if (running === false && !isStopped(state)) verbs.push("stop");
  return verbs;
}

/** The resource for whether a systemd unit is enabled and running. */
export const service: Resource<Service, State> = {
  unit: ({ unit, running, timeoutSeconds }) => ({
    name: unitName(unit),
    stopped: running === false,
    timeoutMs: timeoutSeconds * 1000 || undefined,
  }),
  health: ({ unit, running }) => ({ units: running ? [unit] : [] }),
  isEasilyUndone: ({ running }) => running === false,

  async observe({ unit }: Service, { host, signal }: ReadContext): Promise<State> {
    const shown = await observeUnit(unit, host, signal);
    if (shown.exitCode !== 0)
      throw commandFailed(["systemctl", "show", unit], `exited with status ${shown.exitCode}`, shown);
    const { id, load, enablement, active, up } = parseUnitStatus(shown.stdout);
    return { id, load, enablement, active, up };
  },

  compare(spec: Service, state: State): Difference | undefined {
    const verbs = verbsFor(spec, state);
    if (verbs.length === 0) return undefined;
    if (state.load === "masked" && needsUnitFile(verbs)) {
      throw new KkError({
        code: "service-failed",
        message: `${spec.unit} is masked, and kkctl does not undo that`,
        remedy: `Run \`systemctl unmask ${spec.unit}\` on the node, or take the service out of the plan.`,
      });
    }
    return { summary: `${verbs.join(" and ")} ${spec.unit}` };
  },

  async apply({ unit, timeoutSeconds, ...spec }: Service, _observed: State, context: ActContext): Promise<void> {
    const state = await freshStatus(unit, context);
    const verbs = verbsFor(spec, state);
    if (state.load === "not-found" && needsUnitFile(verbs)) {
      throw new KkError({
        code: "service-failed",
        message: `the node has no unit ${unit}`,
        remedy: "Check its name, or add the package or file that provides it to the plan.",
      });
    }
    await carryOut(verbs, state, context, timeoutSeconds > 0 ? timeoutSeconds * 1000 : undefined);
  },

  revert: ({ unit }: Service, before: State, context: ActContext): Promise<void> =>
    putBack(unit, { enabled: before.enablement === "enabled", running: !isStopped(before) }, context),

  // A unit that the plan did not stop is not started: a reset may have just stopped it.
  unmanage({ unit, running }: Service, original: State, context: ActContext): Promise<void> {
    const starts = running === false ? true : undefined;
    return putBack(
      unit,
      { enabled: original.enablement === "enabled", running: isStopped(original) ? false : starts },
      context,
    );
  },
};

async function putBack(unit: string, wanted: Wanted, context: ActContext): Promise<void> {
  const state = await freshStatus(unit, context);
  const verbs = verbsFor(wanted, state);
  // A unit that has since been removed or masked can only be stopped.
  await carryOut(state.load === "loaded" ? verbs : verbs.filter((verb) => verb === "stop"), state, context);
}

function isStopped({ active }: State): boolean {
  return active === "inactive" || active === "failed";
}

function needsUnitFile(verbs: readonly Verb[]): boolean {
  return verbs.includes("enable") || verbs.includes("start");
}

/** A package can bring a unit file without telling systemd. */
async function freshStatus(unit: string, context: ActContext): Promise<UnitStatus> {
  const status = await unitStatus(unit, context);
  if (status.load === "loaded") return status;
  await daemonReload(context);
  return unitStatus(unit, context);
}

async function carryOut(verbs: readonly Verb[], { id }: State, context: ActContext, timeoutMs?: number): Promise<void> {
  for (const verb of verbs) {
    const began = Date.now();
    if (verb === "start" || verb === "stop") await runJob(verb, id, context, timeoutMs);
    else await systemctl([verb, "--", id], context, TIMEOUT_MS);
    if (verb === "start" && !(await stayedUp(id, context))) {
      throw await unitFailed(id, "was started but is not running", context, began);
    }
  }
}

async function stayedUp(unit: string, context: ReadContext): Promise<boolean> {
  return (await unitStatus(unit, context)).up;
}
