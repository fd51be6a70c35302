import { randomBytes } from "node:crypto";
import { create } from "@bufbuild/protobuf";
import { KkError } from "../../shared/errors.ts";
import {
  type Enrolment,
  EnrolmentSchema,
  Tenure as EnrolmentState,
  type Roster,
  type RosterSchema,
} from "../../shared/gen/kkctl/v1/store_pb.ts";
import { Batcher } from "./batcher.ts";
import type { Records } from "./records.ts";

const KEY = "all";

/** The enrolled nodes at one moment. */
export class Enrolments {
  readonly #byId: Readonly<Record<string, Enrolment>>;
  readonly #byName = new Map<string, string>();

  readonly #revoked: readonly string[];

  constructor({ nodes, revoked }: Roster) {
    this.#revoked = revoked;
    this.#byId = nodes;
    for (const [id, { plan, name, tenure }] of Object.entries(nodes)) {
      if (tenure !== EnrolmentState.RELEASED) this.#byName.set(`${plan}/${name}`, id);
    }
  }

  /** The enrolment with this id, or undefined if it was revoked or replaced. */
  get(id: string): Enrolment | undefined {
    return Object.hasOwn(this.#byId, id) ? this.#byId[id] : undefined;
  }

  isRevoked(plan: string, name: string): boolean {
    return this.#revoked.includes(`${plan}/${name}`);
  }

  idOf(plan: string, name: string): string | undefined {
    return this.#byName.get(`${plan}/${name}`);
  }
}

/** Stores which certificate is which node, and which plan each node belongs to. */
export class NodeStore {
  readonly #records: Records<typeof RosterSchema>;
  readonly #enrolling: Batcher<{ id: string; plan: string; name: string }, unknown>;

  constructor(records: Records<typeof RosterSchema>) {
    this.#records = records;
    this.#enrolling = new Batcher((newcomers) =>
      records.update(KEY, (roster) => {
        const before = new Enrolments(roster);
        const latest = new Map(newcomers.map((newcomer) => [`${newcomer.plan}/${newcomer.name}`, newcomer]));
        for (const { id, plan, name } of latest.values()) {
          const replaced = before.idOf(plan, name) ?? "";
          const tenure = before.get(replaced)?.tenure ?? EnrolmentState.ENROLLED;
          delete roster.nodes[replaced];
          roster.nodes[id] = create(EnrolmentSchema, { plan, name, tenure });
        }
        roster.revoked = roster.revoked.filter((name) => !latest.has(name));
        return roster;
      }),
    );
  }

  static newId(): string {
    return randomBytes(12).toString("hex");
  }

  /** For a caller who is limited to some plans, the nodes of all others count as held, so that none can be taken. */
  async read(limitedTo?: readonly string[]): Promise<Enrolments> {
    const roster = await this.#records.get(KEY);
    const others = limitedTo ? Object.values(roster.nodes).filter(({ plan }) => !limitedTo.includes(plan)) : [];
    for (const node of others) node.tenure = EnrolmentState.HELD;
    return new Enrolments(roster);
  }

  /** Enrols the node under this id. Its earlier certificate is refused from now on. */
  async enrol(plan: string, name: string, id: string): Promise<void> {
    await this.#enrolling.add({ id, plan, name });
  }

  /** Refuses the node's certificate from now on. It gives false if no such node is enrolled. */
  async revoke(plan: string, name: string): Promise<boolean> {
    let found = false;
    await this.#records.update(KEY, (roster) => {
      const matches = Object.entries(roster.nodes).filter(([, node]) => node.plan === plan && node.name === name);
      for (const [id] of matches) delete roster.nodes[id];
      found ||= matches.length > 0;
      return matches.length > 0 ? { ...roster, revoked: [...roster.revoked, `${plan}/${name}`] } : undefined;
    });
    return found;
  }

  /** Refuses the certificate of an agent that is being removed. Its host may get a new one in the usual way. */
  async forget(id: string): Promise<void> {
    await this.#records.update(KEY, (roster) =>
      Object.hasOwn(roster.nodes, id) && delete roster.nodes[id] ? roster : undefined,
    );
  }

  /** Claims these nodes for the plan, either all or none. `ids` has their ids by name. */
  async claim(plan: string, ids: ReadonlyMap<string, string>): Promise<void> {
    await this.#records.update(KEY, (roster) => {
      let changed = false;
      for (const [name, id] of ids) {
        const node = roster.nodes[id];
        if (node?.tenure === EnrolmentState.HELD && node.plan === plan && node.name === name) continue;
        if (!node || node.tenure === EnrolmentState.HELD) throw taken(name, node);
        roster.nodes[id] = create(EnrolmentSchema, { plan, name, tenure: EnrolmentState.HELD });
        changed = true;
      }
      return changed ? roster : undefined;
    });
  }

  /** Lets go of every node of the plan but these. They stay enrolled. */
  async freeAllBut(plan: string, kept: ReadonlySet<string>): Promise<void> {
    await this.#records.update(KEY, (roster) => {
      const leaving = Object.values(roster.nodes).filter(
        (node) => node.plan === plan && node.tenure === EnrolmentState.HELD && !kept.has(node.name),
      );
      for (const node of leaving) node.tenure = EnrolmentState.RELEASED;
      return leaving.length > 0 ? roster : undefined;
    });
  }
}

function taken(name: string, holder: Enrolment | undefined): KkError {
  if (!holder) {
    const message = `the certificate of ${name} was revoked or replaced while the plan was being checked`;
    return new KkError({ code: "agent-foreign", message, remedy: "Apply the plan again.", nodes: [name] });
  }
  return new KkError({
    code: "agent-foreign",
    message: `the host of ${name} is node ${holder.name} of plan ${holder.plan}`,
    remedy: "Correct the address, or take the host out of that plan first.",
    nodes: [name],
  });
}
