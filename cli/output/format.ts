import { printable, STEERING } from "../../shared/terminal.ts";

export interface OutputOptions {
  readonly output: "text" | "json";
}

export function printJson(value: unknown): void {
  process.stdout.write(`${jsonText(value, 2)}\n`);
}

/** JSON with the characters that steer a terminal escaped. A parser gets every character back. */
export function jsonText(value: unknown, indent?: number): string {
  const escaped = (character: string): string => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return JSON.stringify(value, undefined, indent).replace(STEERING, escaped);
}

/** Formats aligned columns, one line a row. An empty cell shows as a dash, so that `awk` can count columns. */
export function formatTable(header: readonly string[], rows: readonly (readonly string[])[]): string {
  const cells = [header, ...rows].map((row) => row.map((cell) => oneLine(cell) || "-"));
  const widths = header.map((_, column) => cells.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0));
  const lines = cells.map((row) => row.map((cell, column) => cell.padEnd(widths[column] ?? 0)).join("  "));
  return lines.map((line) => `${line.trimEnd()}\n`).join("");
}

export function oneLine(text: string): string {
  return printable(text)
    .replace(/\s*[\n\t]\s*/g, " ")
    .trim();
}
