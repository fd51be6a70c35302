import "reflect-metadata";
import { KeyObject, webcrypto, X509Certificate } from "node:crypto";
import { Name, Pkcs10CertificateRequestGenerator } from "@peculiar/x509";
import { apiServerPort, balancerOf } from "../../compile/cluster/endpoint.ts";
import { yamlDocuments } from "../../compile/core/encoding.ts";
import { distributionOf, type Plan } from "../../compile/core/plan.ts";
import type { Surveyed } from "../../compile/core/target.ts";
import { endpointOf, kubernetesOf } from "../../plan/model/cluster.ts";
import { isControlPlane } from "../../plan/model/nodes.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import { hasFeature } from "../../shared/agent-features.ts";
import { KkError, problemsOn } from "../../shared/errors.ts";
import type { Problem } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { IssueKubeconfigRequest } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Credentials } from "../../shared/tls/credentials.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import { type OperationContext, storedPlan } from "../assess/context.ts";
import { healthiestFirst } from "../assess/health.ts";
import { survey } from "../assess/survey.ts";

const ALGORITHM = { name: "ECDSA", namedCurve: "P-256", hash: "SHA-256" } as const;
/** Kubernetes signs no certificate for less, and its controller manager by default none for more. */
const [LEAST_SECONDS, MOST_SECONDS] = [600, 365 * 86_400];

type UserRequest = Pick<IssueKubeconfigRequest, "user" | "groups" | "seconds">;

/** The administrator's kubeconfig. */
export function fetchKubeconfig(context: OperationContext): Promise<string> {
  return onControlPlane(context, async ({ plan, node }) =>
    kubeconfigOf(plan, node, "admin", await adminCredentials(plan, node, context)),
  );
}

/** A kubeconfig with a new certificate for a user, which has only the rights that RBAC gives to its names. */
export async function issueKubeconfig(
  request: UserRequest,
  context: OperationContext,
): Promise<{ kubeconfig: string; expiresUnixMs: bigint }> {
  refuseUnsignable(request);
  const { user, groups, seconds } = request;
  const keys = await webcrypto.subtle.generateKey(ALGORITHM, true, ["sign", "verify"]);
  const name = new Name([...groups.map((group) => ({ O: [{ utf8String: group }] })), { CN: [{ utf8String: user }] }]);
  const csr = await Pkcs10CertificateRequestGenerator.create({ name, keys, signingAlgorithm: ALGORITHM });
  const keyPem = KeyObject.from(keys.privateKey).export({ type: "pkcs8", format: "pem" }).toString();
  return onControlPlane(context, async ({ plan, node, facts }) => {
    if (!hasFeature(facts, "hardening")) {
      const message = "the node's agent is too old to have a user's certificate signed";
      throw new KkError({ code: "host-unsupported", message, remedy: "Run `kkctl agent upgrade`." });
    }
    const { caPem } = await adminCredentials(plan, node, context);
    const { certificatePem } = await (await context.agent(plan, node)).signClientCertificate(
      { kubeconfig: distributionOf(plan).adminKubeconfig, csrPem: csr.toString("pem"), seconds },
      { signal: context.signal, timeoutMs: 90_000 },
    );
    return {
      kubeconfig: kubeconfigOf(plan, node, user, { caPem, certificatePem, keyPem }),
      expiresUnixMs: BigInt(Date.parse(new X509Certificate(certificatePem).validTo)),
    };
  });
}

/**
 * Writes a kubeconfig whose current context has the plan's name. Where no address leads to all the control planes, that
 * one dials `first`, and each control plane has a context too.
 */
export function kubeconfigOf(plan: Plan, first: PlanNode, user: string, credentials: Credentials): string {
  const encoded = (pem: string): string => Buffer.from(pem).toString("base64");
  const controlPlanes = plan.spec.nodes.filter(isControlPlane);
  const apart = controlPlanes.length > 1 && !hasSharedAddress(plan) ? controlPlanes : [];
  const entries = [
    { name: plan.name, node: first },
    ...apart.map((node) => ({ name: `${plan.name}-${node.name}`, node })),
  ];
  const login = {
    "client-certificate-data": encoded(credentials.certificatePem),
    "client-key-data": encoded(credentials.keyPem),
  };
  return yamlDocuments({
    apiVersion: "v1",
    kind: "Config",
    clusters: entries.map(({ name, node }) => ({
      name,
      cluster: { ...serverFor(plan, node), "certificate-authority-data": encoded(credentials.caPem) },
    })),
    users: [{ name: `${plan.name}-${user}`, user: login }],
    contexts: entries.map(({ name }) => ({ name, context: { cluster: name, user: `${plan.name}-${user}` } })),
    "current-context": plan.name,
  });
}

function refuseUnsignable({ user, groups, seconds }: UserRequest): void {
  const refuse = (message: string, remedy: string): never => {
    throw new KkError({ code: "usage", message, remedy });
  };
  for (const name of [user, ...groups]) {
    if (name === "" || name !== name.trim() || /\p{Cc}/u.test(name)) {
      refuse(`${JSON.stringify(name)} is not the name of a user or a group`, "Give it as your role bindings have it.");
    }
  }
  if (groups.includes("system:masters")) {
    refuse("no role binding can limit the group system:masters", "Name another group, and bind that to cluster-admin.");
  }
  if (seconds < LEAST_SECONDS || seconds > MOST_SECONDS) {
    refuse("Kubernetes signs a certificate for ten minutes to a year", "Give a --ttl from 10m to 365d.");
  }
}

/** Does the work on the first control plane that serves, or else that answers. */
async function onControlPlane<Result>(
  context: OperationContext,
  work: (controlPlane: Surveyed) => Promise<Result>,
): Promise<Result> {
  const { plan } = storedPlan(context);
  kubernetesOf(plan);
  const { found, unreachable } = await survey(plan, plan.spec.nodes.filter(isControlPlane), context);
  const problems: Problem[] = unreachable.flatMap((absent) => absent.problems);
  for (const surveyed of healthiestFirst(found)) {
    try {
      return await work(surveyed);
    } catch (caught) {
      problems.push(...problemsOn(surveyed.node.name, caught));
    }
  }
  throw new KkError(problems);
}

async function adminCredentials(plan: Plan, node: PlanNode, context: OperationContext): Promise<Credentials> {
  const request = { kubeconfig: distributionOf(plan).adminKubeconfig };
  return (await context.agent(plan, node)).getClusterAccess(request, { signal: context.signal, timeoutMs: 10_000 });
}

function hasSharedAddress(plan: Plan): boolean {
  return !["none", "haproxy"].includes(balancerOf(plan));
}

// The endpoint's name may exist only in the nodes' hosts files, so it is checked in the certificate but not dialled.
function serverFor(plan: Plan, node: PlanNode): Record<string, string> {
  const endpoint = endpointOf(plan);
  const dialled = hasSharedAddress(plan)
    ? { ...endpoint, host: kubernetesOf(plan).loadBalancer.address ?? endpoint.host }
    : { host: node.address, port: apiServerPort(plan) };
  return { server: `https://${formatHostPort(dialled)}`, "tls-server-name": endpoint.host };
}
