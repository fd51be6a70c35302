import type { CoordinatorClient } from "../../../client/connect.ts";
import { groupBy } from "../../../shared/collections.ts";
import { groupProblems, problem } from "../../../shared/errors.ts";
import type { PackageChange, Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import {
  type NodeChanges,
  type NodeStatus,
  type Run,
  RunState,
  TaskState,
} from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { printable } from "../../../shared/terminal.ts";
import { byName, someOf } from "../../../shared/words.ts";
import { formatNodes } from "../../output/problems.ts";
import { summaryOf } from "../../runs/describe.ts";

type Work = Pick<NodeChanges, "node" | "changes">;

/** What a patch or a reboot would do. */
export function formatPreview(nodes: readonly Work[], summary: readonly string[]): string {
  if (summary.length === 0) return "Nothing to do.\n";
  return printable([`${summary.join("\n")}\n`, ...packageSections(nodes)].join("\n"));
}

export function workJson({ node, changes }: Work): object {
  const packages = changes.flatMap((change) => change.packages);
  return {
    name: node,
    packages: packages.map(({ name, from, to }) => ({ name, from: from || null, to: to || null })),
    reboot: changes.some(({ step }) => step === "reboot"),
  };
}

/** What a run has done, and what the nodes say that they still need. */
export async function outcomeOf(
  run: Run,
  client: CoordinatorClient,
): Promise<{ text: string; json: object; problems: Problem[] }> {
  const [{ tasks }, { nodes }] = await Promise.all([
    client.getRun({ id: run.id }),
    client.getStatus({ plan: run.plan }),
  ]);
  // A task lists a change from the moment that it begins it.
  const done = tasks
    .filter(({ phase }) => phase === run.operation)
    .map(({ node, changes, state, failure }) => ({
      node,
      changes: changes.filter(({ step }) => state === TaskState.SUCCEEDED || step !== failure?.step),
    }))
    .filter(({ changes }) => changes.length > 0);
  const rebooted = done.filter(({ changes }) => changes.some(({ step }) => step === "reboot")).map(({ node }) => node);
  const needReboot = nodes.filter(({ facts }) => facts?.upkeep?.rebootReasons.length).map(({ name }) => name);
  const lines = [
    ...(rebooted.length > 0 ? [`Rebooted: ${formatNodes(rebooted)}\n`] : []),
    ...(needReboot.length > 0
      ? [`A reboot is needed on ${formatNodes(needReboot)}. Run \`kkctl reboot --if-needed\`.\n`]
      : []),
  ];
  const changed = nodes.filter(({ name }) => done.some(({ node }) => node === name));
  const patched =
    run.operation === "patch" && run.state === RunState.SUCCEEDED
      ? nodes.filter(({ name }) => !run.behind.includes(name))
      : [];
  return {
    text: printable([...packageSections(done), summaryOf(run) + lines.join("")].join("\n")),
    json: { nodes: done.map(workJson), needReboot },
    problems: groupProblems([...changed.flatMap(driftWarnings), ...patched.flatMap(updateWarnings)]),
  };
}

/** Lists each change of a package once, under the nodes that share it. */
function packageSections(nodes: readonly Work[]): string[] {
  const all = nodes
    .toSorted((a, b) => byName(a.node, b.node))
    .flatMap(({ node, changes }) =>
      changes.flatMap(({ packages }) => packages.map((one) => ({ node, line: lineOf(one) }))),
    );
  const shared = groupBy(all, ({ line }) => line).map((group) => ({
    line: group[0].line,
    names: group.map(({ node }) => node),
  }));
  return groupBy(shared, ({ names }) => names.join()).map(
    (group) => `${formatNodes(group[0].names)}:\n${group.map(({ line }) => `  ${line}\n`).join("")}`,
  );
}

function lineOf({ name, from, to }: PackageChange): string {
  if (from === to) return `${name} ${to}, left half installed before`;
  if (!from || !to) return `${name} ${from || to}, ${to ? "new" : "removed"}`;
  return `${name} ${from} to ${to}`;
}

function driftWarnings({ name, drift }: NodeStatus): Problem[] {
  if (drift.length === 0) return [];
  const message = `the node differs from its plan: ${someOf(drift.map(({ summary }) => summary))}`;
  return [problem({ code: "node-drifted", message, remedy: "Apply the plan.", nodes: [name], warning: true })];
}

function updateWarnings({ name, facts }: NodeStatus): Problem[] {
  const packages = facts?.upkeep?.securityUpdates?.packages ?? [];
  if (packages.length === 0) return [];
  const message = `security updates are still pending for ${someOf(packages, 20)}`;
  const remedy = "A patch leaves Kubernetes, the runtime, what is held or pinned, and what needs a newer one of those.";
  return [problem({ code: "updates-left", message, remedy, nodes: [name], warning: true })];
}
