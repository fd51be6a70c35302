import { parse } from "yaml";
import type * as z from "zod";
import type { KubernetesSpec } from "../../../plan/schema/kubernetes.ts";
import { objectsIn } from "../../../shared/addons/objects.ts";
import { InvalidValue } from "../../../shared/values/invalid-value.ts";

export type Network = KubernetesSpec["network"];

/** A network plugin, as its makers' plain manifest installs it. `tag` is the version with a `v`. */
export interface PluginManifest {
  readonly namespace: string;
  readonly oldestVersion: string;
  readonly firstUnfitVersion?: string;
  /** What `network.values` may hold. */
  readonly values: z.ZodObject;
  /** The keys of `values` that cannot change on a running cluster. */
  readonly fixedValues: readonly string[];
  /** Whether it takes an IPv6 range beside the IPv4 range that every manifest needs. */
  readonly allowsDualStack: boolean;
  /** Whether all traffic between nodes' pods goes through the plugin's UDP tunnel. */
  usesTunnel(network: Network): boolean;
  /** What passes between nodes where that is not so. */
  carrier(network: Network): string;
  url(tag: string, network: Network): string;
  /** The images that the manifest names, if they are known without fetching it. */
  images(tag: string, network: Network): string[] | undefined;
  configure(objects: PublishedObjects, tag: string, network: Network, hasInternalAddresses: boolean): void;
}

export interface Container {
  name: string;
  image: string;
  args?: string[];
  env?: { name: string; value?: string; valueFrom?: object }[];
  livenessProbe?: { exec?: { command: string[] } };
  readinessProbe?: { exec?: { command: string[] } };
}

interface KubeObject {
  data?: Record<string, string>;
  spec?: { replicas?: number; template?: { spec?: { containers?: Container[]; initContainers?: Container[] } } };
}

const REMEDY = "Check network.version, and any copy of the manifest under `downloads`.";

/** A manifest's objects, to be changed in place. Those that nobody asks for keep their text. */
export class PublishedObjects {
  readonly #objects: { readonly name: string; readonly text: string; parsed?: KubeObject }[];

  constructor(text: string) {
    this.#objects = objectsIn(text, "").map(({ ref, text }) => ({ name: `${ref.kind}/${ref.name}`, text }));
  }

  get text(): string {
    return this.#objects.map(({ text, parsed }) => (parsed ? JSON.stringify(parsed) : text)).join("\n---\n");
  }

  /** Replaces an entry that the ConfigMap has, as a new one would have no effect. */
  editData(configMap: string, key: string, edit: (published: string) => string): void {
    const { data } = this.#object(`ConfigMap/${configMap}`);
    if (data?.[key] === undefined) throw lacks(`${key} in ConfigMap/${configMap}`);
    data[key] = edit(data[key]);
  }

  setReplicas(deployment: string, replicas: number): void {
    const object = this.#object(`Deployment/${deployment}`);
    object.spec = { ...object.spec, replicas };
  }

  /** A DaemonSet's containers, its init containers included. */
  containers(daemonSet: string): Container[] {
    const pod = this.#object(`DaemonSet/${daemonSet}`).spec?.template?.spec;
    return [...(pod?.initContainers ?? []), ...(pod?.containers ?? [])];
  }

  /** One container of a DaemonSet. Its image must have this tag, or the manifest is another release's. */
  container(daemonSet: string, name: string, tag: string): Container {
    const container = this.containers(daemonSet).find((found) => found.name === name);
    if (!container) throw lacks(`the container ${name} in DaemonSet/${daemonSet}`);
    if (container.image.endsWith(`:${tag}`)) return container;
    throw new InvalidValue(`the manifest of ${tag} runs ${container.image}, which is another version`, REMEDY);
  }

  #object(name: string): KubeObject {
    const object = this.#objects.find((found) => found.name === name);
    if (!object) throw lacks(name);
    // Kubernetes reads YAML 1.1.
    object.parsed ??= parse(object.text, { version: "1.1" }) as KubeObject;
    return object.parsed;
  }
}

export function lacks(part: string): InvalidValue {
  return new InvalidValue(`the manifest lacks ${part}, which kkctl sets`, REMEDY);
}
