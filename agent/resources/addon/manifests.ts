import { valuesIn } from "../../../shared/addons/documents.ts";
import { type ManifestObject, objectsIn } from "../../../shared/addons/objects.ts";
import type { ObjectRef } from "../../../shared/addons/reference.ts";
import { KkError, messageOf } from "../../../shared/errors.ts";
import type { Addon } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { createRedactor } from "../../../shared/redact.ts";
import { waitUntil } from "../../kubernetes/wait.ts";
import type { ActContext } from "../resource.ts";
import type { Installed } from "./chart.ts";
import type { ClusterObjects } from "./cluster-objects.ts";
import { whyNotReady } from "./readiness.ts";
import { type AddonRecord, writeRecord } from "./records.ts";

const FIRST_KINDS = ["CustomResourceDefinition", "Namespace"];
/** How long a new CRD, or a webhook that has just been made, may take to serve. */
const SETTLE_SECONDS = 60;

/** Applies the objects on the server's side. `begun` is in the cluster already. */
export async function installManifests(
  spec: Addon,
  begun: AddonRecord,
  cluster: ClusterObjects,
  context: ActContext,
): Promise<Installed> {
  const isFirst = ({ ref }: ManifestObject): number => Number(FIRST_KINDS.includes(ref.kind));
  const wanted = spec.manifests
    .flatMap((text) => objectsIn(text, spec.namespace))
    .sort((a, b) => isFirst(b) - isFirst(a));
  const objects = wanted.map(({ ref }) => ref);
  const found: ObjectRef[] = [];
  for (const ref of await cluster.without(objects, [...begun.objects, ...begun.lasting])) {
    if (await cluster.get(ref)) found.push(ref);
  }
  const all = await cluster.without([...objects, ...begun.objects], []);
  const record = { ...begun, objects: all, borrowed: [...begun.borrowed, ...found] };
  await writeRecord(cluster.api, record);

  for (const object of wanted) await apply(object, Math.min(spec.timeoutSeconds, SETTLE_SECONDS), cluster, context);
  if (spec.wait) {
    const remedy = `See \`kubectl -n ${spec.namespace} get pods,events\`, mend the add-on or raise its timeout.`;
    const wait = { ...context, what: `the add-on ${spec.name}`, remedy, seconds: spec.timeoutSeconds };
    await waitUntil(wait, () => whyNotReady(objects, cluster));
  }
  return { record, objects };
}

function apply(
  { ref, text }: ManifestObject,
  seconds: number,
  cluster: ClusterObjects,
  context: ActContext,
): Promise<void> {
  const what = `${ref.kind}/${ref.name}`;
  const remedy = "Mend the manifest, or put the add-on that it needs before it.";
  const redact = createRedactor(ref.kind === "Secret" ? valuesIn([text]) : []);
  let refusal: string | undefined;
  const attempt = async (): Promise<string | undefined> => {
    const path = await cluster.pathOf(ref);
    if (!path) return `the cluster has no kind ${ref.kind} in ${ref.apiVersion}`;
    try {
      await cluster.api.apply(path, text);
      return undefined;
    } catch (caught) {
      const reason = redact(messageOf(caught));
      if (!/ with 5\d\d: .*webhook|does not answer/.test(reason)) refusal = `${what} was refused: ${reason}`;
      return refusal ? undefined : reason;
    }
  };
  return waitUntil({ ...context, what: `the cluster to take ${what}`, remedy, seconds }, attempt).then(() => {
    if (refusal) throw new KkError({ code: "addon-failed", message: refusal, remedy });
  });
}
