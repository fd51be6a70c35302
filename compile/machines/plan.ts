import * as z from "zod";
import { withSpec } from "../../plan/edit.ts";
import { type FieldPath, mistake, sourceAt } from "../../plan/mistakes.ts";
import { located, withOverlays } from "../../plan/read/overlay.ts";
import { treeOf } from "../../plan/read/tree.ts";
import { type KubernetesSpec, kubernetes } from "../../plan/schema/kubernetes.ts";
import { machineSettings } from "../../plan/schema/machine-settings.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { KkError } from "../../shared/errors.ts";
import type { Problem, Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { PlanInput } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Claim, MachineSettings } from "../../shared/gen/kkctl/v1/machines_pb.ts";
import { parseObject } from "../../shared/json.ts";
import { parseHost } from "../../shared/values/host.ts";
import type { Plan } from "../core/plan.ts";
import type { Surveyed, Target } from "../core/target.ts";
import { validatePlan } from "../load.ts";
import { bindMachine } from "../variants.ts";

/** A pool's plan with one cluster's settings over it. It has no machine yet. */
export interface ClusterPlan {
  readonly plan: Plan;
  readonly settings: MachineSettings;
}

/** Merges a cluster's settings over its pool's plan as an overlay would be, and throws every mistake at once. */
export function clusterPlanOf({ document, file, lines, origins }: PlanInput, settings: MachineSettings): ClusterPlan {
  const written = (field: string): Source => sourceAt(settings.origin, 1, field.replace(/^spec/, "spec.settings"));
  const spec = parseObject(settings.document);
  const problems = Object.keys(spec)
    .filter((key) => !Object.hasOwn(machineSettings.shape, key))
    .map((key) => mistake(written(`spec.${key}`), `a cluster cannot set ${key}`, "Set it in the pool's plan."));
  const ofPool = (field: string): Source | undefined => {
    const line = lines[field] ?? (field === "" ? 1 : undefined);
    return origins[field] ?? (line === undefined ? undefined : sourceAt(file, line, field));
  };
  const overlay = located(treeOf({ spec }), written);
  const tree = withOverlays(located(treeOf(JSON.parse(document)), ofPool), [overlay], problems);
  return { plan: validatePlan(tree, { file, problems }).plan, settings };
}

/**
 * A host under the plan that holds for its machine. A cluster that the pool's plan has of its own is left out. Any other
 * host may become its peer, which only a firewall must know: otherwise one whose name is gone would stop every machine.
 */
export function asMachine({ node, facts }: Surveyed, { plan, settings }: ClusterPlan, claim: Claim): Surveyed {
  const roles: PlanNode["roles"] = [claim.controlPlane ? "control-plane" : "worker"];
  const own = { ...node, roles, internalAddress: claim.address || node.internalAddress };
  const peer: PlanNode["roles"] = plan.spec.firewall ? ["worker"] : [];
  const nodes = plan.spec.nodes.map((other): PlanNode => {
    if (other.name === node.name) return own;
    return {
      ...other,
      roles: other.roles.length === 0 ? peer : other.roles.filter((role) => role === "registry"),
    };
  });
  const servers = claim.timeServers.map(parseHost);
  const spec = {
    ...plan.spec,
    nodes,
    kubernetes: kubernetesOfMachine(settings, claim),
    time: servers.length > 0 ? { ...plan.spec.time, servers } : plan.spec.time,
    addons: [],
    kubesphere: undefined,
    scripts: [],
  };
  const locate = (...path: FieldPath): Source => (path[0] === "kubernetes" ? sourceOf(claim) : plan.locate(...path));
  return { plan: { ...withSpec({ ...plan, locate }, spec), ...bindMachine(spec, claim) }, node: own, facts };
}

/** A machine as the task graph sees it: a host with a runtime. Its cluster is Cluster API's to drain and to verify. */
export function asPlainHost(machine: Target): Target {
  const { plan } = machine;
  return { ...machine, plan: withSpec(plan, { ...plan.spec, kubernetes: undefined, runtime: "containerd" }) };
}

function sourceOf({ name }: Claim): Source {
  return sourceAt(`Machine ${name}`, 0);
}

function kubernetesOfMachine(settings: MachineSettings, claim: Claim): KubernetesSpec {
  const unlessEmpty = (text: string): string | undefined => text || undefined;
  const { data, error } = z.safeParse(kubernetes, {
    version: claim.version,
    endpoint: settings.endpoint,
    domain: unlessEmpty(settings.domain),
    loadBalancer: { type: "external" },
    network: {
      plugin: "none",
      podCIDR: unlessEmpty(settings.podRanges.join()),
      serviceCIDR: unlessEmpty(settings.serviceRanges.join()),
    },
    etcd: { dataDir: unlessEmpty(claim.etcdData) },
    kubelet: { dataDir: unlessEmpty(claim.kubeletData) },
    kubeadm: { ignorePreflightErrors: claim.ignoredChecks },
  });
  if (data) return data;
  const remedy = "Mend it in the Cluster, or in the template of the machine.";
  throw new KkError(
    error.issues.map(({ path, message }): Problem => mistake(sourceOf(claim), `${path.join(".")}: ${message}`, remedy)),
  );
}
