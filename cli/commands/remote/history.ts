import { withCoordinator } from "../../../client/connect.ts";
import { KkError } from "../../../shared/errors.ts";
import { describeOutcomes, execStateLabel } from "../../../shared/exec.ts";
import type { ExecRecord } from "../../../shared/gen/kkctl/v1/remote_pb.ts";
import { note } from "../../../shared/terminal.ts";
import { quoted, timestampOf } from "../../../shared/words.ts";
import { formatTable } from "../../output/format.ts";
import { report } from "../../output/problems.ts";
import type { ExecFlags } from "./exec.ts";

/** `kkctl exec --history`: who ran what, on any of these nodes or on any at all. */
export async function listExecs(nodes: readonly string[], argv: readonly string[], flags: ExecFlags): Promise<void> {
  if (argv.length > 0 || flags.limit) {
    const message = "--history takes neither a program nor --limit";
    throw new KkError({ code: "usage", message, remedy: "Give it only the names of nodes, or nothing." });
  }
  const { execs: all } = await withCoordinator(flags, ({ remote }) => remote.listExecs({ plan: flags.plan }));
  const ranOn = ({ outcomes }: ExecRecord): string[] => outcomes.flatMap((outcome) => outcome.nodes);
  const execs = all.filter((record) => nodes.length === 0 || ranOn(record).some((node) => nodes.includes(node)));
  const rows = execs.map((record) => [
    record.id,
    record.operator ? `${record.operator} (${record.caller})` : record.caller,
    describeOutcomes(record.outcomes),
    record.argv.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : quoted(word))).join(" "),
  ]);
  if (execs.length === 0) note(`The history has no exec${nodes.length > 0 ? ` on ${nodes.join(", ")}` : ""}.`);
  const text = execs.length > 0 ? formatTable(["EXEC", "BY", "RESULT", "COMMAND"], rows) : "";
  report(flags, { text, json: { execs: execs.map(recordJson) } });
}

function recordJson(record: ExecRecord): object {
  const { id, plan, caller, operator, argv, timeoutSeconds } = record;
  return {
    ...{ id, plan, caller, operator, argv, timeoutSeconds },
    started: timestampOf(record.startedUnixMs),
    ended: timestampOf(record.endedUnixMs),
    outcomes: record.outcomes.map(({ state, exitCode, nodes }) => {
      return { state: execStateLabel(state), exitCode: exitCode ?? null, nodes };
    }),
  };
}
