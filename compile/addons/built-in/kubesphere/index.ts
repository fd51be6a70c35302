import type { Report } from "../../../../plan/mistakes.ts";
import type { Spec } from "../../../../plan/schema/document.ts";
import { problem } from "../../../../shared/errors.ts";
import type { Problem } from "../../../../shared/gen/kkctl/v1/common_pb.ts";
import { compareVersions, formatVersion } from "../../../../shared/values/version.ts";
import type { BuiltInAddon } from "../../../core/addon.ts";
import type { Plan } from "../../../core/plan.ts";
import { nameIsFree } from "../names.ts";
import { CHART_NAME, CHART_RELEASES, plannedChart } from "./chart.ts";
import { installerChecks } from "./checks.ts";
import { INSTALLER_NAME, plannedInstaller } from "./installer.ts";
import { INSTALLER_RELEASES } from "./installer-images.ts";

const RELEASES = [...INSTALLER_RELEASES, ...CHART_RELEASES];

/** KubeSphere, if the plan asks for it: version 3 through its installer, and version 4 from its chart. */
export function kubesphere({ kubesphere: given }: Spec): BuiltInAddon | undefined {
  if (!given) return undefined;
  const { version } = given;
  const isKnown = RELEASES.includes(formatVersion(version));
  const hasInstaller = version.major === 3;
  return {
    checks: [
      ...[hasCluster, fieldsFitVersion, nameIsFree(hasInstaller ? INSTALLER_NAME : CHART_NAME, "kubesphere")],
      ...(isKnown && hasInstaller ? installerChecks : []),
    ],
    planned(spec) {
      if (!spec.kubernetes || !isKnown) return [];
      return [hasInstaller ? plannedInstaller(given, spec) : plannedChart(given)];
    },
    leftovers: {},
    changeRefusals,
  };
}

function hasCluster({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) report(["kubesphere"], "KubeSphere needs a cluster", "Add `kubernetes`, or take this out.");
}

function fieldsFitVersion({ kubesphere: given }: Spec, report: Report): void {
  if (!given) return;
  const name = formatVersion(given.version);
  if (!RELEASES.includes(name)) {
    report(["kubesphere", "version"], `kkctl does not know KubeSphere ${name}`, `Use one of ${RELEASES.join(", ")}.`);
    return;
  }
  const [own, other] =
    given.version.major === 3 ? ["configuration", "values" as const] : ["values", "configuration" as const];
  if (Object.keys(given[other]).length === 0) return;
  report(["kubesphere", other], `KubeSphere ${name} takes no ${other}`, `Its settings go under \`${own}\`.`);
}

function changeRefusals(plan: Plan, before: Plan): Problem[] {
  const [was, wanted] = [before.spec.kubesphere?.version, plan.spec.kubesphere?.version];
  if (!was || !wanted || (was.major === wanted.major && compareVersions(wanted, was) >= 0)) return [];
  const remedy =
    wanted.major > was.major
      ? "Take `kubesphere` out and apply. Migrate the data with KubeSphere's own upgrade tool, then add the new version."
      : "Put the version back.";
  const message = `KubeSphere ${formatVersion(wanted)} cannot use the data of ${formatVersion(was)}`;
  return [problem({ code: "change-refused", message, remedy, source: plan.locate("kubesphere", "version") })];
}
