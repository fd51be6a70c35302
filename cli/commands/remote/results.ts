import { groupBy } from "../../../shared/collections.ts";
import { endingOf } from "../../../shared/exec.ts";
import type { ExecResult, ProgramOutput } from "../../../shared/gen/kkctl/v1/remote_pb.ts";
import { printable } from "../../../shared/terminal.ts";
import { byName } from "../../../shared/words.ts";
import { formatNodes } from "../../output/problems.ts";
import type { Paint } from "../../output/terminal.ts";

/** Prints each distinct result once, under the nodes that gave it, with the commonest first. */
export function formatResults(results: readonly ExecResult[], paint: Paint): string {
  const sorted = results.toSorted((a, b) => byName(a.node, b.node));
  const groups = groupBy(sorted, keyOf).sort((a, b) => b.length - a.length);
  const sections = groups.map((group, index) => {
    const [result] = group;
    const names = group.map(({ node }) => node);
    // The nodes that differ from most are the ones that the operator is looking for.
    const nodes = index === 0 ? formatNodes(names) : names.join(", ");
    const heading = `${nodes}${names.length > 1 ? ` (${names.length} nodes)` : ""}: ${endingOf(result)}`;
    const errors = formatOutput("stderr", result.stderr);
    return [
      `${paint(result.exitCode === 0 ? "bold" : "red", heading)}\n`,
      formatOutput("stdout", result.stdout),
      errors && `${paint("dim", "stderr:")}\n${errors}`,
    ].join("");
  });
  return sections.join("\n");
}

function keyOf(result: ExecResult): string {
  const outputs = [result.stdout, result.stderr].map((output) => [output?.text ?? "", `${output?.omittedBytes ?? 0}`]);
  return JSON.stringify([endingOf(result), outputs]);
}

/** The output is indented, so that none of it can pass for a heading. */
function formatOutput(name: string, output: ProgramOutput | undefined): string {
  if (!output) return "";
  const cut = output.omittedBytes > 0n ? `[the first ${output.omittedBytes} bytes of ${name} are left out]\n` : "";
  const lines = output.text === "" ? [] : printable(output.text).replace(/\n$/, "").split("\n");
  return cut + lines.map((line) => `  ${line}\n`).join("");
}
