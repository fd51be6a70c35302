import type { Step } from "./gen/kkctl/v1/step_pb.ts";
import { spellingsOf } from "./redact.ts";

/** Those of the secrets that the steps hold whole. A node is told of no others, not even to blank them. */
export function secretsIn(steps: readonly Step[], secrets: readonly string[]): string[] {
  if (secrets.length === 0) return [];
  const text = steps.flatMap(({ kind }) => textsIn(kind.value)).join("\n");
  // YAML indents the lines of a value.
  const holdsLines = (secret: string): boolean => secret.split("\n").every((line) => text.includes(line.trim()));
  return secrets.filter((secret) => holdsLines(secret) || spellingsOf(secret).some((form) => text.includes(form)));
}

function textsIn(value: unknown): string[] {
  if (typeof value === "string") return [value];
  if (value instanceof Uint8Array) return [Buffer.from(value).toString()];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(textsIn) : [];
}
