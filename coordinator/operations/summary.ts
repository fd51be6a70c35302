import { create } from "@bufbuild/protobuf";
import { moveOf } from "../../compile/core/runtime.ts";
import { changesKubernetesVersion, clusterNodes, type Target } from "../../compile/core/target.ts";
import { KEY_CHANGE } from "../../compile/graph/encryption.ts";
import { hookSteps } from "../../compile/graph/guarded.ts";
import { isAsPlanned, type NodeWork, replacesRuntime, situationOf } from "../../compile/graph/work.ts";
import type { NodeScript } from "../../compile/host/scripts.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { inCluster, isControlPlane } from "../../plan/model/nodes.ts";
import { groupBy } from "../../shared/collections.ts";
import { type Change, ChangeSchema } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { type NodeChanges, NodeChangesSchema } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import { bareVersion, compareVersions, parseVersion } from "../../shared/values/version.ts";
import { someOf } from "../../shared/words.ts";
import type { Assessment } from "../assess/assess.ts";
import type { Fleet } from "../assess/fleet.ts";

const MOST_WAVES_NAMED = 6;

/** Each node's changes: what its agent found, and the actions that the run would take around that. */
export function changesByNode(fleet: Fleet, { works, primary, clusterChanges, scripts }: Assessment): NodeChanges[] {
  const staying = works.map((work) => {
    const { node } = work.target;
    const isPrimary = node === primary?.node;
    const due = (isFirst: boolean): Change[] =>
      scripts
        .filter(({ target, script }) => target.node === node && (script.when === "first") === isFirst)
        .map(scriptChange);
    const ofCluster = isPrimary ? clusterChanges : [];
    return { node: node.name, changes: [...due(true), ...changesOf(work, isPrimary), ...ofCluster, ...due(false)] };
  });
  const outOfScope = primary && !staying.some(({ node }) => node === primary.node.name);
  const leaving = [...fleet.leaving, ...fleet.dead].map((left) => {
    const [member, answers] = [inCluster(left.plan, left.node), "facts" in left];
    const cluster = member ? [`${answers ? "drain the node and take it" : "take the node"} out of the cluster`] : [];
    const host = answers ? "undo what the plan set up on the host" : "forget the host, which does not answer";
    return { node: left.node.name, changes: [...cluster, host].map((summary) => actionChange("remove", summary)) };
  });
  const unlisted = fleet.unlisted.map(({ name }) => ({
    node: name,
    changes: [actionChange("remove", "take the node, which the plan does not have, out of the cluster")],
  }));
  const apart = outOfScope ? [{ node: primary.node.name, changes: [...clusterChanges] }] : [];
  return [...staying, ...apart, ...leaving, ...unlisted]
    .filter(({ changes }) => changes.length > 0)
    .map((entry) => create(NodeChangesSchema, entry));
}

/** What a run would do and in what order, as sentences. They are read off its tasks, so the two cannot disagree. */
export function summaryOf(fleet: Fleet, assessment: Assessment, tasks: readonly PlannedTask[]): string[] {
  const { plan } = fleet;
  const { works, primary, addons, clusterChanges } = assessment;
  const upgrading = works.filter((work) => situationOf(work) === "upgrading");
  const drains = primary !== undefined && clusterNodes(primary).length > 1;
  const moves = upgrading.some(({ target }) => moveOf(target));
  const addonSteps = new Set([...addons.network, ...addons.others].map(({ id }) => id));
  const sentences: Partial<Record<string, (order: string, ofPhase: readonly PlannedTask[]) => string | false>> = {
    "first-script": (_, ofPhase) => `Run the first scripts on ${nodesOf(ofPhase)}.`,
    script: (_, ofPhase) => `Run the scripts that go with the add-ons on ${nodesOf(ofPhase)}.`,
    etcd: (order) => `Set up etcd on ${order}.`,
    stage: () =>
      moves
        ? `Start ${plan.runtime.name} on the nodes and give it their pods' images, which stops no pod.`
        : "Put the new binaries and images on the nodes, which restarts nothing.",
    backup: (order) => `Save a snapshot of etcd in ${kubernetesOf(plan).etcd.backup.folder} on ${order}.`,
    upgrade: (order) => `Upgrade the control plane on ${order}.`,
    replace: (order) =>
      moves
        ? `${drains ? "Drain and move" : "Move, with no drain,"} ${order} to ${plan.runtime.name}, which starts every pod anew.`
        : `${drains ? "Drain, upgrade and uncordon" : "Upgrade, with no drain,"} ${order}.`,
    "dns-cache": () => "Start the DNS cache on the nodes.",
    change: (order) => `Change ${order}.`,
    create: (order) => `Make a cluster of Kubernetes ${bareVersion(kubernetesOf(plan).version)} on ${order}.`,
    join: (order) => `Join ${order}.`,
    network: () => "Set up the network plugin.",
    cluster: () =>
      clusterChanges.some(({ step }) => !addonSteps.has(step) && step !== KEY_CHANGE) &&
      "Update the cluster's own settings.",
    forget: (_, ofPhase) => `Take ${someOf(ofPhase.flatMap(forgottenBy))} out of the cluster.`,
    clean: (order) => `Undo what the plan set up on ${order}.`,
    "use-key": (order) => `Have the API server encrypt with the newest key on ${order}.`,
    rewrite: () => "Store every Secret with the newest key, and drop etcd's history.",
    probe: (order) => `Check the pod network from ${order}.`,
    addons: () => "Update the add-ons.",
  };
  const inOrder = groupBy(tasks, ({ phase }) => phase).flatMap(
    (ofPhase) => sentences[ofPhase[0].phase]?.(orderOf(ofPhase), ofPhase) || [],
  );
  const halts =
    upgrading.length > 0
      ? ["An upgrade cannot be rolled back. If it fails it halts, and goes on at the next apply."]
      : [];
  return [...upgrades(upgrading), ...inOrder, ...halts];
}

