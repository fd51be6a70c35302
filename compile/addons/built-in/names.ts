import { type Check, each } from "../../../plan/checks/check.ts";

/** Refuses an entry of `addons` that has the name of a built-in add-on, since the two would share one record. */
export function nameIsFree(name: string, field: string): Check {
  return ({ addons }, report) =>
    each(addons, (addon, index) => {
      if (addon.name !== name) return;
      report(["addons", index, "name"], `${name} is the name of the add-on of ${field}`, "Rename it, or take it out.");
    });
}
