import { isDeepStrictEqual } from "node:util";
import { isTable } from "../../shared/containerd/tables.ts";
import type { PlannedTask } from "../../shared/gen/kkctl/v1/graph_pb.ts";
import type { Plan } from "../plan/plan.ts";

const CONTROL_PLANE = ["apiServer", "controllerManager", "scheduler", "etcd", "kubeadm", "certSANs"];

/** A step for the kubelet or the control plane covers many lines. Its failure should give the one that was changed. */
export function pointAtChangedFields(tasks: readonly PlannedTask[], before: Plan, plan: Plan): void {
  const [was, is] = [before.spec.kubernetes, plan.spec.kubernetes];
  if (!was || !is) return;
  const ofControlPlane = (all: object): object =>
    Object.fromEntries(Object.entries(all).filter(([field]) => CONTROL_PLANE.includes(field)));
  const kubelet = plan.locate("kubernetes", "kubelet");
  const inKubelet = plan.locate("kubernetes", "kubelet", ...pathToChanges(was.kubelet, is.kubelet));
  const inControlPlane = plan.locate("kubernetes", ...pathToChanges(ofControlPlane(was), ofControlPlane(is)));
  for (const step of tasks.flatMap(({ steps }) => steps)) {
    if (step.kind.case === "controlPlane") step.source = inControlPlane;
    else if (step.source?.field === kubelet.field) step.source = inKubelet;
  }
}

/** The longest path below which all the differences lie. */
function pathToChanges(before: unknown, after: unknown): string[] {
  if (!isTable(after)) return [];
  const earlier = isTable(before) ? before : {};
  const [key, another] = Object.keys({ ...earlier, ...after }).filter(
    (name) => !isDeepStrictEqual(earlier[name], after[name]),
  );
  return key === undefined || another !== undefined ? [] : [key, ...pathToChanges(earlier[key], after[key])];
}
