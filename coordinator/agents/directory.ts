import { create } from "@bufbuild/protobuf";
import type { Plan } from "../../compile/core/plan.ts";
import type { PlanNode } from "../../plan/schema/nodes.ts";
import type { ErrorCode } from "../../shared/error-codes.ts";
import { KkError } from "../../shared/errors.ts";
import { AgentState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import {
  type AgentEndpoint,
  AgentEndpointSchema,
  type Enrolment,
  Tenure as EnrolmentState,
  type Placement,
  PlacementSchema,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { CertificateInfo } from "../../shared/tls/credentials.ts";
import type { ProbedPeer } from "../../shared/tls/probe.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { Enrolments } from "../store/node-store.ts";
import { type ConnectionFailed, isAbsence, type NodeAddress } from "./connection-failed.ts";
import type { AgentClient, AgentPool } from "./pool.ts";

const TAKE_OVER = "If the node should be this coordinator's, apply the plan with --take-over.";
const SHARE_OR_TAKE_OVER =
  "Use that coordinator. For a standing one, its admin runs `kkctl credentials issue NAME --role admin --out FILE`, " +
  "and you run `kkctl context add NAME FILE`. To hand over an embedded one, its owner runs `kkctl state backup FILE` " +
  "and stops using it, and you run `kkctl state restore FILE`. If it is lost, apply with --take-over, which locks it out.";
const OTHER_NODE = "Correct the address. A node belongs to one plan, under one name, until it is removed or reset.";
const SET_CLOCK =
  "Set the clock that is wrong, for example with `timedatectl set-ntp true`. The agent can stay as it is.";

/** An agent answers at the node's address, but not one that the coordinator may use as that node. */
export class WrongAgent extends KkError {
  readonly state: AgentState;

  constructor(node: NodeAddress, state: AgentState, what: string, remedy: string) {
    const message = `the agent at ${formatHostPort(node)}, the address of ${node.name}, ${what}`;
    const code: ErrorCode = state === AgentState.CLOCK_SKEW ? "clock-skew" : "agent-foreign";
    super({ code, message, remedy, nodes: [node.name] });
    this.state = state;
  }
}

/**
 * Whether the coordinator could use an agent with this certificate as the node. It throws if the agent is someone
 * else's. The name in a certificate counts for little: a host keeps it when it goes from one plan to another.
 */
export function identifyAgent(
  enrolments: Enrolments,
  { plan, node }: { readonly plan: string; readonly node: string },
  { ours, identity, label, issuer, notAfter }: CertificateInfo & { readonly ours: boolean },
): boolean {
  const refusal = (what: string, remedy: string): KkError =>
    new KkError({ code: "agent-foreign", message: `the host's agent ${what}`, remedy, nodes: [node] });
  if (!ours) throw refusal(`is enrolled as ${label} under another CA, "${issuer}"`, SHARE_OR_TAKE_OVER);
  const [id, meant] = [identity?.name ?? "", enrolments.idOf(plan, node)];
  const enrolment = enrolments.get(id);
  // An enrolment that was cut off leaves the host with the certificate that it was about to replace.
  if (!enrolment && label === `${plan}/${node}`) return false;
  if (!enrolment) throw refusal(`was enrolled as ${label}, and has been revoked or replaced`, TAKE_OVER);
  if (meant === undefined ? isFree(enrolment, plan) : id === meant) return notAfter.getTime() > Date.now();
  throw refusal(`is node ${enrolment.name} of plan ${enrolment.plan}`, OTHER_NODE);
}

/** Knows which agent is which node, for the length of one operation. */
export class Directory {
  readonly #pool: AgentPool;
  readonly #enrolments: Enrolments;
  readonly #located = new Map<string, Promise<AgentEndpoint>>();
  /** Agents that belong to no plan, by id, and the names under which this operation uses them. */
  readonly #claimed = new Map<string, string>();

  constructor(pool: AgentPool, enrolments: Enrolments) {
    this.#pool = pool;
    this.#enrolments = enrolments;
  }

  agent(plan: Plan, node: PlanNode): AgentClient {
    return this.agentAt(plan.name, addressOf(plan, node));
  }

  agentAt(plan: string, node: NodeAddress): AgentClient {
    return this.#pool.client(
      () => this.#locate(plan, node),
      (failure) => this.#explain(plan, node, failure),
    );
  }

  locate(plan: Plan, node: PlanNode): Promise<AgentEndpoint> {
    return this.#locate(plan.name, addressOf(plan, node));
  }

  /** The agents' ids by node name, for the plan's nodes that are enrolled or have been claimed. */
  idsOf(plan: Plan): Map<string, string> {
    const claimed = new Map([...this.#claimed].map(([id, name]) => [name, id]));
    return new Map(
      plan.spec.nodes.flatMap(({ name }) => {
        const id = this.#enrolments.idOf(plan.name, name) ?? claimed.get(name);
        return id ? [[name, id] as const] : [];
      }),
    );
  }

  #locate(plan: string, { name, host, port }: NodeAddress): Promise<AgentEndpoint> {
    const key = `${plan} ${name} ${host} ${port}`;
    const find = async (): Promise<AgentEndpoint> => {
      const id = this.#enrolments.idOf(plan, name) ?? (await this.#claim(plan, { name, host, port }));
      return create(AgentEndpointSchema, { id, name, host, port });
    };
    const located = this.#located.get(key) ?? find();
    this.#located.set(key, located);
    return located;
  }

  async #claim(plan: string, node: NodeAddress): Promise<string> {
    // A revoked node is refused whether or not it answers. Otherwise it could be enrolled again by stopping its agent.
    if (this.#enrolments.isRevoked(plan, node.name)) {
      const remedy = "Take it out of the plan with --remove-node, or trust it again with --take-over.";
      throw new WrongAgent(node, AgentState.FOREIGN, "was revoked", remedy);
    }
    const peer = await this.#pool.probe(node);
    const id = peer.identity?.name ?? "";
    const free = isFree(this.#enrolments.get(id), plan) && !this.#claimed.has(id);
    const wrong = this.#foreign(plan, node, peer) ?? (free ? undefined : this.#other(node, id));
    if (wrong) throw wrong;
    this.#claimed.set(id, node.name);
    return id;
  }

  async #explain(plan: string, node: NodeAddress, failure: ConnectionFailed): Promise<KkError> {
    const peer = isAbsence(failure) ? undefined : await this.#pool.probe(node).catch(() => undefined);
    if (!peer) return failure;
    const id = peer.identity?.name ?? "";
    const meant = id === this.#enrolments.idOf(plan, node.name) || this.#claimed.get(id) === node.name;
    return this.#foreign(plan, node, peer) ?? (meant ? (clockSkew(node, peer) ?? failure) : this.#other(node, id));
  }

  #foreign(plan: string, node: NodeAddress, { ours, issuer, notAfter, identity }: ProbedPeer): WrongAgent | undefined {
    const foreign = (what: string, remedy = TAKE_OVER): WrongAgent =>
      new WrongAgent(node, AgentState.FOREIGN, what, remedy);
    if (!ours)
      return foreign(`belongs to another coordinator: its certificate is from "${issuer}"`, SHARE_OR_TAKE_OVER);
    if (identity?.role !== "node") {
      return new WrongAgent(node, AgentState.OTHER_NODE, "is not a node's", "Correct the node's address or port.");
    }
    if (notAfter.getTime() < Date.now()) {
      const renews = identity.name === this.#enrolments.idOf(plan, node.name);
      const remedy = renews ? `Run \`kkctl agent renew ${node.name} --plan ${plan}\`.` : TAKE_OVER;
      return foreign(`has a certificate that expired on ${notAfter.toISOString()}`, remedy);
    }
    return this.#enrolments.get(identity.name) ? undefined : foreign("has a certificate that was revoked or replaced");
  }

  #other(node: NodeAddress, id: string): WrongAgent {
    const claimedAs = this.#claimed.get(id);
    const { name, plan } = this.#enrolments.get(id) ?? {};
    const what = claimedAs ? `is also at the address of ${claimedAs}` : `is node ${name} of plan ${plan}`;
    return new WrongAgent(node, AgentState.OTHER_NODE, what, OTHER_NODE);
  }
}

