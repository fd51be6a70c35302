import { KkError, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { distributionOf } from "../compile/distributions.ts";
import { yamlDocuments } from "../compile/encoding.ts";
import { apiServerPort, balancerOf, endpointOf } from "../compile/kubernetes/endpoint.ts";
import { kubernetesOf } from "../compile/kubernetes/spec.ts";
import { isControlPlane } from "../compile/target.ts";
import type { Plan } from "../plan/plan.ts";
import type { PlanNode } from "../plan/schema/nodes.ts";
import type { OperationContext } from "./operation.ts";
import { storedPlan } from "./prepared.ts";
import { healthiestFirst } from "./serving.ts";
import { survey } from "./survey.ts";

/** The administrator's kubeconfig, from the first control plane that serves, or else that answers. */
export async function fetchKubeconfig(context: OperationContext): Promise<string> {
  const { plan } = storedPlan(context);
  const path = distributionOf(plan).adminKubeconfig;
  const { found, unreachable } = await survey(plan, plan.spec.nodes.filter(isControlPlane), context);
  const problems: Problem[] = unreachable.flatMap((absent) => absent.problems);
  for (const { node } of healthiestFirst(found)) {
    try {
      const agent = await context.agent(plan, node);
      const access = await agent.getClusterAccess({ kubeconfig: path }, { signal: context.signal, timeoutMs: 10_000 });
      const encoded = (pem: string): string => Buffer.from(pem).toString("base64");
      const { name } = plan;
      const user = {
        "client-certificate-data": encoded(access.certificatePem),
        "client-key-data": encoded(access.keyPem),
      };
      return yamlDocuments({
        apiVersion: "v1",
        kind: "Config",
        clusters: [
          { name, cluster: { ...serverFor(plan, node), "certificate-authority-data": encoded(access.caPem) } },
        ],
        users: [{ name: `${name}-admin`, user }],
        contexts: [{ name, context: { cluster: name, user: `${name}-admin` } }],
        "current-context": name,
      });
    } catch (caught) {
      problems.push(...problemsOn(node.name, caught));
    }
  }
  throw new KkError(problems);
}

// The endpoint's name may exist only in the nodes' hosts files, so it is checked in the certificate but not dialled.
function serverFor(plan: Plan, node: PlanNode): Record<string, string> {
  const endpoint = endpointOf(plan);
  const dialled = ["none", "haproxy"].includes(balancerOf(plan))
    ? { host: node.address, port: apiServerPort(plan) }
    : { ...endpoint, host: kubernetesOf(plan).loadBalancer.address ?? endpoint.host };
  return { server: `https://${formatHostPort(dialled)}`, "tls-server-name": endpoint.host };
}
