import pLimit from "p-limit";
import type { CoordinatorClient } from "../../../client/connect.ts";
import { embeddedLog } from "../../../shared/coordinator-home/folder.ts";
import { problemsOn } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { NodeStatus, Run } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { readTextIfPresent } from "../../../shared/private-file.ts";
import { kkctlHome, PRODUCT_VERSION } from "../../../shared/product.ts";
import { createScrubber, scrubbedJson } from "../../../shared/scrub.ts";
import { problemsJson } from "../../output/problems.ts";
import { formatLogLine, hasEnded, logLineOf, runJson, taskJson } from "../../runs/describe.ts";
import { nodeJson } from "../../status/describe.ts";
import type { AddFile } from "./support-bundle.ts";

export interface Collection {
  readonly client: CoordinatorClient;
  readonly nodes: readonly NodeStatus[];
  readonly runs: number;
  readonly logLines: number;
  readonly signal: AbortSignal;
}

const NODES_AT_ONCE = 8;
/** An active run's stream does not end, so its log is what comes within this long. */
const ACTIVE_RUN_MS = 3_000;

/** Blanks what only looks like a secret. The coordinator and the agents blank the secrets that they know. */
const scrub = createScrubber([]);

/**
 * Adds the support bundle's files. A node that fails only gives a warning, since that is when a bundle is most needed.
 */
export async function collect(collection: Collection, add: AddFile): Promise<Problem[]> {
  const { client, nodes, logLines, signal } = collection;
  const plans = [...new Set(nodes.map(({ plan }) => plan))];
  for (const plan of plans) {
    for (const { path, text } of (await client.collectSupport({ plan }, { signal })).files) await add(plan, path, text);
    const { runs } = await client.listRuns({ plan }, { signal });
    await add(plan, "runs.json", scrubbedJson(runs.map(runJson), scrub));
    for (const run of runs.slice(0, collection.runs)) await addRun(run, collection, add);
  }
  const failures = await pLimit(NODES_AT_ONCE).map(nodes, (node) => addNode(node, collection, add));
  const warnings = failures.flat().map((found) => ({ ...found, warning: true }));

  const embedded = client.addresses.length === 0;
  const log = embedded ? await readTextIfPresent(embeddedLog(kkctlHome())) : undefined;
  const lines = log?.trimEnd().split("\n").slice(-logLines);
  if (lines) await add("", "coordinator.log", scrub(`${lines.join("\n")}\n`));
  const about = { kkctl: PRODUCT_VERSION, time: new Date().toISOString(), embedded, plans, nodes: nodes.length };
  await add("", "about.json", scrubbedJson({ ...about, problems: problemsJson(warnings) }, scrub));
  return warnings;
}

async function addNode(node: NodeStatus, { client, logLines, signal }: Collection, add: AddFile): Promise<Problem[]> {
  const folder = `${node.plan}/nodes/${node.name}`;
  // A diff would show files that the agent withholds.
  const drift = node.drift.map((change) => ({ ...change, diff: "" }));
  await add(folder, "status.json", scrubbedJson(nodeJson({ ...node, drift }), scrub));
  try {
    const { files } = await client.collectSupport({ plan: node.plan, node: node.name, logLines }, { signal });
    for (const { path, text } of files) await add(folder, path, text);
    return [];
  } catch (caught) {
    signal.throwIfAborted();
    return problemsOn(node.name, caught);
  }
}

async function addRun(run: Run, { client, nodes, signal }: Collection, add: AddFile): Promise<void> {
  const names = new Set(nodes.filter(({ plan }) => plan === run.plan).map(({ name }) => name));
  const { tasks } = await client.getRun({ id: run.id }, { signal });
  const chosen = tasks.filter(({ node }) => names.has(node)).map(taskJson);
  await add(run.plan, `runs/${run.id}.json`, scrubbedJson({ run: runJson(run), tasks: chosen }, scrub));

  const lines: string[] = [];
  const until = hasEnded(run) ? signal : AbortSignal.timeout(ACTIVE_RUN_MS);
  try {
    for await (const { events } of client.watchRun({ id: run.id }, { signal: until })) {
      for (const line of events.map(logLineOf)) {
        if (line && (line.node === null || names.has(line.node))) lines.push(formatLogLine(line));
      }
    }
  } catch (caught) {
    if (signal.aborted || !until.aborted) throw caught;
  }
  await add(run.plan, `runs/${run.id}.log`, scrub(lines.join("")));
}
