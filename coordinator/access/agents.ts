import { describeCertificate } from "../../shared/tls/credentials.ts";
import type { Endpoint } from "../agents/pool.ts";
import { QUICK, type UpkeepClient, withUpkeep } from "../agents/upkeep.ts";
import { type AccessServices, signNode } from "./services.ts";

/** The nodes of a stored plan, each with its id unless it is revoked. */
export async function endpointsOf(
  { store }: AccessServices,
  name: string,
): Promise<{ plan: string; nodes: Endpoint[] }> {
  const [record, enrolments] = await Promise.all([store.plans.require(name), store.nodes.read()]);
  const nodes = record.nodes.map(({ name: node, host, port }) => {
    return { name: node, host, port, id: enrolments.idOf(record.name, node) ?? "" };
  });
  return { plan: record.name, nodes };
}

/** Gives a node's agent a new key and certificate under the same id, and returns when that certificate expires. */
export function renewAgent(
  services: AccessServices,
  plan: string,
  node: Endpoint,
  evenIfExpired: boolean,
): Promise<Date> {
  const renew = async (upkeep: UpkeepClient): Promise<Date> => {
    const { csrPem } = await upkeep.requestCertificate({}, QUICK);
    const certificatePem = await signNode(services, csrPem, { id: node.id, plan, name: node.name });
    await upkeep.installCertificate({ certificatePem }, QUICK);
    return describeCertificate(certificatePem).notAfter;
  };
  return withUpkeep(services, node, renew, evenIfExpired);
}
