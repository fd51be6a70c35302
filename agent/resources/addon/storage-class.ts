import { randomBytes } from "node:crypto";
import {
  CONTROL_PLANE_TOLERATIONS,
  DEFAULT_CLASS_ANNOTATION,
  OPENEBS_SETTINGS,
  OWN_CLASS_LABEL,
} from "../../../shared/addons/storage.ts";
import { KkError } from "../../../shared/errors.ts";
import type { Addon, AddonStorageClass } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import type { KubeApi } from "../../system/kubernetes/api.ts";
import { parseYaml } from "../../system/kubernetes/formats.ts";
import { type Metadata, type Pod, SYSTEM } from "../../system/kubernetes/objects.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext } from "../resource.ts";
import type { AddonRecord } from "./records.ts";

const CHECK_NAME = "kkctl-storage-check";
const CLAIMS = `${SYSTEM}/persistentvolumeclaims`;
/** Kubernetes still honours the older annotation, which is the one that KubeKey 3 sets. */
const DEFAULT_MARKS = [DEFAULT_CLASS_ANNOTATION, "storageclass.beta.kubernetes.io/is-default-class"];

interface StorageClass {
  readonly metadata: Metadata;
  readonly provisioner: string;
}

interface Setting {
  readonly name: string;
  readonly value?: string;
}

interface Deployment {
  readonly spec: { template: { spec: { containers: { env?: Setting[] }[] } } };
}

/**
 * Whether the cluster has the add-on's class from someone else, and as planned, so that there is nothing to install.
 * It refuses a class that cannot stand beside those that are there.
 */
export async function hasOwnClass(
  { storageClass: wanted }: Pick<Addon, "storageClass">,
  record: AddonRecord | undefined,
  api: KubeApi,
): Promise<boolean> {
  if (!wanted) return false;
  const all = await api.list<StorageClass>("/apis/storage.k8s.io/v1/storageclasses");
  const foreign = all.filter(({ metadata }) => !metadata.labels?.[OWN_CLASS_LABEL]);
  const namesake = foreign.find(({ metadata }) => metadata.name === wanted.name);
  if (namesake) {
    await requireAsPlanned(namesake, wanted, record, api);
    return true;
  }
  const rival = record ? undefined : foreign.find(({ provisioner }) => provisioner === wanted.provisioner);
  if (rival) {
    const { name } = rival.metadata;
    throw refusal(
      `the cluster's class ${name} has the provisioner ${wanted.provisioner}, and a second one would compete with it`,
      `Set \`className: ${name}\` to use that class as it is. If its provisioner is gone, delete the class.`,
    );
  }
  const isDefaultAlready = all.some((found) => found.metadata.name === wanted.name && isDefault(found));
  const other = wanted.isDefault && !isDefaultAlready ? foreign.find(isDefault) : undefined;
  if (!other) return false;
  const unmarking = DEFAULT_MARKS.map((mark) => `${mark}-`).join(" ");
  throw refusal(
    `${wanted.name} would be a second default storage class, beside ${other.metadata.name}`,
    `Set \`default: false\`, or run \`kubectl annotate storageclass ${other.metadata.name} ${unmarking}\`.`,
  );
}

async function requireAsPlanned(
  found: StorageClass,
  wanted: AddonStorageClass,
  record: AddonRecord | undefined,
  api: KubeApi,
): Promise<void> {
  const subject = `the cluster has a storage class ${wanted.name} that kkctl did not make`;
  if (record || found.provisioner !== wanted.provisioner) {
    const remedy = "Choose another `className`, or delete that class. Its volumes stay as they are.";
    throw refusal(`${subject}, with the provisioner ${found.provisioner}`, remedy);
  }
  const remedy = "Give the plan what the cluster has, or make the change by hand first.";
  if (isDefault(found) !== wanted.isDefault) {
    throw refusal(`${subject}, and it is ${isDefault(found) ? "" : "not "}the default`, remedy);
  }
  const location = await locationOf(found, api);
  if (location !== undefined && location.replace(/(?<=[^:])\/+$/, "") !== wanted.location) {
    throw refusal(`${subject}, and its volumes are in ${location}, not ${wanted.location}`, remedy);
  }
}

