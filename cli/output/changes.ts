import type { Change } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { hanging, printable } from "./format.ts";
import type { Paint, Style } from "./terminal.ts";

const DIFF_STYLES: Partial<Record<string, Style>> = { "+": "green", "-": "red", "@": "cyan" };

export function changeJson({ step, summary, diff, restarts, irreversible }: Change): object {
  return { step, summary, diff, restarts, irreversible };
}

/** A summary with its marks, and the unified diff beneath. */
export function formatChange({ summary, diff, restarts, irreversible }: Change, paint: Paint): string {
  const marks = [
    restarts.length > 0 ? paint("yellow", ` [restarts ${hanging(restarts.join(", "))}]`) : "",
    irreversible ? paint("red", " [irreversible]") : "",
  ];
  const lines = diff === "" ? [] : printable(diff).replace(/\n$/, "").split("\n");
  const body = lines.map((line) => {
    const style = DIFF_STYLES[line.charAt(0)];
    return `    ${style ? paint(style, line) : line}\n`;
  });
  return `  ${hanging(summary)}${marks.join("")}\n${body.join("")}`;
}
