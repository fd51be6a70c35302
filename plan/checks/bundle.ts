import type { Report } from "../mistakes.ts";
import { managerOf } from "../schema/bundle.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachRepeat } from "./check.ts";

export function bundleDistributionsAreValid({ bundle: { distributions } }: Spec, report: Report): void {
  const at = ["bundle", "distributions"];
  eachRepeat(
    distributions,
    ({ os, version }) => `${os} ${version}`,
    ({ os, version }, index) => report([...at, index], `${os} ${version} is listed twice`, "Merge the two entries."),
  );
  each(distributions, (distribution, index) => {
    if (managerOf(distribution) !== "dnf" || new Set(distribution.repositories.map(({ trusted }) => trusted)).size < 2)
      return;
    const message = "dnf does not tell which repository a package came from, so some cannot be trusted and others not";
    report([...at, index, "repositories"], message, "Give each a keyring, or trust them all.");
  });
}
