import { STEERING } from "../../shared/terminal.ts";

export interface OutputOptions {
  readonly output: "text" | "json";
}

export function printJson(value: unknown): void {
  process.stdout.write(`${jsonText(value, 2)}\n`);
}

/** JSON that is safe to show. A parser gets every character back. */
function jsonText(value: unknown, indent?: number): string {
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, undefined, indent).replace(STEERING, escaped);
}
