import { COMPONENTS, type Component, KUBEADM_CONFIG, manifestOf, RECORDS } from "../../../shared/kubeadm.ts";
import { flushDisks } from "../../host/flush.ts";
import type { FileWriter, Host } from "../../host/host.ts";

const PATH = `${RECORDS}/applied.json`;

export type Manifests = Partial<Record<Component, string>>;

/** The configuration that this control plane runs, and the manifests that kubeadm made of it. */
export interface Applied {
  readonly config: string;
  readonly manifests: Manifests;
}

export async function readApplied(host: Host): Promise<Applied | undefined> {
  const text = await host.readText(PATH);
  return text === undefined ? undefined : (JSON.parse(text) as Applied);
}

export async function readManifests(host: Host): Promise<Manifests> {
  const entries = await Promise.all(COMPONENTS.map(async (name) => [name, await host.readText(manifestOf(name))]));
  return Object.fromEntries(entries) as Manifests;
}

export async function recordApplied(config: string, host: Host, files: FileWriter): Promise<void> {
  // kubeadm syncs nothing, and this record must not outlive its files.
  await flushDisks(host);
  const applied: Applied = { config, manifests: await readManifests(host) };
  await files.write(KUBEADM_CONFIG, config, { mode: 0o600 });
  await files.write(PATH, JSON.stringify({ format: 1, ...applied }), { mode: 0o600 });
}
