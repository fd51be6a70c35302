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
import { Tenure } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import { describeCertificate, isSignedBy } from "../../shared/tls/credentials.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import { identifyAgent } from "../agents/directory.ts";
import type { Endpoint } from "../agents/pool.ts";
import { endpointsOf, releaseOf, renewAgent, upgradeAgent } from "./agents.ts";
import { issueToPerson, revokePerson } from "./people.ts";
import type { Trust } from "./services.ts";
import { exportState, importState } from "./state.ts";
import { createToken, removeTokens } from "./tokens.ts";

const AGENTS_AT_ONCE = 64;

/** All are for admins alone. */
export function accessHandlers(trust: Trust): Handlers<typeof AccessService, Identity> {
  const { store, logger } = trust;
  return {
    async issueCredentials(request, { caller }) {
      const certificatePem = await issueToPerson(trust, request);
      logger.info({ by: caller.name, role: request.role, to: request.name }, "issued credentials");
      return { certificatePem };
    },
    async revokeCredentials({ name }, { caller }) {
      await revokePerson(trust, name, caller);
      logger.info({ by: caller.name, of: name }, "revoked credentials");
      return {};
    },
    createJoinToken: (request) => createToken(trust, request),
    setJumps: (request) => trust.tunnels.set(request).then(() => ({})),

    async identifyAgent({ plan, node, certificate }) {
      const der = Buffer.from(certificate);
      const shown = { ...describeCertificate(der), ours: isSignedBy(der, trust.ca.certificatePem) };
      return { usable: identifyAgent(await store.nodes.read(), { plan, node }, shown) };
    },
    async listAgents(request) {
      const { plan, nodes } = await endpointsOf(trust, request.plan);
      return { plan, agents: await pLimit(AGENTS_AT_ONCE).map(nodes, (node) => describeAgent(trust, plan, node)) };
    },
    async renewAgent(request) {
      const { plan, node } = await findNode(trust, request);
      return { expiresUnixMs: BigInt((await renewAgent(trust, plan, node, true)).getTime()) };
    },
    async revokeAgent({ plan: named, node }, { caller }) {
      const plan = named || (await store.plans.require("")).name;
      const tokens = await removeTokens(trust, (grant) => grant.plan === plan && grant.node === node && !grant.spentBy);
      if (!(await store.nodes.revoke(plan, node)) && tokens === 0) {
        const message = `the plan ${plan} has no enrolled node ${node}`;
        throw new KkError({ code: "not-found", message, remedy: `See \`kkctl agent list --plan ${plan}\`.` });
      }
      logger.info({ by: caller.name, plan, node }, "revoked a node");
      return {};
    },
    async upgradeAgent(request, { signal }) {
      const { plan, node } = await findNode(trust, request);
      const { run } = await store.leases.get(plan);
      if (run === "") return { release: await upgradeAgent(trust, node, request.digests, signal) };
      const remedy = `Wait for it with \`kkctl runs watch ${run}\`, and try again.`;
      throw new KkError({ code: "run-in-progress", message: `the run ${run} of the plan ${plan} is active`, remedy });
    },
    async retireAgent({ id }) {
      const node = (await store.nodes.read()).get(id);
      if (node?.tenure === Tenure.HELD) {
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
      for await (const entry of exportState(trust)) yield { entry };
    },
    importState: async (requests) => ({ plans: await importState(trust, entriesOf(requests)) }),
  };
}

async function* entriesOf(requests: AsyncIterable<ImportStateRequest>): AsyncIterable<StateEntry> {
  for await (const { entry } of requests) if (entry) yield entry;
}

async function findNode(
  trust: Trust,
  wanted: { readonly plan: string; readonly node: string },
): Promise<{ plan: string; node: Endpoint }> {
  const { plan, nodes } = await endpointsOf(trust, wanted.plan);
  const node = nodes.find(({ name }) => name === wanted.node);
  if (node) return { plan, node };
  const message = `the plan ${plan} has no node ${wanted.node}`;
  throw new KkError({ code: "not-found", message, remedy: `See \`kkctl agent list --plan ${plan}\`.` });
}

async function describeAgent(trust: Trust, plan: string, node: Endpoint): Promise<AgentInfo> {
  const info = create(AgentInfoSchema, { node: node.name });
  try {
    const peer = node.id === "" ? undefined : await trust.pool.probe(node);
    if (peer?.ours) info.expiresUnixMs = BigInt(peer.notAfter.getTime());
    if (peer?.ours && peer.notAfter.getTime() < Date.now()) {
      const remedy = `Run \`kkctl agent renew ${node.name} --plan ${plan}\`.`;
      throw new KkError({ code: "agent-foreign", message: "the agent's certificate has expired", remedy });
    }
    info.release = await releaseOf(trust, node);
  } catch (caught) {
    info.problem = problemsOn(node.name, caught)[0];
  }
  return info;
}
