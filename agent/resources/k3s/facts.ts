import type { KubernetesFacts } from "../../../shared/gen/kkctl/v1/facts_pb.ts";
import { K3S_BINARY, K3S_DATA } from "../../../shared/k3s.ts";
import type { Host } from "../../host/host.ts";
import { publicKeyHash } from "../../kubernetes/ca.ts";
import { certificateExpiries } from "../../kubernetes/certificates.ts";
import { readState, SERVER_TOKEN } from "./state.ts";

const CERTIFICATE_FOLDERS = ["agent", "server/tls", "server/tls/etcd"].map((folder) => `${K3S_DATA}/${folder}`);

/** Undefined unless the node is in a k3s cluster. */
export async function k3sFacts(
  host: Host,
): Promise<Partial<Omit<KubernetesFacts, "$typeName" | "api" | "etcd">> | undefined> {
  const state = await readState(host);
  if (state !== "joined" && state !== "foreign") return undefined;
  const [token, ca, banner] = await Promise.all([
    host.stat(SERVER_TOKEN),
    host.read(`${K3S_DATA}/agent/server-ca.crt`),
    host.versionText(K3S_BINARY),
  ]);
  const version = /v\d+\.\d+\.\d+\S*/.exec(banner)?.[0];
  return {
    joined: true,
    k3s: true,
    managed: state === "joined",
    controlPlane: token !== undefined,
    kubeletVersion: version,
    apiServerVersion: token && version,
    certificateExpiries: await certificateExpiries(host, CERTIFICATE_FOLDERS),
    caHash: ca && publicKeyHash(ca),
  };
}
