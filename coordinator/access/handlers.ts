import { create } from "@bufbuild/protobuf";
import pLimit from "p-limit";
import { KkError, problemsOn } from "../../shared/errors.ts";
import {
  type AccessService,
  type AgentInfo,
  AgentInfoSchema,
  type ImportStateRequest,
  type StateEntry,
} from "../../shared/gen/kkctl/v1/access_pb.ts";
import { Tenure as EnrolmentState } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import { describeCertificate, isSignedBy } from "../../shared/tls/credentials.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import { identifyAgent } from "../agents/directory.ts";
import type { Endpoint } from "../agents/pool.ts";
import { releaseOf, upgradeAgent } from "../agents/upkeep.ts";
import { endpointsOf, renewAgent } from "./agents.ts";
import { issueToPerson, revokePerson } from "./people.ts";
import type { AccessServices } from "./services.ts";
import { exportState, importState } from "./state.ts";
import { createToken, removeTokens } from "./tokens.ts";

const AGENTS_AT_ONCE = 64;

/** The handlers for credentials, agents and backups. */
export function accessHandlers(services: AccessServices): Handlers<typeof AccessService, Identity> {
  const { store, logger } = services;
  return {
    async issueCredentials(request, { caller }) {
      const certificatePem = await issueToPerson(services, request);
      logger.info(
        { by: caller.name, role: request.role, to: request.name, plans: request.plans },
        "issued credentials",
      );
      return { certificatePem };
    },
    async revokeCredentials({ name }, { caller }) {
      await revokePerson(services, name, caller);
      logger.info({ by: caller.name, of: name }, "revoked credentials");
      return {};
    },
    createJoinToken: (request) => createToken(services, request),
    setJumps: (request) => services.tunnels.set(request).then(() => ({})),

    async identifyAgent({ plan, node, certificate }, { caller }) {
      const der = Buffer.from(certificate);
      const shown = { ...describeCertificate(der), ours: isSignedBy(der, services.ca.certificatePem) };
      return { usable: identifyAgent(await store.nodes.read(caller.plans), { plan, node }, shown) };
    },
    async listAgents(request) {
      const { plan, nodes } = await endpointsOf(services, request.plan);
      return { plan, agents: await pLimit(AGENTS_AT_ONCE).map(nodes, (node) => describeAgent(services, plan, node)) };
    },
    async renewAgent(request) {
      const { plan, node } = await findNode(services, request);
      return { expiresUnixMs: BigInt((await renewAgent(services, plan, node, true)).getTime()) };
    },
    async revokeAgent({ plan: named, node }, { caller }) {
      const plan = named || (await store.plans.require("")).name;
      const tokens = await removeTokens(
        services,
        (grant) => grant.plan === plan && grant.node === node && !grant.spentBy,
      );
      if (!(await store.nodes.revoke(plan, node)) && tokens === 0) {
        const message = `the plan ${plan} has no enrolled node ${node}`;
        throw new KkError({ code: "not-found", message, remedy: `See \`kkctl agent list --plan ${plan}\`.` });
      }
      logger.info({ by: caller.name, plan, node }, "revoked a node");
      return {};
    },
    async upgradeAgent(request, { signal }) {
      const { plan, node } = await findNode(services, request);
      const { run } = await store.leases.get(plan);
      if (run === "") return { release: await upgradeAgent(services, node, request.digests, signal) };
      const remedy = `Wait for it with \`kkctl runs watch ${run}\`, and try again.`;
      throw new KkError({ code: "run-in-progress", message: `the run ${run} of the plan ${plan} is active`, remedy });
    },
    async retireAgent({ id }) {
      const node = (await store.nodes.read()).get(id);
      if (node?.tenure === EnrolmentState.HELD) {
        throw new KkError({
          code: "change-refused",
          message: `the node belongs to the plan ${node.plan}, and only its agent knows how to undo that plan`,
          remedy:
            `First take it out of the plan and apply with --remove-node ${node.name}, or run \`kkctl reset --confirm ${node.plan}\`. ` +
            `To leave it as it is, run \`kkctl agent revoke ${node.name} --plan ${node.plan}\`.`,
        });
      }
      await store.nodes.forget(id);
      return {};
    },

    async *exportState(_request, { caller }) {
      logger.info({ by: caller.name }, "exporting the keys and the state");
      for await (const entry of exportState(services)) yield { entry };
    },
    importState: async (requests) => ({ plans: await importState(services, entriesOf(requests)) }),
  };
}

async function* entriesOf(requests: AsyncIterable<ImportStateRequest>): AsyncIterable<StateEntry> {
  for await (const { entry } of requests) if (entry) yield entry;
}

async function findNode(
  services: AccessServices,
  wanted: { readonly plan: string; readonly node: string },
): Promise<{ plan: string; node: Endpoint }> {
  const { plan, nodes } = await endpointsOf(services, wanted.plan);
  const node = nodes.find(({ name }) => name === wanted.node);
  if (node) return { plan, node };
  const message = `the plan ${plan} has no node ${wanted.node}`;
  throw new KkError({ code: "not-found", message, remedy: `See \`kkctl agent list --plan ${plan}\`.` });
}

async function describeAgent(services: AccessServices, plan: string, node: Endpoint): Promise<AgentInfo> {
  const info = create(AgentInfoSchema, { node: node.name });
  try {
    const peer = node.id === "" ? undefined : await services.pool.probe(node);
    if (peer?.ours) info.expiresUnixMs = BigInt(peer.notAfter.getTime());
    if (peer?.ours && peer.notAfter.getTime() < Date.now()) {
      const remedy = `Run \`kkctl agent renew ${node.name} --plan ${plan}\`.`;
      throw new KkError({ code: "agent-foreign", message: "the agent's certificate has expired", remedy });
    }
    info.release = await releaseOf(services, node);
  } catch (caught) {
    info.problem = problemsOn(node.name, caught)[0];
  }
  return info;
}
