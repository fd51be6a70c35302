import { kubernetesOf } from "../../../plan/model/cluster.ts";
import { isControlPlane } from "../../../plan/model/nodes.ts";
import { hasFeature } from "../../../shared/agent-features.ts";
import { leavesOf, type Table, valueAt, withSetting } from "../../../shared/containerd/tables.ts";
import { problem } from "../../../shared/errors.ts";
import type { Problem } from "../../../shared/gen/kkctl/v1/common_pb.ts";
import type { Step } from "../../../shared/gen/kkctl/v1/step_pb.ts";
import { ADMIN_KUBECONFIG, KUBELET_KUBECONFIG, KUBELET_UNIT } from "../../../shared/kubeadm.ts";
import { atLeast, formatVersion } from "../../../shared/values/version.ts";
import { isWithinAny, overridingFlag } from "../../cluster/kubelet-flags.ts";
import { step } from "../../core/steps.ts";
import { selects, type Target } from "../../core/target.ts";
import { kubeletArgv, nodeConfiguration } from "./kubelet.ts";

/** Steps that check the running kubelet against the plan. An agent that does not know the step gets none. */
export function runningKubeletSteps(target: Target): Step[] {
  const { plan, facts } = target;
  if (!hasFeature(facts, "running-kubelet")) return [];
  const { version, kubelet } = kubernetesOf(plan);
  const folders = [`/${KUBELET_UNIT}.d/`, kubelet.extraArgs["config-dir"] ?? []].flat();
  const value = {
    version: formatVersion(version),
    argv: kubeletArgv(target),
    settingsJson: JSON.stringify(decidedSettings(target)),
    kubeconfig: configzReader(target),
    plannedDropIns: plan.spec.files
      .filter(({ path, select }) => selects(select, target) && folders.some((folder) => path.includes(folder)))
      .map(({ path }) => path),
  };
  const source = plan.locate("kubernetes", "kubelet");
  return [step("kubelet:running", { case: "runningKubelet", value }, { source })];
}

/** A warning for a node of kkctl's own cluster whose agent cannot ask its programs. */
export function uncheckedKubelet({ node, facts }: Target): Problem[] {
  if (!facts.kubernetes?.managed || hasFeature(facts, "running-kubelet")) return [];
  const message = "what the running kubelet and control plane use is not known: the agent is too old to ask them";
  const remedy = "Run `kkctl agent upgrade`.";
  return [problem({ code: "effect-in-doubt", message, remedy, nodes: [node.name], warning: true })];
}

/** The kubelet's file, less what the plan itself overrides and what the kubelet works out for itself. */
function decidedSettings(target: Target): Table {
  const { extraArgs, config } = kubernetesOf(target.plan).kubelet;
  const settings = nodeConfiguration(target);
  const open = [
    ...["apiVersion", "kind", "staticPodURLHeader"], // the last may hold a secret
    "containerRuntimeEndpoint",
    // Newer kubelets take the driver from containerd.
    ...("cgroupDriver" in config ? [] : ["cgroupDriver"]),
    ...(settings.reservedSystemCPUs || extraArgs["reserved-cpus"] ? ["kubeReserved.cpu", "systemReserved.cpu"] : []),
  ];
  return leavesOf(settings)
    .filter(({ path }) => !isWithinAny(path, open) && !overridingFlag(extraArgs, path))
    .reduce(withSetting, {});
}

/**
 * The kubeconfig that may read the kubelet's /configz, or "" if none may. Before 1.33, the only right that covers it
 * also runs commands in pods, and workers are not given that.
 */
function configzReader(target: Target): string {
  const { plan, node } = target;
  const { version, kubelet } = kubernetesOf(plan);
  const isOff = (flag: string, ...field: string[]): boolean =>
    (kubelet.extraArgs[flag] ?? String(valueAt(kubelet.config, field))) === "false";
  if (isOff("enable-server", "enableServer") || isOff("enable-debugging-handlers", "enableDebuggingHandlers"))
    return "";
  if (isControlPlane(node)) return ADMIN_KUBECONFIG;
  return atLeast(version, 1, 33) ? KUBELET_KUBECONFIG : "";
}
