import { randomUUID } from "node:crypto";
import { mkdir, mkdtemp, readFile, rename, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { execa } from "execa";
import { documentsIn, valuesIn } from "../../shared/addons/documents.ts";
import { type FoundImage, imagesOf } from "../../shared/addons/images.ts";
import { hexOf } from "../../shared/blobs/digest.ts";
import { DigestMemo } from "../../shared/blobs/memo.ts";
import { KkError } from "../../shared/errors.ts";
import { PRODUCT_VERSION } from "../../shared/product.ts";
import { createRedactor } from "../../shared/redact.ts";
import { tarMember } from "../../shared/tar-member.ts";
import { archOf } from "../../shared/values/arch.ts";
import { formatVersion } from "../../shared/values/version.ts";
import { helmArtifact } from "../compile/addons/helm.ts";
import type { PlannedAddon } from "../compile/addons/planned.ts";
import type { Artifact } from "../compile/artifact.ts";
import { kubernetesOf } from "../compile/kubernetes/spec.ts";
import { secretsOf } from "../plan/index.ts";
import type { Plan } from "../plan/plan.ts";
import { type FetchContext, keep } from "./fetch.ts";

const TIMEOUT_MS = 5 * 60_000;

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

/** Renders a chart with no cluster. Only names are remembered, since the rest may hold secrets. */
export async function render(
  { name, namespace, chart }: PlannedAddon,
  digest: string,
  values: readonly string[],
  context: RenderContext,
): Promise<Rendering> {
  const { plan, store } = context;
  const args = [
    ...["template", name, store.path(digest), `--namespace=${namespace}`, "--skip-tests", "--include-crds"],
    `--kube-version=${formatVersion(kubernetesOf(plan).version)}`,
    ...(chart?.apiVersions ?? []).map((version) => `--api-versions=${version}`),
  ];
  const memo = new DigestMemo(join(store.folder, "renderings"));
  const key = JSON.stringify([PRODUCT_VERSION, localHelmArtifact(plan).key, args, values]);
  const known = await memo.get(key);
  if (known && (await store.missing([known])).length === 0) {
    return JSON.parse(await readFile(store.path(known), "utf8")) as Rendering;
  }
  const documents = documentsIn(await helm(args, values, context));
  const crds = documents
    .filter((document) => document.get("kind") === "CustomResourceDefinition")
    .map((document) => String(document.getIn(["metadata", "name"])));
  const rendering = { images: documents.flatMap(imagesOf), crds };
  await memo.set(key, await keep(Buffer.from(JSON.stringify(rendering)), context));
  return rendering;
}

async function helm(args: readonly string[], values: readonly string[], context: RenderContext): Promise<string> {
  const program = await unpackHelm(context);
  const work = await mkdtemp(join(tmpdir(), "kkctl-helm-"));
  try {
    const files = values.map((text, index) => ({ text, path: join(work, `values-${index}.yaml`) }));
    await Promise.all(files.map(({ path, text }) => writeFile(path, text, { mode: 0o600 })));
    const { failed, stdout, stderr, shortMessage } = await execa(
      program,
      [...args, ...files.map(({ path }) => `--values=${path}`)],
      // Its own home keeps it from this user's kubeconfig and plugins.
      { env: { HOME: work }, extendEnv: false, reject: false, timeout: TIMEOUT_MS, cancelSignal: context.signal },
    );
    context.signal.throwIfAborted();
    if (!failed) return stdout;
    const redact = createRedactor([...secretsOf(context.plan), ...valuesIn(values)]);
    const reason = stderr.replace(/\s*Use --debug flag.*/s, "").trim() || (shortMessage ?? "");
    const remedy =
      "Mend the chart or its values. If it asks for an API of the cluster, list that under chart.apiVersions.";
    throw new KkError({ code: "addon-invalid", message: `the chart does not render: ${redact(reason)}`, remedy });
  } finally {
    await rm(work, { recursive: true, force: true });
  }
}

async function unpackHelm({ plan, store, obtain }: RenderContext): Promise<string> {
  const digest = await obtain(localHelmArtifact(plan));
  const folder = join(store.folder, "helm");
  const program = join(folder, hexOf(digest));
  if (await stat(program).catch(() => undefined)) return program;
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const partial = join(folder, `${randomUUID()}.new`);
  try {
    await writeFile(partial, tarMember(store.read(digest), /^[^/]+\/helm$/), { mode: 0o700, flush: true });
    await rename(partial, program);
  } finally {
    await rm(partial, { force: true });
  }
  return program;
}
