import type { Draft } from "../../kubekey/draft.ts";
import { Field } from "../../kubekey/field.ts";
import type { Tree } from "../../plan/read/tree.ts";
import type { Problem, Source } from "../../shared/gen/kkctl/v1/common_pb.ts";
import type { Definition, InventoryHost } from "../ansible/inventory.ts";
import { Unknowable } from "../ansible/templates.ts";
import type { Variables } from "../ansible/variables.ts";
import { fingerprint } from "./defaults.ts";

/** The hosts that run a kubelet. The first is the control plane on which Kubespray made the cluster. */
export type Members = readonly [InventoryHost, ...InventoryHost[]];

/** Kubespray's variables as fields. It records which were read, so that the others can be listed. */
export class Settings {
  readonly read = new Set<Definition>();
  /** The names that were looked for. */
  readonly asked = new Set<string>();
  readonly mistakes: Problem[] = [];
  readonly members: Members;
  readonly #variables: Variables;
  readonly #draft: Draft;
  readonly #unknown = new WeakSet<Field>();

  constructor(variables: Variables, members: Members, draft: Draft) {
    this.#variables = variables;
    this.members = members;
    this.#draft = draft;
  }

  /** A host's variable, by the first of its names that is set. One that only Ansible can work out is noted, and empty. */
  on(host: InventoryHost, ...names: [string, ...string[]]): Field {
    for (const name of names) this.asked.add(name);
    const found = names.flatMap((name) => this.#variables.find(host, name) ?? []);
    for (const definition of found) this.read.add(definition);
    const [definition] = found;
    if (!definition) return this.at({ ...host.source, field: names.at(-1) ?? "" });
    const source = { ...definition, field: definition.name };
    try {
      return this.at(source, this.#variables.valueOf(host, definition));
    } catch (caught) {
      if (!(caught instanceof Unknowable)) throw caught;
      const field = this.at(source);
      this.#unknown.add(field);
      this.#draft.differs(field, `${caught.message}; write its value in the plan, or give it with --extra-vars`);
      return field;
    }
  }

  /** A setting of the whole cluster, which has the value that the first control plane has. */
  ofCluster(name: string): Field {
    const [field, odd] = this.#compared(name);
    if (field.isEmptied && this.#variables.hasDefault(name))
      this.#draft.warn(field, "is empty, so the plan does not set it");
    const text = `differs between ${this.members[0].name} and ${odd?.name}; the plan has the value of the first`;
    if (odd) this.#draft.differs(field, text);
    return field;
  }

  /** A setting that kkctl would write on every node. If the hosts disagree it is empty, so that each keeps its own. */
  ofEveryHost(name: string): Field {
    const [field, odd] = this.#compared(name);
    if (!odd) return field;
    const from = field.given ? field : this.on(odd, name);
    const text = `differs between ${this.members[0].name} and ${odd.name}, and a plan has one value; it is left out`;
    this.#draft.differs(from, text);
    return this.at(from.source);
  }

  /** Whether a variable has a value that could not be worked out, for which no default may stand in. */
  isUnknown(field: Field): boolean {
    return this.#unknown.has(field);
  }

  at({ file, line, field }: Pick<Source, "file" | "line" | "field">, value?: Tree): Field {
    return new Field({ file, mistakes: this.mistakes, templates: false }, field, field, line, value);
  }

  #compared(name: string): [Field, InventoryHost | undefined] {
    const field = this.on(this.members[0], name);
    const wanted = fingerprint(field.tree);
    return [field, this.members.filter((host) => fingerprint(this.on(host, name).tree) !== wanted)[0]];
  }
}
