import { valuesIn } from "../../../shared/addons/documents.ts";
import { objectsIn } from "../../../shared/addons/objects.ts";
import type { ObjectRef } from "../../../shared/addons/reference.ts";
import { KkError, toKkError } from "../../../shared/errors.ts";
import type { Addon, AddonChart } from "../../../shared/gen/kkctl/v1/addon_steps_pb.ts";
import { waitUntil } from "../../system/wait.ts";
import type { ActContext } from "../resource.ts";
import { type ClusterObjects, type Workload, whyNotReady } from "./cluster-objects.ts";
import { Helm, isPending, latestRelease, markFailed, type Release, releaseManifest } from "./helm.ts";
import { IMAGE_NAMES_VARIABLE, NETWORK_VARIABLE } from "./post-render.ts";
import { type AddonRecord, writeRecord } from "./records.ts";

const CRD_SECONDS = 60;

/** The outcome of installing an add-on. */
export interface Installed {
  /** The record, with every object that the add-on may have had. */
  readonly record: AddonRecord;
  /** The objects that the add-on has now. */
  readonly objects: readonly ObjectRef[];
  readonly revision?: number;
}

/** Installs or upgrades a chart. The record `begun` is in the cluster already. */
export function installChart(
  spec: Addon,
  chart: AddonChart,
  begun: AddonRecord,
  cluster: ClusterObjects,
  context: ActContext,
): Promise<Installed> {
  const { api } = cluster;
  const objectsOf = (release: Release | undefined): ObjectRef[] =>
    objectsIn(release ? releaseManifest(release) : "", spec.namespace).map(({ ref }) => ref);

  return Helm.use(spec.helm, { ...spec, secrets: valuesIn(chart.values) }, context, async (helm) => {
    const archive = await helm.file("chart.tgz", chart.archive ? context.openBlob(chart.archive) : "");
    const earlier = await latestRelease(api, spec);
    const newCrds: ObjectRef[] = [];
    for (const name of chart.crds) {
      const crd = { apiVersion: "apiextensions.k8s.io/v1", kind: "CustomResourceDefinition", name, namespace: "" };
      if (!(await cluster.get(crd))) newCrds.push(crd);
    }
    // Helm forgets the objects of a revision that did not finish.
    const record = {
      ...begun,
      objects: await cluster.without([...objectsOf(earlier), ...begun.objects], []),
      lasting: await cluster.without([...begun.lasting, ...newCrds], []),
    };
    await writeRecord(api, record);
    if (earlier && isPending(earlier)) {
      context.log(`revision ${earlier.revision} was interrupted, and is now marked as failed`);
      await markFailed(api, earlier);
    }
    if (earlier?.status === "uninstalling") {
      await helm.run(["uninstall", spec.name, ...(chart.hasDestructiveHooks ? ["--no-hooks"] : [])]);
    }

    try {
      await upgrade(helm, spec, chart, archive).catch(async (caught: unknown) => {
        // Unless it is to wait for everything, Helm 4 uses the CRDs that it has just made before they are served.
        if (spec.wait || (await latestRelease(api, spec))) throw caught;
        if (!(await awaitCrds(newCrds, cluster, context))) throw caught;
        await upgrade(helm, spec, chart, archive);
      });
    } catch (caught) {
      context.signal.throwIfAborted();
      const failed = await latestRelease(api, spec).catch(() => earlier);
      const objects = failed?.revision === earlier?.revision ? [] : objectsOf(failed);
      const waiting = await whyNotReady(objects, cluster).catch(() => undefined);
      if (!waiting) throw caught;
      const problems = toKkError(caught).problems.map((found) => ({
        ...found,
        message: `${found.message}; ${waiting}`,
      }));
      throw new KkError(problems);
    }
    const release = await latestRelease(api, spec);
    return { record, objects: objectsOf(release), revision: release?.revision };
  });
}

/** Waits until those of the CRDs that exist are served. It gives false if none exists. */
async function awaitCrds(crds: readonly ObjectRef[], cluster: ClusterObjects, context: ActContext): Promise<boolean> {
  const made: ObjectRef[] = [];
  for (const crd of crds) if (await cluster.get(crd)) made.push(crd);
  const wait = { what: "the chart's CRDs", remedy: "See `kubectl describe crds`.", seconds: CRD_SECONDS };
  await waitUntil({ ...context, ...wait }, async () => {
    for (const crd of made) {
      const conditions = (await cluster.get<Workload>(crd))?.status?.conditions ?? [];
      if (!conditions.some(({ type, status }) => type === "Established" && status === "True")) {
        return `${crd.name} is not established`;
      }
    }
    return undefined;
  });
  return made.length > 0;
}

async function upgrade(helm: Helm, spec: Addon, chart: AddonChart, archive: string): Promise<void> {
  const values = await Promise.all(chart.values.map((text, index) => helm.file(`values-${index}.yaml`, text)));
  const args = [
    ...["upgrade", "--install", spec.name, archive, "--reset-values", "--history-max=10"],
    ...values.map((path) => `--values=${path}`),
    ...(await helm.applyFlags()),
    `--timeout=${spec.timeoutSeconds}s`,
    ...(spec.wait ? [helm.waitFlag, "--wait-for-jobs"] : []),
  ];
  await helm.run(args, {
    [IMAGE_NAMES_VARIABLE]: chart.renamesImages ? JSON.stringify(chart.imageNames) : "",
    [NETWORK_VARIABLE]: spec.isNetwork ? "true" : "",
  });
}
