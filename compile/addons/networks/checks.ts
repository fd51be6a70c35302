import { posix } from "node:path";
import { type Check, each } from "../../../plan/checks/check.ts";
import type { Report } from "../../../plan/mistakes.ts";
import type { Spec } from "../../../plan/schema/document.ts";
import { atLeast, compareVersions, parseVersion } from "../../../shared/values/version.ts";
import { isFromManifest, namedRepository, type PluginChart, rangeOf, valueAtDotted } from "./chart.ts";

/** The rules for a plugin that is installed from this chart, or from its manifest. */
export function publishedChecks(chart: PluginChart): Check[] {
  return [nameIsFree, settingsFitChart, settingsFitManifest, chartCanNameImages].map(
    (check) => (spec, report) => check(spec, report, chart),
  );
}

/** The rule for a plugin that has no chart and no manifest. */
export function takesNoAddonSettings({ kubernetes }: Spec, report: Report): void {
  if (!kubernetes) return;
  const { plugin: name, installFrom, version, values } = kubernetes.network;
  const refuse = (field: string): void =>
    report(
      ["kubernetes", "network", field],
      `the plugin ${name} is not installed from a ${installFrom ?? "chart"}`,
      "Take this field out.",
    );
  if (installFrom) refuse("installFrom");
  if (isFromManifest(kubernetes)) return;
  if (version) refuse("version");
  if (Object.keys(values).length > 0) refuse("values");
}

function nameIsFree({ addons, kubernetes }: Spec, report: Report): void {
  each(addons, ({ name }, index) => {
    if (name !== kubernetes?.network.plugin) return;
    report(["addons", index, "name"], `the network plugin is named ${name} too`, "Use network.values, or rename this.");
  });
}

function settingsFitChart({ kubernetes }: Spec, report: Report, plugin: PluginChart): void {
  if (!kubernetes || isFromManifest(kubernetes)) return;
  const { plugin: name, version, values } = kubernetes.network;
  const at = ["kubernetes", "network"];
  const { oldestVersion: oldest, firstUnfitVersion: unfit } = plugin;
  const reaches = (bound: string): boolean =>
    compareVersions(parseVersion(version ?? plugin.version), parseVersion(bound)) >= 0;
  if (!reaches(oldest) || (unfit && reaches(unfit))) {
    const range = `${oldest} or later${unfit ? `, but before ${unfit}` : ""}`;
    const remedy = `Use ${range}, or \`plugin: none\` with the chart under \`addons\`.`;
    report([...at, "version"], `kkctl's values do not fit the chart of ${name} ${version}`, remedy);
  }
  if (!version && !atLeast(kubernetes.version, 1, plugin.oldestKubernetes)) {
    const message = `${name} ${plugin.version} needs Kubernetes 1.${plugin.oldestKubernetes} or later`;
    report([...at, "plugin"], message, "Set network.version to an earlier release.");
  }
  for (const path of plugin.reserved?.filter((reserved) => valueAtDotted(values, reserved) !== undefined) ?? []) {
    report([...at, "values", ...path.split(".")], `kkctl sets ${path} itself`, "Use images.registry.");
  }
}

function settingsFitManifest({ kubernetes }: Spec, report: Report, { manifest }: PluginChart): void {
  if (kubernetes?.network.installFrom !== "manifest") return;
  const { plugin: name, version, values, podCIDR } = kubernetes.network;
  const at = ["kubernetes", "network"];
  if (!manifest) {
    report([...at, "installFrom"], `the plugin ${name} is installed only from its chart`, "Take this field out.");
    return;
  }
  const { oldestVersion: oldest, firstUnfitVersion: unfit } = manifest;
  const reaches = (bound: string): boolean =>
    version !== undefined && compareVersions(parseVersion(version), parseVersion(bound)) >= 0;
  if (!reaches(oldest) || (unfit && reaches(unfit))) {
    const message = version ? `kkctl cannot set up the manifest of ${name} ${version}` : "a manifest needs a version";
    report([...at, "version"], message, `Use ${oldest} or later${unfit ? `, but before ${unfit}` : ""}.`);
  }
  const useChart = "use `installFrom: chart`";
  if (!rangeOf(podCIDR, 4) || (rangeOf(podCIDR, 6) && !manifest.allowsDualStack)) {
    const stack = rangeOf(podCIDR, 4) ? "dual stack" : "IPv6 alone";
    report([...at, "podCIDR"], `kkctl cannot set up the manifest of ${name} for ${stack}`, `For that, ${useChart}.`);
  }
  const remedy = `It takes ${Object.keys(manifest.values.shape).join(", ")}. For more, ${useChart}.`;
  for (const issue of manifest.values.safeParse(values).error?.issues ?? []) {
    const isUnknown = issue.code === "unrecognized_keys";
    for (const key of isUnknown ? issue.keys : [String(issue.path[0])]) {
      const reason = isUnknown ? `has no setting ${key}` : `cannot take this ${key} (${issue.message})`;
      report([...at, "values", key], `the manifest of ${name} ${reason}`, isUnknown ? remedy : "Mend the value.");
    }
  }
}

function chartCanNameImages({ kubernetes, images }: Spec, report: Report, chart: PluginChart): void {
  const siblings = isFromManifest(kubernetes) ? [] : (chart.siblings ?? []);
  const folder = siblings[0] ? posix.dirname(namedRepository(siblings[0], images)) : "";
  const stray = siblings.find(
    (source) => !folder.includes("/") || namedRepository(source, images) !== `${folder}/${posix.basename(source)}`,
  );
  if (!stray) return;
  const message = `${kubernetes?.network.plugin} cannot be told to pull ${namedRepository(stray, images)}`;
  report(["images", "rewrite"], message, `Rewrite ${posix.dirname(stray)} as a whole, to a path that is not empty.`);
}
