import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import { AgentState } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { type AgentEndpoint, AgentEndpointSchema, Tenure } from "../../shared/gen/kkctl/v1/store_pb.ts";
import type { ProbedPeer } from "../../shared/tls/probe.ts";
import { formatHostPort } from "../../shared/values/host.ts";
import type { AgentClient } from "../operations/operation.ts";
import type { Plan, PlanNode } from "../plan/index.ts";
import type { Enrolments } from "../store/node-store.ts";
import type { AgentPool } from "./agent-pool.ts";
import { type ConnectionFailed, isAbsence, type NodeAddress } from "./connection-failed.ts";
import { addressOf } from "./placements.ts";

/** An agent answers at the node's address, but not one that the coordinator may use as that node. */
export class WrongAgent extends KkError {
  readonly state: AgentState;

  constructor(node: NodeAddress, state: AgentState, what: string, remedy: string) {
    const message = `the agent at ${formatHostPort(node)}, the address of ${node.name}, ${what}`;
    super({ code: "agent-foreign", message, remedy, nodes: [node.name] });
    this.state = state;
  }
}

const TAKE_OVER = "If the node should be this coordinator's, apply the plan with --take-over.";

/** Which agent is which node, for the length of one operation. */
export class Directory {
  readonly #pool: AgentPool;
  readonly #enrolments: Enrolments;
  readonly #located = new Map<string, Promise<AgentEndpoint>>();
  /** Agents that belong to no plan, by id, and the names under which this operation uses them. */
  readonly #adopted = new Map<string, string>();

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

  /** By name, for the plan's nodes that are enrolled or have been adopted. */
  idsOf(plan: Plan): Map<string, string> {
    const adopted = new Map([...this.#adopted].map(([id, name]) => [name, id]));
    return new Map(
      plan.spec.nodes.flatMap(({ name }) => {
        const id = this.#enrolments.idOf(plan.name, name) ?? adopted.get(name);
        return id ? [[name, id] as const] : [];
      }),
    );
  }

  #locate(plan: string, { name, host, port }: NodeAddress): Promise<AgentEndpoint> {
    const key = `${plan} ${name} ${host} ${port}`;
    const find = async (): Promise<AgentEndpoint> => {
      const id = this.#enrolments.idOf(plan, name) ?? (await this.#adopt(plan, { name, host, port }));
      return create(AgentEndpointSchema, { id, name, host, port });
    };
    const located = this.#located.get(key) ?? find();
    this.#located.set(key, located);
    return located;
  }

  async #adopt(plan: string, node: NodeAddress): Promise<string> {
    // Whether it answers or not: otherwise it could get itself enrolled again by stopping its agent.
    if (this.#enrolments.isRevoked(plan, node.name)) {
      const remedy = "Take it out of the plan with --remove-node, or trust it again with --take-over.";
      throw new WrongAgent(node, AgentState.FOREIGN, "was revoked", remedy);
    }
    const peer = await this.#pool.probe(node);
    const id = peer.identity?.name ?? "";
    const enrolment = this.#enrolments.get(id);
    const free =
      enrolment?.tenure === Tenure.RELEASED || (enrolment?.tenure === Tenure.ENROLLED && enrolment.plan !== plan);
    const wrong = this.#foreign(node, peer) ?? (free && !this.#adopted.has(id) ? undefined : this.#other(node, id));
    if (wrong) throw wrong;
    this.#adopted.set(id, node.name);
    return id;
  }

  async #explain(plan: string, node: NodeAddress, failure: ConnectionFailed): Promise<KkError> {
    const peer = isAbsence(failure) ? undefined : await this.#pool.probe(node).catch(() => undefined);
    if (!peer) return failure;
    const id = peer.identity?.name ?? "";
    const meant = id === this.#enrolments.idOf(plan, node.name) || this.#adopted.get(id) === node.name;
    return this.#foreign(node, peer) ?? (meant ? failure : this.#other(node, id));
  }

  #foreign(node: NodeAddress, { ours, issuer, notAfter, identity }: ProbedPeer): WrongAgent | undefined {
    const foreign = (what: string): WrongAgent => new WrongAgent(node, AgentState.FOREIGN, what, TAKE_OVER);
    if (!ours) return foreign(`belongs to another coordinator: its certificate is from "${issuer}"`);
    if (identity?.role !== "node") {
      return new WrongAgent(node, AgentState.OTHER_NODE, "is not a node's", "Correct the node's address or port.");
    }
    if (notAfter.getTime() < Date.now()) return foreign(`has a certificate that expired on ${notAfter.toISOString()}`);
    return this.#enrolments.get(identity.name) ? undefined : foreign("has a certificate that was revoked or replaced");
  }

  #other(node: NodeAddress, id: string): WrongAgent {
    const twin = this.#adopted.get(id);
    const { name, plan } = this.#enrolments.get(id) ?? {};
    const what = twin ? `is also at the address of ${twin}` : `is node ${name} of plan ${plan}`;
    const remedy = "Correct the address. A node belongs to one plan, under one name, until it is removed or reset.";
    return new WrongAgent(node, AgentState.OTHER_NODE, what, remedy);
  }
}
