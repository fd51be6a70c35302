import { isDeepStrictEqual } from "node:util";
import { objectsIn } from "../../../shared/addons/objects.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Addon } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { compareVersions, parseVersion } from "../../../shared/values/version.ts";
import { parseYaml } from "../../system/kubernetes/formats.ts";
import type { ClusterObjects } from "./cluster-objects.ts";
import { readRecords } from "./records.ts";

// What an add-on finds of another installation, when kkctl has no record of it.

const WORKLOAD_KINDS = ["Deployment", "DaemonSet", "StatefulSet"];

interface Workload {
  readonly spec?: {
    readonly selector?: { readonly matchLabels?: object };
    readonly template?: { readonly spec?: { readonly containers?: readonly { readonly image?: string }[] } };
  };
}

/**
 * Describes the running workloads that the add-on's manifests would replace. It refuses one whose selector differs, as
 * the cluster would do so only after the objects before it had been changed.
 */
export async function workloadsTakenOver(spec: Addon, cluster: ClusterObjects): Promise<string[]> {
  const wanted = spec.manifests
    .flatMap((text) => objectsIn(text, spec.namespace))
    .filter(({ ref }) => ref.apiVersion === "apps/v1" && WORKLOAD_KINDS.includes(ref.kind));
  const taken: string[] = [];
  for (const { ref, text } of wanted) {
    const running = await cluster.get<Workload>(ref);
    if (!running) continue;
    // Another add-on's may be removed first.
    const recorded = (await readRecords(cluster.api)).flatMap(({ objects }) => objects);
    if ((await cluster.without([ref], recorded)).length === 0) continue;
    const what = `${ref.kind}/${ref.name}`;
    const labels = (await parseYaml<Workload>(text))[0]?.spec?.selector?.matchLabels;
    if (labels && !isDeepStrictEqual(labels, running.spec?.selector?.matchLabels ?? {})) {
      throw new KkError({
        code: "change-refused",
        message: `the cluster has ${what} with another selector than the add-on ${spec.name}'s, and that cannot change`,
        remedy: `Take the add-on out of the plan, or first remove that installation from ${ref.namespace}.`,
      });
    }
    taken.push(`${what}, which runs ${imageOf(running)}`);
  }
  return taken;
}

/** Refuses an add-on that cannot use the data of the version that runs. A tag that is no version tells nothing. */
export async function requireUsableData({ name, namespace, version }: Addon, cluster: ClusterObjects): Promise<void> {
  if (!version) return;
  const ref = { apiVersion: "apps/v1", kind: "Deployment", name: version.deployment, namespace };
  const tag = /:(v?\d{1,4}\.\d{1,4}\.\d{1,4})(?:[-@][^/]*)?$/.exec(imageOf(await cluster.get<Workload>(ref)))?.[1];
  if (!tag) return;
  const [planned, running] = [parseVersion(version.planned), parseVersion(tag)];
  if (planned.major === running.major && compareVersions(planned, running) >= 0) return;
  const migration = planned.major > running.major ? " Its makers' upgrade tool can migrate the data first." : "";
  throw new KkError({
    code: "change-refused",
    message: `the add-on ${name} is ${version.planned}, and cannot use the data of ${tag}, which the cluster runs`,
    remedy: `Give the plan the version that runs, or leave the add-on out.${migration}`,
  });
}

function imageOf(workload: Workload | undefined): string {
  return workload?.spec?.template?.spec?.containers?.[0]?.image ?? "";
}
