import type { RegistryEndpoint } from "../../shared/gen/kkctl/v1/registry_pb.ts";
import type { Step } from "../../shared/gen/kkctl/v1/step_pb.ts";
import type { RegistryModel } from "../../shared/registry/model.ts";
import { formatHostPort, type HostPort } from "../../shared/values/host.ts";
import { fileStep } from "../core/steps.ts";

const NAMES = { ca: "ca.crt", clientCert: "client.cert", clientKey: "client.key" } as const;

type Field = keyof typeof NAMES;
const FIELDS = Object.keys(NAMES) as Field[];

/** Where a host's PEM files are on a node, for those that it has. */
export function tlsPaths(endpoint: RegistryEndpoint, host: HostPort, root: string): Partial<Record<Field, string>> {
  const fields = FIELDS.filter((field) => endpoint[field] !== "");
  return Object.fromEntries(fields.map((field) => [field, `${root}/${formatHostPort(host)}/${NAMES[field]}`]));
}

export function tlsFileSteps(model: RegistryModel, root: string): Step[] {
  return [...model.hosts.values()].flatMap(({ host, endpoint, entry }) => {
    const paths = tlsPaths(endpoint, host, root);
    return FIELDS.flatMap((field) => {
      const path = paths[field];
      return path ? [fileStep(path, endpoint[field], { sensitive: field === "clientKey", source: entry?.source })] : [];
    });
  });
}
