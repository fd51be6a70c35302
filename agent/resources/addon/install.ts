import { isLasting, type ObjectRef } from "../../../shared/addons/reference.ts";
import { digestOf } from "../../../shared/blobs/digest.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Addon } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { KubeApi } from "../../kubernetes/api.ts";
import { unlessApiIsDown } from "../kubernetes/api-guard.ts";
import type { ActContext, Difference, ReadContext } from "../resource.ts";
import { installChart } from "./chart.ts";
import { ClusterObjects, describeRefs, namespaceRef } from "./cluster-objects.ts";
import { requireHelm } from "./helm.ts";
import { installManifests } from "./manifests.ts";
import { isTransient } from "./readiness.ts";
import { type AddonRecord, readRecord, readRecords, writeRecord } from "./records.ts";
import { isPending, latestRelease } from "./releases.ts";
import { deleteUnshared, uninstall } from "./removal.ts";

export function guard(spec: Addon, context: ReadContext): Promise<Difference | undefined> {
  return unlessApiIsDown(`the add-on ${spec.name}`, context, () => differenceOf(spec, context));
}

async function differenceOf(spec: Addon, context: ReadContext): Promise<Difference | undefined> {
  const cluster = new ClusterObjects(await KubeApi.open(context, spec.kubeconfig));
  const record = await readRecord(cluster.api, spec.name);
  const release = spec.chart && (await latestRelease(cluster.api, spec));
  const [addon, label] = [`the add-on ${spec.name}`, labelOf(spec)];
  const interrupted = record && !record.finished && !isMoved(record, spec);
  if (isPending(release) && !interrupted) {
    throw new KkError({
      code: "change-refused",
      message: `the Helm release ${spec.name} is ${release?.status}, and kkctl did not start that`,
      remedy: `Let it end, or run \`helm -n ${spec.namespace} rollback ${spec.name}\`. Then apply again.`,
    });
  }
  if (!record) return { summary: `${release ? "take over the Helm release as" : "install"} ${addon} (${label})` };
  if (isMoved(record, spec)) {
    if (record.kind === "chart") await requireHelm(spec.helm, context);
    return { summary: `remove ${addon} from ${record.namespace}, and install it in ${spec.namespace} (${label})` };
  }
  const { finished } = record;
  if (!finished) return { summary: `finish installing ${addon} (${label})` };

  const changed = Object.entries(partsOf(spec)).filter(([part, digest]) => finished.parts[part] !== digest);
  const what =
    finished.label === label ? `other ${changed.map(([part]) => part).join(", ")}` : `${finished.label} to ${label}`;
  if (changed.length > 0) return { summary: `upgrade ${addon}: ${what}` };
  if (spec.chart && (release?.revision !== finished.revision || release?.status !== "deployed")) {
    return { summary: `restore ${addon}: its Helm release was ${release ? "changed" : "removed"} by hand` };
  }
  const missing: ObjectRef[] = [];
  for (const ref of record.objects) if (!isTransient(ref) && !(await cluster.get(ref))) missing.push(ref);
  return missing.length > 0 ? { summary: `restore ${addon}: it lacks ${describeRefs(missing)}` } : undefined;
}

export async function run(spec: Addon, context: ActContext): Promise<void> {
  const cluster = new ClusterObjects(await KubeApi.open(context, spec.kubeconfig));
  const others = (await readRecords(cluster.api)).filter(({ name }) => name !== spec.name);
  const begun = await begin(spec, others, cluster, context);
  const { record, objects, revision } = spec.chart
    ? await installChart(spec, spec.chart, begun, cluster, context)
    : await installManifests(spec, begun, cluster, context);

  const dropped = await cluster.without(record.objects, objects);
  await deleteUnshared(dropped, record, others, cluster);
  await writeRecord(cluster.api, {
    ...record,
    objects,
    lasting: await cluster.without([...record.lasting, ...dropped.filter(leavesData)], objects),
    finished: { label: labelOf(spec), parts: partsOf(spec), revision },
  });
}

/** Records the intent, and then makes the namespace. */
async function begin(
  spec: Addon,
  others: readonly AddonRecord[],
  cluster: ClusterObjects,
  context: ActContext,
): Promise<AddonRecord> {
  const { name, namespace, isNetwork } = spec;
  let earlier = await readRecord(cluster.api, name);
  if (earlier && isMoved(earlier, spec)) {
    const { objects, lasting, ...rest } = await uninstall(earlier, spec, others, cluster, context);
    earlier = { ...rest, objects: [], lasting: [...lasting, ...objects.filter(leavesData)] };
  }
  const home = namespaceRef(namespace);
  const isNew = !(await cluster.get(home));
  const { objects = [], borrowed = [], lasting = [] } = earlier ?? {};
  const record = {
    name,
    namespace,
    isNetwork,
    kind: kindOf(spec),
    objects,
    borrowed,
    lasting: [...lasting, ...(isNew ? [home] : [])],
  };
  await writeRecord(cluster.api, record);
  if (isNew) await cluster.api.create("/api/v1/namespaces", { metadata: namespaceMetadata(spec) });
  return record;
}

// The marks let Helm adopt the namespace, if the chart has it too.
function namespaceMetadata({ name, namespace, chart, isNetwork }: Addon): object {
  const labels = {
    ...(chart && { "app.kubernetes.io/managed-by": "Helm" }),
    ...(isNetwork && { "pod-security.kubernetes.io/enforce": "privileged" }),
  };
  const annotations = chart && { "meta.helm.sh/release-name": name, "meta.helm.sh/release-namespace": namespace };
  return { name: namespace, labels, annotations };
}

function leavesData(ref: ObjectRef): boolean {
  return isLasting(ref) || ref.claims !== undefined;
}

function kindOf({ chart }: Addon): AddonRecord["kind"] {
  return chart ? "chart" : "manifests";
}

function isMoved(record: AddonRecord, spec: Addon): boolean {
  return record.namespace !== spec.namespace || record.kind !== kindOf(spec);
}

function labelOf({ chart }: Addon): string {
  return chart?.label ?? "manifests";
}

function partsOf({ chart, manifests }: Addon): Record<string, string> {
  if (!chart) return { objects: digestOf(JSON.stringify(manifests)) };
  return {
    "chart files": chart.archive?.digest ?? "",
    values: digestOf(JSON.stringify(chart.values)),
    images: digestOf(JSON.stringify(Object.entries(chart.imageNames).sort())),
  };
}
