import { KkError } from "../../shared/errors.ts";
import type { Host } from "../host/host.ts";
import { parseYaml } from "./yaml.ts";

/** An HTTPS server and a client certificate for it. */
export interface Access {
  readonly server: string;
  readonly caPem: string;
  readonly certificatePem: string;
  readonly keyPem: string;
}

type Fields = Partial<Record<string, string>>;

interface Kubeconfig {
  readonly clusters?: readonly { cluster: Fields }[];
  readonly users?: readonly { user: Fields }[];
}

/** Reads a kubeconfig of the kind that Kubernetes' own tools write: one cluster and one certificate. */
export async function readKubeconfig(host: Host, path: string): Promise<Access> {
  const [config] = await parseYaml<Kubeconfig | null>((await host.readText(path)) ?? "");
  const [cluster, user] = [config?.clusters?.[0]?.cluster, config?.users?.[0]?.user];
  if (!cluster?.server || !user) {
    const remedy = "Apply the plan until the node has joined.";
    throw new KkError({ code: "cluster-not-ready", message: `${path} is missing or empty`, remedy });
  }
  const pem = async (fields: Fields, name: string): Promise<string> => {
    const [data, file] = [fields[`${name}-data`], fields[name]];
    return data ? Buffer.from(data, "base64").toString() : ((file && (await host.readText(file))) ?? "");
  };
  return {
    server: cluster.server,
    caPem: await pem(cluster, "certificate-authority"),
    certificatePem: await pem(user, "client-certificate"),
    keyPem: await pem(user, "client-key"),
  };
}