/** Where a class makes its volumes. OpenEBS has that in the class, and the NFS provisioner in its own variables. */
async function locationOf({ metadata, provisioner }: StorageClass, api: KubeApi): Promise<string | undefined> {
  const settingOf = (settings: readonly Setting[] | null | undefined, wanted: string): string | undefined =>
    settings?.find(({ name }) => name === wanted)?.value;
  const annotated = metadata.annotations?.[OPENEBS_SETTINGS];
  if (annotated) return settingOf((await parseYaml<Setting[] | null>(annotated))[0], "BasePath");
  const env = (await api.list<Deployment>("/apis/apps/v1/deployments"))
    .flatMap(({ spec }) => spec.template.spec.containers.map((container) => container.env))
    .find((found) => settingOf(found, "PROVISIONER_NAME") === provisioner);
  return env && `${settingOf(env, "NFS_SERVER")}:${settingOf(env, "NFS_PATH")}`;
}

function isDefault({ metadata }: StorageClass): boolean {
  return DEFAULT_MARKS.some((mark) => metadata.annotations?.[mark] === "true");
}

function refusal(message: string, remedy: string): KkError {
  return new KkError({ code: "change-refused", message, remedy });
}

/** Claims a volume of the class, waits until a pod has mounted it, and gives it back. */
export async function proveClass(
  { name: className, idleImage }: AddonStorageClass,
  seconds: number,
  api: KubeApi,
  context: ActContext,
): Promise<void> {
  const metadata = { name: `${CHECK_NAME}-${randomBytes(4).toString("hex")}`, labels: { [CHECK_NAME]: "true" } };
  const claim = {
    storageClassName: className,
    accessModes: ["ReadWriteOnce"],
    resources: { requests: { storage: "1Mi" } },
  };
  const pod = {
    dnsPolicy: "Default",
    tolerations: CONTROL_PLANE_TOLERATIONS,
    terminationGracePeriodSeconds: 0,
    automountServiceAccountToken: false,
    containers: [{ name: "idle", image: idleImage, volumeMounts: [{ name: "claimed", mountPath: "/claimed" }] }],
    volumes: [{ name: "claimed", persistentVolumeClaim: { claimName: metadata.name } }],
  };
  // By label, so that what an interrupted check has left goes too.
  const clear = async (): Promise<void> => {
    for (const collection of [`${SYSTEM}/pods`, CLAIMS]) await api.delete(`${collection}?labelSelector=${CHECK_NAME}`);
  };
  const remedy = "Mend what it reports, then apply again. `kubectl -n kube-system get events` has more.";
  try {
    await api.create(CLAIMS, { metadata, spec: claim });
    await api.create(`${SYSTEM}/pods`, { metadata, spec: pod });
    await waitUntil({ ...context, what: `a volume of the class ${className}`, remedy, seconds }, async () => {
      if ((await api.get<Pod>(`${SYSTEM}/pods/${metadata.name}`))?.status?.phase === "Running") return undefined;
      return (await lastWarning(api, metadata.name)) ?? "no pod has mounted it yet";
    });
  } finally {
    if (!context.signal.aborted) await clear();
  }
}

/** The newest warning about an object of this name in kube-system. The scheduler's may be only of a passing wait. */
export async function lastWarning(api: KubeApi, name: string): Promise<string | undefined> {
  type Event = { message: string; reason: string };
  const events = await api.list<Event>(`${SYSTEM}/events`, {
    fieldSelector: `involvedObject.name=${name},type=Warning`,
  });
  const telling = events.findLast(({ reason }) => reason !== "FailedScheduling");
  return (telling ?? events.at(-1))?.message;
}
