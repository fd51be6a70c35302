import type { Draft } from "./draft.ts";
import type { Field } from "./field.ts";

export function importTimezone(field: Field, draft: Draft): void {
  const zone = field.text();
  if (zone === undefined) return;
  const run = ["timedatectl", "set-timezone", zone];
  const unless = ["test", "/etc/localtime", "-ef", `/usr/share/zoneinfo/${zone}`];
  draft.add("hooks.before", { name: "timezone", run, unless }, field);
}
