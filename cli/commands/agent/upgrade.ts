import { besideApplied } from "../../../client/applied.ts";
import { type ConnectOptions, withCoordinator } from "../../../client/connect.ts";
import { uploadMissing } from "../../../client/upload.ts";
import { releaseIdOf } from "../../../shared/agent-release.ts";
import type { LocalBlob } from "../../../shared/blobs/chunks.ts";
import { hasFailure, KkError, problemsOn } from "../../../shared/errors.ts";
import type { AgentInfo } from "../../../shared/gen/kkctl/v1/access_pb.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import { TaskState } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { archOf } from "../../../shared/values/arch.ts";
import { type LoadedPlan, readPlan } from "../../../supply/plan-files/read-plan.ts";
import { type Release, releasesFor } from "../../install/release.ts";
import { chosen } from "../../options.ts";
import type { OutputOptions } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import { startAndFollow } from "../../runs/follow.ts";

export interface UpgradeFlags extends ConnectOptions, OutputOptions {
  readonly batch: string;
  readonly skipUnreachable?: boolean;
}

interface Upgrade {
  readonly node: string;
  readonly release: Release;
  /** The digests of what the node runs now, by name. */
  readonly has: Readonly<Record<string, string>>;
}

/** Sends the coordinator this kkctl's agent, and follows the run that gives it to the nodes. */
export async function upgrade(path: string, names: readonly string[], flags: UpgradeFlags): Promise<void> {
  if (!/^[1-9]\d{0,3}$/.test(flags.batch)) {
    throw new KkError({ code: "usage", message: `--batch ${flags.batch} is not a count`, remedy: "Give 1 or more." });
  }
  const loaded = await readPlan(path, { ...besideApplied(flags), needs: [] });
  const plan = loaded.plan.name;
  await withCoordinator(flags, async (client) => {
    const agents = chosen((await client.access.listAgents({ plan })).agents, names, ({ node }) => node);
    const { due, problems } = await findDue(loaded, agents, flags);
    if (hasFailure(problems)) throw new KkError(problems);
    await uploadMissing(client, due.flatMap(filesToSend));

    if (due.length === 0)
      return report(flags, { text: "No agent needs an upgrade.\n", json: { upgraded: [], behind: [] }, problems });
    const value = {
      plan,
      batch: Number(flags.batch),
      agents: due.map(({ node, release }) => ({ node, digests: release.digests })),
    };
    await startAndFollow(
      client,
      { case: "upgradeAgents", value },
      { ...flags, alwaysEpilogue: true },
      async ({ id }, current) => {
        const { tasks } = await current.getRun({ id });
        const upgraded = tasks.filter(({ state }) => state === TaskState.SUCCEEDED).map(({ node }) => node);
        const behind = due.map(({ node }) => node).filter((node) => !upgraded.includes(node));
        return { text: `Upgraded ${upgraded.length} of ${due.length}.\n`, json: { upgraded, behind }, problems };
      },
    );
  });
}

async function findDue(
  loaded: LoadedPlan,
  agents: readonly AgentInfo[],
  { skipUnreachable = false }: UpgradeFlags,
): Promise<{ due: Upgrade[]; problems: Problem[] }> {
  const releaseFor = releasesFor(loaded);
  const due: Upgrade[] = [];
  const problems: Problem[] = [];
  const caveats = new Set<string>();
  for (const { node, release: running, problem } of agents) {
    if (problem) problems.push({ ...problem, warning: skipUnreachable && problem.code === "unreachable" });
    const arch = archOf(running?.arch ?? "");
    if (!running || !arch) continue;
    try {
      const offered = await releaseFor({ arch, glibc: running.glibc });
      if (offered.caveat) caveats.add(offered.caveat);
      const release = offered.caveat ? keepingRuntime(offered, running.digests.node) : offered;
      if (release.id !== running.id || running.onTrial) due.push({ node, release, has: running.digests });
    } catch (caught) {
      problems.push(...problemsOn(node, caught));
    }
  }
  for (const caveat of caveats) note(`warning: the agents keep the Node.js that they have. ${caveat}`);
  return { due, problems };
}

/** The release with the node's present Node.js, which is known to start, in place of one that is second best. */
function keepingRuntime(release: Release, node: string | undefined): Release {
  const digests = { ...release.digests, ...(node && { node }) };
  return { ...release, digests, id: releaseIdOf(digests) };
}

function filesToSend({ release, has }: Upgrade): LocalBlob[] {
  return release.files.filter(({ name, digest }) => release.digests[name] === digest && has[name] !== digest);
}
