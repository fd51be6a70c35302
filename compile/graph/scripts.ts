import type { Script } from "../../plan/schema/scripts.ts";
import { groupBy } from "../../shared/collections.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import { blobsIn } from "../core/steps.ts";
import type { NodeScript } from "../host/scripts.ts";
import type { GraphBuilder } from "./builder.ts";

/** Adds the scripts whose turn it is. Each runs on all its nodes at once, and the next waits for it. */
export function addScripts(
  graph: GraphBuilder,
  due: readonly NodeScript[],
  when: Script["when"],
  addon?: string,
): void {
  const turnOf = ({ script, target }: NodeScript): number => target.plan.spec.scripts.indexOf(script);
  const now = due.filter(({ script }) => script.when === when && script.addon === addon);
  const inOrder = now.toSorted((a, b) => turnOf(a) - turnOf(b));
  for (const ofScript of groupBy(inOrder, ({ script }) => script.name)) {
    graph.nextWave();
    for (const { target, run, mark } of ofScript) {
      graph.add(target.node, when === "first" ? "first-script" : "script", [run, mark], { blobs: blobsIn(run) });
    }
  }
  if (now.length > 0) graph.nextWave();
}

/** Adds the add-ons' steps through `install`, in as few batches as the scripts between them allow. */
export function addAmongScripts(
  graph: GraphBuilder,
  due: readonly NodeScript[],
  steps: readonly Step[],
  install: (batch: readonly Step[]) => void,
): void {
  if (due.length === 0) return void install(steps);
  const batch: Step[] = [];
  const pause = (when: Script["when"], addon: string): void => {
    if (!due.some(({ script }) => script.when === when && script.addon === addon)) return;
    install(batch.splice(0));
    addScripts(graph, due, when, addon);
  };
  addScripts(graph, due, "beforeAddons");
  for (const one of steps) {
    const addon = one.kind.case === "addon" ? one.kind.value.name : undefined;
    if (addon) pause("beforeAddons", addon);
    batch.push(one);
    if (addon) pause("afterAddons", addon);
  }
  install(batch);
  addScripts(graph, due, "afterAddons");
}
