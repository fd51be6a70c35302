import { type CoordinatorClient, withCoordinator } from "../../../client/connect.ts";
import { provideArtifacts } from "../../../client/upload.ts";
import { hasFailure, KkError } from "../../../shared/errors.ts";
import { note } from "../../../shared/terminal.ts";
import { type LoadedPlan, readPlan } from "../../../supply/plan-files/read-plan.ts";
import { ensureAgents } from "../../install/ensure.ts";
import { formatDifferences } from "../../output/differences.ts";
import { printProblems } from "../../output/problems.ts";
import { painterFor } from "../../output/terminal.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";
import { fillRegistry, sendBundles, withBundles } from "./bundles.ts";
import { applyOptionsOf, type DiffFlags, findDifferences } from "./diff.ts";
import { canAsk, confirm, requireAcknowledged } from "./prompts.ts";

export interface ApplyFlags extends DiffFlags, FollowOptions {
  readonly yes?: boolean;
  readonly acknowledge?: string[];
  readonly takeOver?: boolean;
}

/**
 * `kkctl apply`: asks first on a terminal, installs missing agents, uploads local files, then starts and follows a run.
 */
export async function apply(path: string, flags: ApplyFlags): Promise<void> {
  const loaded = await withBundles(await readPlan(path), flags);
  requireAcknowledged(loaded.notImported, flags.acknowledge);
  await withCoordinator(flags, async (client) => {
    const asks = !flags.yes && canAsk();
    const agentless = asks ? await ask(client, loaded, flags) : [];
    const arches = await ensureAgents(client, loaded, flags);
    if (agentless.length > 0) await askBeforeAdopting(client, loaded, flags);
    await provideArtifacts(client, loaded, arches.values(), { note });
    const options = applyOptionsOf(flags);
    const input = await sendBundles(client, loaded, [...new Set(arches.values())]);
    if (!(await fillRegistry(client, { ...loaded, input }, options, flags))) return;
    await startAndFollow(client, { case: "apply", value: { plan: input, options, prepareSite: true } }, flags);
  });
}

/** Shows the differences and asks. It gives the nodes that have no agent yet, of which it could show nothing. */
async function ask(client: CoordinatorClient, loaded: LoadedPlan, flags: ApplyFlags): Promise<string[]> {
  const { name } = loaded.plan;
  // Another coordinator's agents cannot be asked what would change.
  if (flags.takeOver) {
    await confirm(
      `Take over the nodes of ${name}, and apply the plan to them? That locks their present coordinator out.`,
    );
    return [];
  }
  note("Comparing the nodes with the plan…");
  const { nodes, problems, agentless } = await findDifferences(client, loaded, flags);
  // Installing agents may yet bring back a node that does not answer.
  const blocking = problems.filter(({ code }) => code !== "unreachable");
  if (hasFailure(blocking)) throw new KkError(problems);
  printProblems(problems);
  if (nodes.length > 0 || !hasFailure(problems))
    process.stderr.write(`\n${formatDifferences(nodes, painterFor(process.stderr))}\n`);
  await confirm(`Apply the plan ${name}?`);
  return agentless;
}

/** Asks again if the hosts turn out to run a cluster, which only their newly installed agents can tell. */
async function askBeforeAdopting(client: CoordinatorClient, loaded: LoadedPlan, flags: ApplyFlags): Promise<void> {
  const { nodes, problems, adopts } = await findDifferences(client, loaded, flags);
  if (!adopts) return;
  printProblems(problems);
  process.stderr.write(`\n${formatDifferences(nodes, painterFor(process.stderr))}\n`);
  await confirm("These hosts run a cluster already. Adopt it?");
}