export function addressOf(plan: Plan, { name, address, agentPort }: PlanNode): NodeAddress {
  return { name, host: address, port: agentPort ?? plan.spec.agent.port };
}

/** The plan's nodes as they are stored, with no desired revision yet. */
export function placementsOf(plan: Plan, podSubnets: ReadonlyMap<string, readonly string[]>): Placement[] {
  return plan.spec.nodes.map((node) => {
    const { name, roles, labels } = node;
    return create(PlacementSchema, {
      ...addressOf(plan, node),
      roles,
      labels,
      podSubnets: [...(podSubnets.get(name) ?? [])],
    });
  });
}

/**
 * Explains a refused handshake as clock skew, if it can be. Both certificates are from one CA, so only their dates can
 * make either side refuse the other.
 */
function clockSkew(node: NodeAddress, { notBefore, hungUp }: ProbedPeer): WrongAgent | undefined {
  const now = `the coordinator's, which says ${new Date().toISOString()}`;
  const skew = (what: string): WrongAgent => new WrongAgent(node, AgentState.CLOCK_SKEW, what, SET_CLOCK);
  if (notBefore.getTime() > Date.now()) {
    return skew(`has a certificate that is not valid until ${notBefore.toISOString()}, by a clock ahead of ${now}`);
  }
  return hungUp
    ? skew(`refuses the coordinator's certificate, as it does when its clock is far from ${now}`)
    : undefined;
}

function isFree(enrolment: Enrolment | undefined, plan: string): boolean {
  return (
    enrolment?.tenure === EnrolmentState.RELEASED ||
    (enrolment?.tenure === EnrolmentState.ENROLLED && enrolment.plan !== plan)
  );
}