/** A change that stands for an action of the run, such as a drain, and that no agent reported. */
export function actionChange(step: string, summary: string): Change {
  return create(ChangeSchema, { step, summary, irreversible: true });
}

function scriptChange({ script: { name, unless }, run }: NodeScript): Change {
  return actionChange(run.id, `run the script "${name}"${unless ? ", unless its guard passes" : ""}`);
}

function nodesOf(tasks: readonly PlannedTask[]): string {
  return someOf([...new Set(tasks.map(({ node }) => node))]);
}

function changesOf(work: NodeWork, isPrimary: boolean): Change[] {
  const { target, changes } = work;
  if (isAsPlanned(work)) return [];
  const situation = situationOf(work);
  const hooks = (when: "before" | "after"): Change[] =>
    hookSteps(target, when).flatMap(({ id, kind }) => {
      if (kind.case !== "command") return [];
      const guard = kind.value.unless.length > 0 ? ", unless its guard passes" : "";
      return actionChange(id, `run the ${when} hook "${kind.value.name}"${guard}`);
    });
  const role = isControlPlane(target.node) ? "a control plane" : "a worker";
  const joins = actionChange("kubernetes:join", isPrimary ? "make the cluster" : `join the cluster as ${role}`);
  const drains = situation === "upgrading" && clusterNodes(target).length > 1;
  return [
    ...(drains ? [actionChange("kubernetes:drain", "drain the node for its upgrade")] : []),
    ...hooks("before"),
    ...changes.map((change) => target.plan.distribution?.reword?.(change, target) ?? change),
    ...(situation === "joining" ? [joins] : []),
    ...hooks("after"),
  ];
}

function upgrades(upgrading: readonly NodeWork[]): string[] {
  const targets = upgrading.map(({ target }) => target);
  const sentence = (what: string, running: readonly (string | undefined)[], wanted: string): string[] => {
    const versions = running.flatMap((text) => (text ? [parseVersion(text)] : [])).sort(compareVersions);
    const others = [...new Set(versions.map(bareVersion))].filter((version) => version !== wanted);
    return others.length > 0 ? [`${what} ${others.join(" and ")} to ${wanted}.`] : [];
  };
  const kubernetes = targets
    .filter(changesKubernetesVersion)
    .flatMap(({ facts }) => [facts.kubernetes?.kubeletVersion, facts.kubernetes?.apiServerVersion]);
  const wantedOf = (target: Target): string => bareVersion(target.plan.runtime.version(target));
  const replaced = upgrading.filter(replacesRuntime).map(({ target }) => target);
  return [
    ...(targets[0] ? sentence("Upgrade", kubernetes, bareVersion(kubernetesOf(targets[0].plan).version)) : []),
    ...groupBy(replaced, wantedOf).flatMap((group) => {
      const { runtime } = group[0].plan;
      return sentence(
        `Take ${runtime.name} from`,
        group.map(({ facts }) => runtime.runningVersion(facts)),
        wantedOf(group[0]),
      );
    }),
  ];
}

/** The order of the tasks' nodes in words, such as `cp1, then w1 and w2`. */
function orderOf(tasks: readonly PlannedTask[]): string {
  const waves = groupBy(tasks, ({ wave }) => String(wave)).map((wave) => [...new Set(wave.map(({ node }) => node))]);
  const named = waves.slice(0, MOST_WAVES_NAMED).map((nodes) => someOf(nodes));
  const rest = waves.slice(MOST_WAVES_NAMED);
  const more = rest.length > 1 ? `${rest.flat().length} more in ${rest.length} waves` : rest[0] && someOf(rest[0]);
  return [...named, ...(more ? [more] : [])].join(", then ");
}

function forgottenBy({ steps }: PlannedTask): string[] {
  return steps.flatMap(({ kind }) => (kind.case === "forgetNode" || kind.case === "k3sForget" ? kind.value.node : []));
}
