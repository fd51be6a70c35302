import { createHash, randomBytes } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { basename, join } from "node:path";
import { buffer } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { execa } from "execa";
import { pack } from "tar-stream";
import { cached } from "../lab/cache/store.ts";
import { downloadsFolder, registryPath, VERSIONS } from "../lab/index.ts";
import { type Descriptor, type StoredImage, storeBlob, storeDocument } from "../lab/oci.ts";
import { put, run } from "../lab/shell.ts";
import { type KkctlOptions, runKkctl } from "./kkctl.ts";
import { tempDir } from "./temp-dir.ts";

const OCI = "application/vnd.oci.image";
const sha256 = (bytes: Uint8Array | string) => `sha256:${createHash("sha256").update(bytes).digest("hex")}`;

/** Builds images for `registry.addImage`. They share one base layer for each architecture. */
export function imageBuilder() {
  const folder = tempDir("images");
  const layer = async (name: string, content: Buffer | string) => {
    const archive = pack();
    archive.entry({ name, mtime: new Date(0) }, content);
    archive.finalize();
    const tar = await buffer(archive);
    return { ...(await storeBlob(folder, `${OCI}.layer.v1.tar+gzip`, gzipSync(tar))), diff: sha256(tar) };
  };
  const manifest = async (
    platform: Descriptor["platform"],
    layers: (Descriptor & { diff?: string })[],
  ): Promise<StoredImage> => {
    const rootfs = { type: "layers", diff_ids: layers.map(({ diff, digest }) => diff ?? digest) };
    const config = await storeBlob(
      folder,
      `${OCI}.config.v1+json`,
      Buffer.from(JSON.stringify({ ...platform, rootfs })),
    );
    const blobs = layers.map(({ diff: _, ...descriptor }) => descriptor);
    const stored = await storeDocument(folder, `${OCI}.manifest.v1+json`, { config, layers: blobs });
    return { manifests: [{ ...stored, platform }], blobs: [config, ...blobs] };
  };
  const attestation = async ({ manifests: [subject] }: StoredImage): Promise<StoredImage> => {
    const statement = await storeBlob(folder, "application/vnd.in-toto+json", Buffer.from(JSON.stringify({ subject })));
    const { manifests, blobs } = await manifest({ os: "unknown", architecture: "unknown" }, [statement]);
    const annotations = {
      "vnd.docker.reference.type": "attestation-manifest",
      "vnd.docker.reference.digest": subject!.digest,
    };
    return { manifests: [{ ...manifests[0]!, annotations }], blobs };
  };

  return async ({ arches = ["amd64", "arm64"], attested = false, bytes = 20_000, index = true } = {}) => {
    const parts: StoredImage[] = [];
    for (const architecture of arches) {
      const layers = [await layer("base", architecture), await layer("own", randomBytes(bytes))];
      parts.push(await manifest({ os: "linux", architecture }, layers));
    }
    if (attested) parts.push(...(await Promise.all(parts.map(attestation))));
    const manifests = parts.flatMap((part) => part.manifests);
    const root = index ? [await storeDocument(folder, `${OCI}.index.v1+json`, { manifests })] : [];
    const all = [...root, ...manifests];
    return { folder, source: "", digest: all[0]!.digest, manifests: all, blobs: parts.flatMap((part) => part.blobs) };
  };
}

/** A plan with no nodes, as JSON. */
export async function imagePlan(spec: object): Promise<string> {
  const path = join(tempDir("plan"), "plan.yaml");
  await writeFile(path, JSON.stringify({ metadata: { name: "site" }, spec }, undefined, 1));
  return path;
}

/** Runs kkctl with JSON output, apart from the user's own Docker logins. It throws unless it exits with `status`. */
export async function kkctlJson(args: string[], { status = 0, ...options }: KkctlOptions & { status?: number } = {}) {
  const env = { DOCKER_CONFIG: "/nonexistent", ...options.env };
  const { exitCode, stdout, stderr } = await runKkctl([...args, "-o", "json"], { ...options, env });
  if (exitCode !== status)
    throw new Error(`kkctl ${args[0]} exited ${exitCode}, not ${status}:\n${stderr.slice(-5000)}`);
  return { ...JSON.parse(stdout), stderr };
}

/** The digest of a manifest as skopeo reads it. */
export async function skopeoDigest(image: string, ...flags: string[]): Promise<string> {
  const args = ["--insecure-policy", "inspect", "--raw", "--tls-verify=false", ...flags, image];
  return sha256((await execa("skopeo", args, { encoding: "buffer", stripFinalNewline: false })).stdout);
}

export const REGISTRY_VERSION = "v2.8.2";

/** The lab's downloads, and Debian's build of CNCF distribution where its release would be. */
export async function downloadsWithRegistry(kubernetes = [VERSIONS.kubernetes]): Promise<string> {
  const [base, program] = await Promise.all([downloadsFolder(kubernetes), registryPath()]);
  return cached("downloads-with-registry", [basename(base), program], async (dir) => {
    await run(["cp", "--archive", "--link", "--no-target-directory", base, dir]);
    const release = `github.com/distribution/distribution/releases/download/${REGISTRY_VERSION}`;
    const archive = join(dir, release, `registry_${REGISTRY_VERSION.slice(1)}_linux_amd64.tar.gz`);
    await put(archive, "");
    const flags = ["--create", "--use-compress-program=gzip -1", "--transform=s/docker-//"];
    await run(["tar", ...flags, "--file", archive, "--directory", join(program, ".."), basename(program)]);
    await put(`${archive}.sha256`, (await run(["sha256sum", archive])).slice(0, 64));
  });
}
