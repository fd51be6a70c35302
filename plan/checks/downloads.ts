import { atLeast, formatVersion } from "../../shared/values/version.ts";
import type { Report } from "../mistakes.ts";
import type { Spec } from "../schema/document.ts";
import { each, eachRepeat } from "./check.ts";

export function packageIsosAreValid({ packageISOs }: Spec, report: Report): void {
  each(packageISOs, ({ path, url }, index) => {
    if (path === undefined && !url) report(["packageISOs", index], "the ISO has no place", "Give it a path or a url.");
  });
  eachRepeat(
    packageISOs,
    ({ os, version, arch }) => `${os} ${version} ${arch}`.toLowerCase(),
    ({ os, version, arch }, index) =>
      report(["packageISOs", index], `${os} ${version} on ${arch} has an ISO already`, "Keep one of the two."),
  );
}

export function preferredHelmIsSupported({ downloads }: Spec, report: Report): void {
  const version = downloads.releases?.helm;
  if (!version || (version.major <= 4 && atLeast(version, 3, 10))) return;
  const remedy = "Use a release of Helm 4, or of Helm 3 from v3.10.0 on.";
  report(["downloads", "releases", "helm"], `Helm ${formatVersion(version)} is not supported`, remedy);
}
