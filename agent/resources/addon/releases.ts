import { gunzipSync, gzipSync } from "node:zlib";
import { withLastingKept } from "../../../shared/addons/objects.ts";
import type { KubeApi } from "../../kubernetes/api.ts";

export interface ReleaseName {
  readonly name: string;
  readonly namespace: string;
}

/** One revision, as Helm keeps it in a Secret. */
export interface Release {
  readonly revision: number;
  readonly status: string;
  readonly path: string;
  readonly encoded: string;
}

interface Content {
  readonly info: object;
  readonly manifest?: string;
}

interface ReleaseSecret {
  readonly metadata: { name: string; labels: { version: string; status: string } };
  readonly data: { release: string };
}

export async function latestRelease(api: KubeApi, { name, namespace }: ReleaseName): Promise<Release | undefined> {
  const secrets = `/api/v1/namespaces/${namespace}/secrets`;
  const found = await api.list<ReleaseSecret>(secrets, { labelSelector: `owner=helm,name=${name},status!=superseded` });
  return found
    .map(({ metadata, data }) => ({
      revision: Number(metadata.labels.version),
      status: metadata.labels.status,
      path: `${secrets}/${metadata.name}`,
      encoded: data.release,
    }))
    .sort((a, b) => b.revision - a.revision)[0];
}

export function isPending(release: Release | undefined): boolean {
  return release?.status.startsWith("pending") ?? false;
}

export function manifestOf(release: Release): string {
  return contentOf(release).manifest ?? "";
}

/** What Helm does itself when it is interrupted. Unlike a rollback or an uninstall, it disturbs no workload. */
export function markFailed(api: KubeApi, release: Release): Promise<void> {
  const content = contentOf(release);
  const info = { ...content.info, status: "failed", description: "Interrupted" };
  return api.patch(release.path, { metadata: { labels: { status: "failed" } }, data: encode({ ...content, info }) });
}

/** A revision that was made by hand lacks the marks that keep an uninstall from deleting data. */
export async function protectLasting(api: KubeApi, release: Release): Promise<void> {
  const content = contentOf(release);
  const manifest = withLastingKept(content.manifest ?? "");
  if (manifest !== content.manifest) await api.patch(release.path, { data: encode({ ...content, manifest }) });
}

function encode(content: Content): ReleaseSecret["data"] {
  return { release: Buffer.from(gzipSync(JSON.stringify(content)).toString("base64")).toString("base64") };
}

// Helm encodes once, and Kubernetes again.
function contentOf({ encoded }: Release): Content {
  return JSON.parse(gunzipSync(Buffer.from(Buffer.from(encoded, "base64").toString(), "base64")).toString()) as Content;
}
