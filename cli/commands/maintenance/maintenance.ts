import type { MessageInitShape } from "@bufbuild/protobuf";
import { type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { hasFailure, KkError } from "../../../shared/errors.ts";
import type { MaintenanceOperationSchema, RebootWorkSchema } from "../../../shared/gen/kkctl/v1/maintenance_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { secondsOf } from "../../options.ts";
import { printProblems, report } from "../../output/problems.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { canAsk, confirm } from "../apply/prompts.ts";
import { formatPreview, outcomeOf, workJson } from "./describe.ts";

export interface MaintenanceFlags extends FollowOptions {
  readonly plan?: string;
  readonly limit?: string[];
  readonly skipUnreachable?: boolean;
  readonly security?: boolean;
  readonly reboot?: boolean;
  readonly ifNeeded?: boolean;
  readonly timeout?: string;
  readonly drain?: boolean;
  readonly dryRun?: boolean;
  readonly yes?: boolean;
}

type Request = MessageInitShape<typeof MaintenanceOperationSchema>;

const DIFFERENCES_STATUS = 3;

export async function drain(nodes: string[], flags: MaintenanceFlags): Promise<void> {
  const value = requestOf(nodes, flags, { case: "drain", value: {} });
  await withCoordinator(flags, (client) => startAndFollow(client, { case: "maintenance", value }, flags));
}

export async function uncordon(nodes: string[], flags: MaintenanceFlags): Promise<void> {
  const value = requestOf(nodes, flags, { case: "uncordon", value: {} });
  await withCoordinator(flags, (client) => startAndFollow(client, { case: "maintenance", value }, flags));
}

export function reboot(nodes: string[], flags: MaintenanceFlags): Promise<void> {
  return service(requestOf(nodes, flags, { case: "reboot", value: rebootOf(flags) }), flags);
}

export async function patch(nodes: string[], flags: MaintenanceFlags): Promise<void> {
  if (!flags.reboot && (flags.timeout !== undefined || !flags.drain)) {
    const message = "--timeout and --no-drain are about reboots, and this patch makes none";
    throw new KkError({ code: "usage", message, remedy: "Add --reboot, or leave them out." });
  }
  const value = { securityOnly: flags.security, reboot: flags.reboot ? rebootOf(flags) : undefined };
  await service(requestOf(nodes, flags, { case: "patch", value }), flags);
}

async function service(value: Request, flags: MaintenanceFlags): Promise<void> {
  await withCoordinator(flags, async (client) => {
    if (flags.dryRun) return showPreview(client, value, flags);
    if (!flags.yes && canAsk()) await askFirst(client, value);
    const options = { ...flags, alwaysEpilogue: true };
    await startAndFollow(client, { case: "maintenance", value }, options, outcomeOf);
  });
}

async function showPreview(client: CoordinatorClient, value: Request, flags: MaintenanceFlags): Promise<void> {
  const { nodes, summary, problems } = await client.previewMaintenance({ operation: value });
  if (hasFailure(problems)) throw new KkError(problems);
  report(flags, { text: formatPreview(nodes, summary), json: { summary, nodes: nodes.map(workJson) }, problems });
  if (summary.length > 0) process.exitCode = DIFFERENCES_STATUS;
}

async function askFirst(client: CoordinatorClient, value: Request): Promise<void> {
  note("Looking at the nodes…");
  const { nodes, summary, problems } = await client.previewMaintenance({ operation: value });
  if (hasFailure(problems)) throw new KkError(problems);
  printProblems(problems);
  process.stderr.write(`\n${formatPreview(nodes, summary)}\n`);
  if (summary.length > 0) await confirm("Go on?");
}

function requestOf(
  nodes: string[],
  { plan, limit = [], skipUnreachable }: MaintenanceFlags,
  work: Request["work"],
): Request {
  return { plan, limit: [...nodes, ...limit], skipUnreachable, work };
}

function rebootOf({ ifNeeded, timeout, drain: drains }: MaintenanceFlags): MessageInitShape<typeof RebootWorkSchema> {
  const timeoutSeconds = timeout === undefined ? 0 : secondsOf("--timeout", timeout);
  return { ifNeeded, timeoutSeconds, withoutDrain: !drains };
}
