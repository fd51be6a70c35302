import { documentsIn } from "../../shared/addons/documents.ts";
import { objectsIn } from "../../shared/addons/objects.ts";
import { InvalidValue } from "../../shared/values/invalid-value.ts";
import { atLeast, formatVersion } from "../../shared/values/version.ts";
import type { FieldPath, Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachRepeat } from "./check.ts";

export function addonsHaveCluster({ addons, kubernetes }: Spec, report: Report): void {
  if (addons.length > 0 && !kubernetes)
    report(["addons"], "add-ons need a cluster", "Add `kubernetes`, or take them out.");
}

export function uniqueAddonNames({ addons }: Spec, report: Report): void {
  eachRepeat(
    addons,
    ({ name }) => name,
    ({ name }, index) => report(["addons", index, "name"], `two add-ons are named ${name}`, "Rename one."),
  );
}

export function addonsHaveOneSource({ addons }: Spec, report: Report): void {
  each(addons, ({ chart, manifests, values, valuesFiles, secretValues }, index) => {
    if (Boolean(chart) === manifests.length > 0) {
      const message = `the add-on has ${chart ? "both a chart and" : "neither a chart nor"} manifests`;
      report(["addons", index], message, "Give it one of the two.");
    }
    for (const [field, given] of Object.entries({ values, valuesFiles, secretValues })) {
      if (chart || Object.keys(given).length === 0) continue;
      report(["addons", index, field], `only a chart takes ${field}`, "Write the values into the manifests.");
    }
  });
}

export function chartsAreNamed({ addons }: Spec, report: Report): void {
  each(addons, ({ chart }, index) => {
    if (!chart) return;
    const { repository, path, name, version, digest, username, password } = chart;
    const at = (...field: string[]): FieldPath => ["addons", index, "chart", ...field];
    if (Boolean(repository) === Boolean(path)) {
      report(at(), "a chart needs either a repository or a path", "Give one of the two.");
    } else if (!repository) {
      for (const [field] of Object.entries({ name, version, digest, username, password }).filter(
        ([, value]) => value,
      )) {
        report(at(field), `a chart at a path takes no ${field}`, "Take it out.");
      }
    } else if ("registry" in repository) {
      if (!version) report(at("version"), "a chart in an OCI registry needs a version", "Give one such as 1.2.3.");
      if (username || password) report(at("username"), "this login would not be used", "Put it under `registries`.");
    } else if (Boolean(username) !== Boolean(password)) {
      report(at(username ? "password" : "username"), "the repository has half a login", "Give username and password.");
    }
  });
}

export function addonTextsAreYaml({ addons }: Spec, report: Report): void {
  const check = (path: FieldPath, entry: { content?: string }, choices: string, read: (text: string) => void): void => {
    if (Object.values(entry).filter((value) => value !== undefined).length !== 1) {
      report(path, `an entry takes exactly one of ${choices}`, "Make an entry for each.");
    }
    try {
      read(entry.content ?? "");
    } catch (caught) {
      if (!(caught instanceof InvalidValue)) throw caught;
      report(path, `in this entry's text, ${caught.message}`, caught.remedy);
    }
  };
  each(addons, ({ manifests, valuesFiles }, index) => {
    each(valuesFiles, (entry, at) =>
      check(["addons", index, "valuesFiles", at], entry, "content and file", documentsIn),
    );
    each(manifests, (entry, at) =>
      check(["addons", index, "manifests", at], entry, "content, file and url", (text) => objectsIn(text, "")),
    );
  });
}

export function helmIsSupported({ helm }: Spec, report: Report): void {
  const version = helm?.version;
  // Helm before 3.10 passes no arguments to a post-renderer.
  if (!version || (version.major <= 4 && atLeast(version, 3, 10))) return;
  const remedy = "Use a release of Helm 4, or of Helm 3 from v3.10.0 on.";
  report(["helm", "version"], `Helm ${formatVersion(version)} is not supported`, remedy);
}
