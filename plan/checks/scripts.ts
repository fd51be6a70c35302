import { posix } from "node:path";
import { nearest, type Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachRepeat } from "./check.ts";

/** A node remembers a script by its name, and finds each of its files by the last part of the path. */
export function scriptsAreToldApart({ scripts }: Spec, report: Report): void {
  eachRepeat(
    scripts,
    ({ name }) => name,
    ({ name }, index) => report(["scripts", index, "name"], `two scripts are named "${name}"`, "Rename one."),
  );
  each(scripts, ({ files }, index) =>
    eachRepeat(
      files,
      ({ source }) => posix.basename(source),
      ({ source }, at) =>
        report(
          ["scripts", index, "files", at],
          `the script has two files named ${posix.basename(source)}`,
          "Rename one.",
        ),
    ),
  );
}

export function scriptsHaveTheirTurn(spec: Spec, report: Report): void {
  each(spec.scripts, ({ when, addon }, index) => {
    if (when !== "first" && !spec.kubernetes) {
      report(["scripts", index, "when"], `${when} needs a cluster`, "Add `kubernetes`, or take `when` out.");
    }
    if (addon === undefined) return;
    const [at, names] = [["scripts", index, "addon"], spec.addons.map(({ name }) => name)];
    if (when === "first") {
      report(
        at,
        "the script does not say on which side of the add-on it runs",
        "Set `when` to beforeAddons or afterAddons.",
      );
    } else if (!names.includes(addon)) {
      const guess = nearest(addon, names);
      report(at, `no add-on is named "${addon}"`, guess ? `Did you mean "${guess}"?` : "Name one of `addons`.");
    }
  });
}
