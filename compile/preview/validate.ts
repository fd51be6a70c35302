import { selectiveLists } from "../../plan/checks/host-settings.ts";
import { withSpec, withStandIns } from "../../plan/edit.ts";
import { type FieldPath, nearest } from "../../plan/mistakes.ts";
import { poolKeyOf } from "../../plan/model/pools.ts";
import { hasRolesAndLabels } from "../../plan/model/selectors.ts";
import type { Selector } from "../../plan/schema/nodes.ts";
import { groupBy, lastOfEach } from "../../shared/collections.ts";
import { problem, toKkError } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { ARCHES } from "../../shared/values/arch.ts";
import { helmArtifact } from "../addons/helm.ts";
import { plannedAddons, urlKey } from "../addons/planned.ts";
import { settingProblems } from "../cluster/setting-problems.ts";
import { candidatesOf } from "../core/artifact.ts";
import type { Plan } from "../core/plan.ts";
import { selects } from "../core/target.ts";
import { freshHost, planArtifacts } from "./fresh-host.ts";
import { renderNode } from "./render.ts";

/** Common values of ID and ID_LIKE. Any other is taken as meant, unless it is a slip away from one of these. */
const SYSTEMS = `debian ubuntu raspbian linuxmint rhel centos fedora rocky almalinux amzn openeuler kylin anolis
  alinux suse opensuse sles sled ol uos arch alpine`.split(/\s+/);

/** The mistakes that show only beside kkctl's own steps, as a fresh host would get them. */
export function compileProblems(written: Plan, addresses: ReadonlyMap<string, string>): Problem[] {
  const plan = withStandIns(written);
  const { files, services, sysctls, nodes, pools } = plan.spec;
  const ofSettings = [...plan.runtime.planProblems(plan), ...settingProblems(plan).filter(({ warning }) => !warning)];
  if (files.length + services.length + pools.length + Object.keys(sysctls).length === 0) return ofSettings;

  // kkctl's own steps follow from a node's roles and pools, so one node with all its peers' entries stands for them.
  const problems = groupBy(nodes, (node) => `${node.roles} ${poolKeyOf(plan.spec, node)}`).flatMap((peers) => {
    const hosts = peers.map((node) => freshHost(plan, node, "amd64"));
    const gathered = <Entry extends { readonly select?: Selector }>(entry: Entry): Entry => {
      const isUsed = hosts.some((host) => selects({ ...entry.select, os: undefined }, host));
      return { ...entry, select: isUsed ? undefined : { nodes: [] } };
    };
    const spec = { ...plan.spec, files: files.map(gathered), services: services.map(gathered) };
    try {
      renderNode(withSpec(plan, spec), peers[0], { addresses });
      return [];
    } catch (caught) {
      const error = toKkError(caught);
      if (error.code !== "plan-invalid") throw error;
      return error.problems;
    }
  });
  return [
    ...ofSettings,
    ...lastOfEach(problems, ({ source, message }) => (source ? `${source.file} ${source.field}` : message)),
  ];
}

/**
 * Warns of selectors and pins that match nothing, as after a typing mistake. They are not refused: the last node with
 * some label may just have left, and a stored plan must still open.
 */
export function unmatchedEntryWarnings(plan: Plan): Problem[] {
  return [...idleSelectors(plan), ...idlePins(plan)];
}

function idleSelectors(plan: Plan): Problem[] {
  const byName = new Map(plan.spec.nodes.map((node) => [node.name, node]));
  const matchesAny = (select: Selector): boolean =>
    select.os?.length !== 0 &&
    (select.nodes?.flatMap((name) => byName.get(name) ?? []) ?? plan.spec.nodes).some((node) =>
      hasRolesAndLabels(node, select),
    );
  return selectiveLists(plan.spec).flatMap(([path, entries]) =>
    entries().flatMap(({ select }, index) => {
      if (!select) return [];
      const field = [...path, index, "select"];
      if (matchesAny(select)) return misspeltSystems(plan, field, select);
      const message =
        path[0] === "pools"
          ? `the pool ${plan.spec.pools[index]?.name} matches no node, and any that has its settings loses them`
          : "the selector matches no node, so no node gets this entry, and any that has it loses it";
      return warning(plan, field, message, `${labelSuggestion(plan, select)}Mend the selector, or take the entry out.`);
    }),
  );
}

function labelSuggestion({ spec }: Plan, { labels = {} }: Selector): string {
  const present = new Set(spec.nodes.flatMap((node) => Object.entries(node.labels).map((pair) => pair.join(": "))));
  const absent = Object.entries(labels).find((pair) => !present.has(pair.join(": ")));
  const guess = absent && nearest(absent.join(": "), present);
  return guess ? `Did you mean "${guess}"? ` : "";
}

function misspeltSystems(plan: Plan, field: FieldPath, { os = [] }: Selector): Problem[] {
  return os.flatMap((id) => {
    const guess = SYSTEMS.includes(id.toLowerCase()) ? undefined : nearest(id, SYSTEMS);
    const message = `no system that kkctl knows has the ID "${id}", so the entry may match no node`;
    return guess ? warning(plan, [...field, "os"], message, `Did you mean "${guess}"?`) : [];
  });
}

function idlePins(plan: Plan): Problem[] {
  const { downloads } = plan.spec;
  const pinned = Object.keys(downloads.digests);
  if (pinned.length === 0) return [];
  const artifacts = ARCHES.flatMap((arch) => [
    ...planArtifacts(plan, arch),
    ...["linux", "darwin"].map((system) => helmArtifact(plan.spec, `${system}-${arch}`)),
  ]);
  const known = new Set([
    ...artifacts.flatMap(candidatesOf).map(({ key }) => key),
    ...plannedAddons(plan).flatMap(({ chart, manifests }) => [
      ...(chart?.repository ? [chart.key] : []),
      ...manifests.flatMap(({ url }) => (url ? urlKey(url) : [])),
    ]),
  ]);
  // Which releases of these are needed depends on the nodes, or on the command.
  const open = [
    ...["nodejs.org/dist", "github.com/nats-io/nats-server", "github.com/etcd-io/etcd"],
    ...plan.runtime.openPublishers(plan.spec).map(({ path }) => path),
  ];
  return pinned
    .filter((key) => !known.has(key) && !open.some((publisher) => key.startsWith(`${publisher}/`)))
    .map((key) => {
      const guess = nearest(key, known);
      const remedy = guess ? `Did you mean ${guess}? Another version has another digest.` : "Mend it, or take it out.";
      return warning(plan, ["downloads", "digests", key], `the plan downloads no ${key}, so this pins nothing`, remedy);
    });
}

function warning(plan: Plan, field: FieldPath, message: string, remedy: string): Problem {
  return problem({ code: "matches-nothing", message, remedy, source: plan.locate(...field), warning: true });
}
