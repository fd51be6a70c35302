import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { helmArtifact } from "../../compile/addons/helm.ts";
import type { PlannedAddon } from "../../compile/core/addon.ts";
import type { Artifact } from "../../compile/core/artifact.ts";
import type { Plan } from "../../compile/core/plan.ts";
import { kubernetesOf } from "../../plan/model/cluster.ts";
import { secretsOf } from "../../plan/secrets.ts";
import { documentsIn, valuesIn } from "../../shared/addons/documents.ts";
import { type FoundImage, imagesOf } from "../../shared/addons/images.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError } from "../../shared/errors.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { createRedactor } from "../../shared/redact.ts";
import { tarMember } from "../../shared/tar-member.ts";
import { archOf } from "../../shared/values/arch.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { runSandboxed } from "../sandbox.ts";
import { type FetchContext, keep } from "./fetch.ts";

const TIMEOUT_MS = 5 * 60_000;
const CHART = "chart.tgz";

export interface RenderContext extends FetchContext {
  /** Puts an artifact in the store and gives its digest. */
  obtain(artifact: Artifact): Promise<string>;
}

export interface Rendering {
  readonly images: readonly FoundImage[];
  readonly crds: readonly string[];
}

/** The Helm that runs on this machine. */
export function localHelmArtifact({ spec }: Plan): Artifact {
  return helmArtifact(spec, `${process.platform}-${archOf(process.arch) ?? process.arch}`);
}

/**
 * Renders a chart with no cluster, and gives the names of its images and CRDs. Only those are cached, since the rest
 * may hold secrets.
 */
export async function render(
  { name, namespace, chart }: PlannedAddon,
  digest: string,
  values: readonly string[],
  context: RenderContext,
): Promise<Rendering> {
  const { plan, store } = context;
  const args = [
    ...["template", name, `./${CHART}`, `--namespace=${namespace}`, "--skip-tests", "--include-crds"],
    `--kube-version=${formatVersion(kubernetesOf(plan).version)}`,
    ...(chart?.apiVersions ?? []).map((version) => `--api-versions=${version}`),
  ];
  const memo = new DigestMemo(join(store.folder, "renderings"));
  const key = JSON.stringify([PRODUCT_VERSION, localHelmArtifact(plan).key, digest, args, values]);
  const known = await memo.get(key);
  if (known && (await store.missing([known])).length === 0) {
    return JSON.parse(await readFile(store.path(known), "utf8")) as Rendering;
  }
  const documents = documentsIn(await helm(args, digest, values, context));
  const crds = documents
    .filter((document) => document.get("kind") === "CustomResourceDefinition")
    .map((document) => String(document.getIn(["metadata", "name"])));
  const rendering = { images: documents.flatMap(imagesOf), crds };
  await memo.set(key, await keep(Buffer.from(JSON.stringify(rendering)), context));
  return rendering;
}

async function helm(
  args: readonly string[],
  chart: string,
  values: readonly string[],
  { plan, store, obtain, signal }: RenderContext,
): Promise<string> {
  const archive = await obtain(localHelmArtifact(plan));
  const valuesFiles = Object.fromEntries(values.map((text, index) => [`values-${index}.yaml`, text]));
  const { stdout, failure } = await runSandboxed({
    name: "helm",
    program: tarMember(store.read(archive), /^[^/]+\/helm$/),
    files: { [CHART]: [await readFile(store.path(chart))], ...valuesFiles },
    args: [...args, ...Object.keys(valuesFiles).map((file) => `--values=${file}`)],
    scratch: join(store.folder, "helm"),
    timeoutMs: TIMEOUT_MS,
    signal,
  });
  if (failure === undefined) return stdout;
  const redact = createRedactor([...secretsOf(plan), ...valuesIn(values)]);
  const reason = failure.replace(/\s*Use --debug flag.*/s, "");
  const remedy =
    "Mend the chart or its values. If it asks for an API of the cluster, list that under chart.apiVersions.";
  throw new KkError({ code: "addon-invalid", message: `the chart does not render: ${redact(reason)}`, remedy });
}
