import { printable } from "../../shared/terminal.ts";

/** Aligned columns, one line a row. An empty cell shows as a dash, so that `awk` can count columns. */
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
