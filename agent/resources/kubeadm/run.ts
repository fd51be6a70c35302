import { formatYaml, parseYaml } from "../../kubernetes/yaml.ts";
import type { ActContext } from "../resource.ts";

const TIMEOUT_MS = 20 * 60_000;
// In memory only, as it may hold a token or a key.
const CONFIG = "/run/kkctl/kubeadm.yaml";

export type KubeadmDocument = { kind: string } & Record<string, unknown>;

export async function kubeadm(args: readonly string[], { host, signal, log }: ActContext): Promise<void> {
  await host.run(["kubeadm", ...args], { signal, timeoutMs: TIMEOUT_MS, onLine: log });
}

export async function kubeadmWith(config: string, args: readonly string[], context: ActContext): Promise<void> {
  await context.host.write(CONFIG, config, { mode: 0o600 });
  try {
    await kubeadm([...args, "--config", CONFIG], context);
  } finally {
    await context.host.remove(CONFIG);
  }
}

export async function documentOf<Shape = KubeadmDocument>(config: string, kind: string): Promise<Shape | undefined> {
  return (await parseYaml<KubeadmDocument>(config)).find((document) => document.kind === kind) as Shape | undefined;
}

/** The configuration with some top-level fields of one document replaced. */
export async function withFields(config: string, kind: string, fields: object): Promise<string> {
  const documents = await parseYaml<KubeadmDocument>(config);
  return formatYaml(...documents.map((document) => (document.kind === kind ? { ...document, ...fields } : document)));
}

/** Before 1.31, kubeadm's own checks cannot run without crictl. kkctl's preflight and image pulls stand in for them. */
export async function phasesToSkip(config: string, { host }: ActContext): Promise<string[]> {
  const needsCrictl = config.includes("kubeadm.k8s.io/v1beta3");
  return needsCrictl && !(await host.which("crictl")) ? ["--skip-phases=preflight"] : [];
}
